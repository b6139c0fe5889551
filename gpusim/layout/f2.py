"""Vector spaces over F2. A vector is an integer, and addition is XOR."""

from collections.abc import Iterable


class Span:
    """The XORs of some vectors, kept by Gaussian elimination.

    A subset of the vectors is an integer whose bit i stands for the i-th vector added.
    """

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self._pivots: dict[int, tuple[int, int]] = {}
        self._count = 0
        self.kernel: list[int] = []
        """A basis of the subsets whose XOR is 0."""
        for vector in vectors:
            self.add(vector)

    @property
    def rank(self) -> int:
        return len(self._pivots)

    def add(self, vector: int) -> bool:
        """Add a vector, and return whether the span grew."""
        rest, subset = self._reduce(vector)
        subset |= 1 << self._count
        self._count += 1
        if rest:
            self._pivots[rest.bit_length()] = (rest, subset)
        else:
            self.kernel.append(subset)
        return bool(rest)

    def solve(self, vector: int) -> int | None:
        """Return the subset of the earliest vectors whose XOR is `vector`, or None if none is."""
        rest, subset = self._reduce(vector)
        return None if rest else subset

    def __contains__(self, vector: int) -> bool:
        return not self._reduce(vector)[0]

    def _reduce(self, vector: int) -> tuple[int, int]:
        """Return what is left of a vector after elimination, and the subset that was XORed in."""
        subset = 0
        while vector.bit_length() in self._pivots:
            pivot, parts = self._pivots[vector.bit_length()]
            vector ^= pivot
            subset ^= parts
        return vector, subset
