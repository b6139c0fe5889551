"""Linear layouts over F2, as in Triton.

Each bit of an input dimension has a basis, a coordinate in the output; a value's image is the
XOR of the bases of its set bits. With lane bases (0,1), (0,2), (1,0), lane 5 = 0b101 holds the
element (0,1) ^ (1,0) = (1,1). All sizes are powers of two.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpusim.diagnostics import InputError, unknown
from gpusim.integers import is_power_of_two

Basis = tuple[int, ...]


@dataclass(frozen=True, init=False)
class LinearLayout:
    bases: tuple[tuple[str, tuple[Basis, ...]], ...]
    shape: tuple[int, ...]

    def __init__(
        self, bases: Mapping[str, Sequence[Sequence[int]]], shape: Sequence[int] | None = None
    ) -> None:
        """`shape` defaults to the smallest that holds every basis."""
        frozen = tuple((name, tuple(map(tuple, vectors))) for name, vectors in bases.items())
        vectors = [vector for _, group in frozen for vector in group]
        if shape is None:
            shape = [1 << max(column).bit_length() for column in zip(*vectors, strict=False)]
        if not all(map(is_power_of_two, shape)):
            raise InputError(f"a linear layout's sizes are powers of two, not {tuple(shape)}")
        for vector in vectors:
            inside = all(0 <= at < size for at, size in zip(vector, shape, strict=False))
            if len(vector) != len(shape) or not inside:
                raise InputError(f"basis {vector} is no coordinate of the shape {tuple(shape)}")
        object.__setattr__(self, "bases", frozen)
        object.__setattr__(self, "shape", tuple(shape))

    @property
    def size(self) -> int:
        """The number of inputs."""
        return 1 << sum(len(group) for _, group in self.bases)

    @property
    def cosize(self) -> int:
        return math.prod(self.shape)

    def apply(self, **inputs: int) -> Basis:
        """The coordinate of named inputs; those left out are 0."""
        groups = dict(self.bases)
        point = (0,) * len(self.shape)
        for name, value in inputs.items():
            if name not in groups:
                raise unknown("dimension", name, groups)
            if not 0 <= value < 1 << len(groups[name]):
                raise InputError(f"{name}={value} is outside 0..{(1 << len(groups[name])) - 1}")
            for bit, vector in enumerate(groups[name]):
                if value >> bit & 1:
                    point = tuple(a ^ b for a, b in zip(point, vector, strict=True))
        return point

    def __call__(self, index: Any) -> Any:
        """Index to index, the first dimension varying fastest on both sides, as for a Layout."""
        places = [math.prod(self.shape[:i]) for i in range(len(self.shape))]
        image = index & 0
        for bit, vector in enumerate(vector for _, group in self.bases for vector in group):
            image = image ^ ((index >> bit) & 1) * sum(map(int.__mul__, vector, places))
        return image

    def __str__(self) -> str:
        groups = ", ".join(f"{name} = {[list(v) for v in group]}" for name, group in self.bases)
        return f"linear<{{{groups}}}, {list(self.shape)}>"
