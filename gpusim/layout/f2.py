"""Vector spaces over F2. A vector is an integer, and addition is XOR."""

from collections.abc import Iterable


class Span:
    """The XORs of some vectors."""

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self._pivots: dict[int, tuple[int, int]] = {}
        self._count = 0
        self.kernel: list[int] = []
        """A basis of the subsets whose XOR is 0, each with a bit for each vector in it."""
        for vector in vectors:
            self.add(vector)

    @property
    def rank(self) -> int:
        return len(self._pivots)

    def add(self, vector: int) -> bool:
        """Returns whether the span grew."""
        rest, subset = self._reduce(vector)
        subset |= 1 << self._count
        self._count += 1
        if rest:
            self._pivots[rest.bit_length()] = (rest, subset)
        else:
            self.kernel.append(subset)
        return bool(rest)

    def solve(self, vector: int) -> int | None:
        """The subset that gives `vector`, using the earliest vectors; None if there is none."""
        rest, subset = self._reduce(vector)
        return None if rest else subset

    def __contains__(self, vector: int) -> bool:
        return not self._reduce(vector)[0]

    def _reduce(self, vector: int) -> tuple[int, int]:
        subset = 0
        while vector.bit_length() in self._pivots:
            pivot, parts = self._pivots[vector.bit_length()]
            vector = vector ^ pivot
            subset = subset ^ parts
        return vector, subset
