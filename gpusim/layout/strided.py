"""Shape:stride layouts, as in CuTe.

`(4,8):(8,1)` sends the coordinate (i, j) to 8·i + j. A plain index stands for a coordinate with
the first mode varying fastest, so index 5 is (1, 1) and lands on 9. Modes nest to any depth.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from gpusim.diagnostics import InputError

Nested: TypeAlias = "int | tuple[Nested, ...]"

MAX_ENUMERATED = 1 << 24


@dataclass(frozen=True)
class Layout:
    shape: Nested
    stride: Nested

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _as_nested(self.shape))
        object.__setattr__(self, "stride", _as_nested(self.stride))
        if not _congruent(self.shape, self.stride):
            raise InputError(f"layout {self}: shape and stride must nest alike")
        if any(extent < 1 for extent in flatten(self.shape)):
            raise InputError(f"layout {self}: every extent must be at least 1")

    @classmethod
    def row_major(cls, shape: Sequence[int]) -> "Layout":
        """The dense layout whose last mode is contiguous."""
        return cls(tuple(shape), tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    @classmethod
    def of_modes(cls, modes: Sequence["Layout"]) -> "Layout":
        return cls(tuple(mode.shape for mode in modes), tuple(mode.stride for mode in modes))

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return math.prod(flatten(self.shape))

    @property
    def cosize(self) -> int:
        """One more than the largest offset."""
        return 1 + sum((extent - 1) * max(step, 0) for extent, step in self.leaves)

    @property
    def leaves(self) -> list[tuple[int, int]]:
        """(extent, stride) of each innermost mode, fastest first."""
        return list(zip(flatten(self.shape), flatten(self.stride), strict=True))

    @property
    def modes(self) -> list["Layout"]:
        if isinstance(self.shape, tuple) and isinstance(self.stride, tuple):
            return [Layout(*pair) for pair in zip(self.shape, self.stride, strict=True)]
        return [self]

    def __call__(self, *coordinate: Any) -> Any:
        """The offset of an index or a coordinate: of integers, arrays or traced values."""
        at = coordinate[0] if len(coordinate) == 1 else coordinate
        if isinstance(at, tuple):
            modes = self.modes
            if len(at) != len(modes):
                raise InputError(f"layout {self} has {len(modes)} modes, not {len(at)}")
            return sum(mode(part) for mode, part in zip(modes, at, strict=True))
        *inner, (_, last_step) = self.leaves or [(1, 0)]
        offset = 0
        for extent, step in inner:
            offset, at = offset + at % extent * step, at // extent
        return offset + at * last_step

    def coalesce(self) -> "Layout":
        """The same function of an index, with the fewest modes."""
        merged: list[tuple[int, int]] = []
        for extent, step in self.leaves:
            if merged and merged[-1][0] * merged[-1][1] == step:
                merged[-1] = (merged[-1][0] * extent, merged[-1][1])
            elif extent > 1:
                merged.append((extent, step))
        return _of_leaves(merged)

    def compose(self, inner: "Layout") -> "Layout":
        """The layout of `self(inner(i))`. Where there is none, the error gives a witness."""
        if inner.size > MAX_ENUMERATED:
            raise InputError(f"cannot verify a composition of over {MAX_ENUMERATED:,} elements")
        candidate = self._fit(inner)
        indices = np.arange(inner.size)
        truth = self(inner(indices))
        wrong = np.flatnonzero(candidate(indices) != truth)
        if wrong.size:
            at = int(wrong[0])
            raise InputError(
                f"{self} composed with {inner} is no layout: index {at} maps to {truth[at]}, "
                f"but the indices before it imply {candidate(at)}"
            )
        return candidate

    def _fit(self, inner: "Layout") -> "Layout":
        """The only layout that can equal the composition, read off its values mode by mode."""
        if isinstance(inner.shape, tuple):
            return Layout.of_modes([self._fit(mode) for mode in inner.modes])
        values = self(inner(np.arange(inner.size)))
        leaves = []
        while len(values) > 1:
            bends = np.flatnonzero(values != values[1] * np.arange(len(values)))
            run = int(bends[0]) if bends.size and len(values) % bends[0] == 0 else len(values)
            leaves.append((run, int(values[1])))
            values = values[::run]
        return _of_leaves(leaves)

    def __str__(self) -> str:
        return f"{_text(self.shape)}:{_text(self.stride)}"


def flatten(nested: Nested) -> list[int]:
    if isinstance(nested, tuple):
        return [leaf for part in nested for leaf in flatten(part)]
    return [nested]


def _of_leaves(leaves: list[tuple[int, int]]) -> Layout:
    if len(leaves) > 1:
        return Layout(*zip(*leaves, strict=True))
    return Layout(*leaves[0]) if leaves else Layout(1, 0)


def _as_nested(value: object) -> Nested:
    if isinstance(value, tuple | list):
        return tuple(_as_nested(part) for part in value)
    if isinstance(value, Integral):
        return int(value)
    raise InputError(f"a layout is made of whole numbers, not {value!r}")


def _congruent(a: Nested, b: Nested) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_congruent, a, b))
    return not isinstance(a, tuple) and not isinstance(b, tuple)


def _text(nested: Nested) -> str:
    return f"({','.join(map(_text, nested))})" if isinstance(nested, tuple) else str(nested)
