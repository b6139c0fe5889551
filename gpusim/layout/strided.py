"""Shape:stride layouts, as in CuTe.

`(4,8):(8,1)` sends the coordinate (i, j) to 8·i + j. A plain index stands for a coordinate with
the first mode varying fastest, so index 5 is (1, 1) and lands on 9. Modes nest to any depth.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpusim.support.diagnostics import InputError
from gpusim.support.display import Pictured
from gpusim.support.integers import cdiv

Nested: TypeAlias = "int | tuple[Nested, ...]"
Tiler: TypeAlias = "Layout | int | tuple[Tiler | None, ...]"
"""A layout; n for n:1; or one of these for each mode, where None leaves the mode alone."""
Leaf = tuple[int, int]
"""The extent and the stride of an innermost mode."""

MAX_ENUMERATED = 1 << 24


@dataclass(frozen=True)
class Layout(Pictured):
    """CuTe's shape:stride layout, a function from coordinates to offsets.

    `Layout((4, 8), (8, 1))` sends (i, j) to 8·i + j. Call it with a coordinate, or with one index,
    which runs through the first mode fastest.

    Args:
        shape: The extent of each mode. A mode may itself be a tuple of modes.
        stride: The step in offset along each mode, nested as `shape` is.

    Raises:
        InputError: The two nest differently, an extent is below 1, or an offset reaches 2^62.
    """

    shape: Nested
    stride: Nested

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _as_nested(self.shape))
        object.__setattr__(self, "stride", _as_nested(self.stride))
        if not _congruent(self.shape, self.stride):
            raise InputError(f"layout {self}: shape and stride must nest alike")
        if any(extent < 1 for extent in flatten(self.shape)):
            raise InputError(f"layout {self}: every extent must be at least 1")
        if max(self.size, sum(extent * abs(step) for extent, step in self.leaves)) >> 62:
            raise InputError(f"layout {self} reaches beyond the limit of 2^62")

    @classmethod
    def row_major(cls, shape: Sequence[int]) -> "Layout":
        """Return the dense layout whose last mode is contiguous."""
        return cls(tuple(shape), tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    @classmethod
    def column_major(cls, shape: Nested) -> "Layout":
        """Return the dense layout whose first mode is contiguous."""
        return cls(shape, nest_like(shape, places(flatten(shape))))

    @classmethod
    def of_modes(cls, modes: Sequence["Layout"]) -> "Layout":
        """Return the layout that has these layouts as its modes."""
        return cls(tuple(mode.shape for mode in modes), tuple(mode.stride for mode in modes))

    @classmethod
    def of_leaves(cls, leaves: Sequence[Leaf]) -> "Layout":
        """Return the flat layout of these (extent, stride) pairs. None at all give `1:0`."""
        if len(leaves) > 1:
            return cls(*zip(*leaves, strict=True))
        return cls(*leaves[0]) if leaves else cls(1, 0)

    @classmethod
    def nearest(cls, values: NDArray[Any]) -> "Layout":
        """Return the only coalesced layout that could have these values. It may not have them."""
        leaves = []
        while len(values) > 1:
            bends = np.flatnonzero(np.diff(values) != values[1] - values[0]) + 1
            run = int(bends[0]) if bends.size and len(values) % bends[0] == 0 else len(values)
            leaves.append((run, int(values[1])))
            values = values[::run]
        return cls.of_leaves(leaves)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return math.prod(flatten(self.shape))

    @property
    def cosize(self) -> int:
        """One more than the largest offset."""
        return 1 + sum((extent - 1) * max(step, 0) for extent, step in self.leaves)

    @property
    def leaves(self) -> list[Leaf]:
        """The (extent, stride) of each innermost mode, fastest first."""
        return list(zip(flatten(self.shape), flatten(self.stride), strict=True))

    @property
    def modes(self) -> list["Layout"]:
        """The outermost modes, each as a layout."""
        if isinstance(self.shape, tuple) and isinstance(self.stride, tuple):
            return [Layout(*pair) for pair in zip(self.shape, self.stride, strict=True)]
        return [self]

    @property
    def extents(self) -> tuple[int, ...]:
        """The size of each mode."""
        return tuple(mode.size for mode in self.modes)

    def __call__(self, *coordinate: Any) -> Any:
        """Return the offset of an index or a coordinate, made of ints, arrays or traced values."""
        at = coordinate[0] if len(coordinate) == 1 else coordinate
        if isinstance(at, tuple):
            modes = self.modes
            if len(at) != len(modes):
                raise InputError(f"layout {self} has {len(modes)} modes, not {len(at)}")
            return sum(mode(part) for mode, part in zip(modes, at, strict=True))
        *inner, (_, last_step) = self.leaves or [(1, 0)]
        offset = 0
        for extent, step in inner:
            offset = offset + at % extent * step
            at = at // extent  # not in place, since it may be the caller's array
        return offset + at * last_step

    def coalesce(self) -> "Layout":
        """Return the normal form, which is equal for two layouts that are the same function."""
        return Layout.of_leaves(_merged(self.leaves))

    def compose(self, inner: Tiler) -> "Layout":
        """Return the layout of `self(inner(i))`.

        Args:
            inner: A layout; n for `n:1`; or a tuple with one of these, or None, for each mode.

        Raises:
            InputError: No layout has those values. The message gives an index that shows it.
        """
        if not isinstance(inner, Layout):
            return self._by_mode(Layout.compose, inner)
        return self._compose_by_digits(inner) or self._compose_by_values(inner)

    def complement(self, size: int = 1) -> "Layout":
        """Return the offsets at which copies of this layout cover at least `size` with no gap.

        Raises:
            InputError: A stride is negative, or the copies would leave gaps.
        """
        leaves = []
        reach = 1
        for step, extent, _ in self._ascending("complement", skip_broadcasts=True):
            if step % reach:
                raise InputError(
                    f"{self} has no complement: its smaller strides repeat every {reach}, which "
                    f"does not divide the stride {step}"
                )
            leaves.append((step // reach, reach))
            reach = step * extent
        return Layout.of_leaves(_merged([*leaves, (max(cdiv(size, reach), 1), reach)]))

    def right_inverse(self) -> "Layout":
        """Return R with `self(R(i)) == i`, as far as modes continue one another from stride 1."""
        found = {step: (extent, place) for step, extent, place in self._placed() if extent > 1}
        leaves = []
        reach = 1
        while reach in found:
            leaves.append(found[reach])
            reach *= found[reach][0]
        return Layout.of_leaves(_merged(leaves))

    def left_inverse(self) -> "Layout":
        """Return L with `L(self(i)) == i`.

        Raises:
            InputError: A stride is not positive, or the modes interleave or overlap.
        """
        leaves = []
        previous = 1
        filled = 1
        place = 0
        for step, extent, following in self.coalesce()._ascending("left inverse"):
            if step % previous or step < filled:
                raise InputError(
                    f"cannot invert {self}: the stride {step} is no multiple of {previous} from "
                    f"{filled} on, so its modes interleave or overlap"
                )
            leaves.append((step // previous, place))
            previous = step
            filled = step * extent
            place = following
        return Layout.of_leaves(_merged([*leaves, (filled // previous, place)]))

    def logical_divide(self, tile: Tiler) -> "Layout":
        """Split the layout into two modes: within a tile, and from tile to tile.

        The last tile may overhang. `tile` takes the forms that `compose` takes.
        """
        if not isinstance(tile, Layout):
            return self._by_mode(Layout.logical_divide, tile)
        return self.compose(Layout.of_modes([tile, tile.complement(self.size)]))

    def logical_product(self, copies: Tiler) -> "Layout":
        """Return two modes: this layout, and its copies arranged as `copies` says.

        `copies` takes the forms that `compose` takes.
        """
        if not isinstance(copies, Layout):
            return self._by_mode(Layout.logical_product, copies)
        if any(step < 0 for _, step in copies.leaves):
            raise InputError(f"copies cannot lie at the negative offsets of {copies}")
        room = self.complement(self.size * copies.cosize)
        return Layout.of_modes([self, room.compose(copies)])

    def __str__(self) -> str:
        return f"{nested_text(self.shape)}:{nested_text(self.stride)}"

    def _placed(self) -> list[tuple[int, int, int]]:
        """Return each leaf's stride, its extent, and the index of its first step."""
        extents = flatten(self.shape)
        return list(zip(flatten(self.stride), extents, places(extents), strict=True))

    def _ascending(self, goal: str, skip_broadcasts: bool = False) -> list[tuple[int, int, int]]:
        """Return `_placed` by rising stride. One that is not positive rules out the `goal`."""
        leaves = sorted(x for x in self._placed() if x[1] > 1 and (x[0] or not skip_broadcasts))
        if leaves and leaves[0][0] <= 0:
            step, _, place = leaves[0]
            raise InputError(f"{self} has no {goal}: index {place} maps to {step}")
        return leaves

    def _by_mode(self, operation: Callable[["Layout", Tiler], "Layout"], tiler: Tiler) -> "Layout":
        """Apply an operation with an integer or a tuple, as `Tiler` describes."""
        if isinstance(tiler, Integral):
            return operation(self, Layout(int(tiler), 1))
        if not isinstance(tiler, tuple) or len(tiler) > len(self.modes):
            raise InputError(
                f"{self} takes a shape:stride layout, or up to {len(self.modes)} of them in a "
                f"tuple, not {tiler}"
            )
        pairs = itertools.zip_longest(self.modes, tiler)
        return Layout.of_modes([m if part is None else operation(m, part) for m, part in pairs])

    def _compose_by_digits(self, inner: "Layout") -> "Layout | None":
        """Compose at any size, taking an index as digits that the modes' extents are the bases of.

        Return None unless `inner` splits along those digits and never carries between them.
        """
        *lower, (_, last_step) = self.leaves or [(1, 0)]
        digits = _merged([*lower, (1 << 128, last_step)])  # the last mode runs on without end
        used = [0] * len(digits)
        parts = []
        for count, step in inner.leaves:
            leaves = [] if step else [(count, 0)]
            for digit, (extent, stride) in enumerate(digits):
                if count > 1 and step % extent:
                    fitting = count if step * (count - 1) < extent else extent // step
                    if step < 0 or (fitting < count and (extent % step or count % fitting)):
                        return None
                    used[digit] += step * (fitting - 1)
                    leaves.append((fitting, step * stride))
                    count //= fitting
                step = cdiv(step, extent)
            parts.append(Layout.of_leaves(_merged(leaves)))
        if any(total >= extent for total, (extent, _) in zip(used, digits, strict=True)):
            return None
        return _assembled(inner.shape, parts)

    def _compose_by_values(self, inner: "Layout") -> "Layout":
        """Compose by guessing each mode from its values, and then trying every index."""
        reach = sum(abs(step) for _, step in self.leaves) * sum(n * abs(d) for n, d in inner.leaves)
        if inner.size > MAX_ENUMERATED or reach >> 62:
            raise InputError(
                f"{inner} does not split along the modes of {self}, and is too large to try every "
                f"index (the limit is {MAX_ENUMERATED:,})"
            )
        parts = [Layout.nearest(self(np.arange(extent) * step)) for extent, step in inner.leaves]
        candidate = _assembled(inner.shape, parts)
        indices = np.arange(inner.size)
        truth = self(inner(indices))
        wrong = np.flatnonzero(candidate(indices) != truth)
        if wrong.size:
            at = int(wrong[0])
            whole = Layout.nearest(truth)
            is_whole = np.array_equal(whole(indices), truth)
            other = f"; with other modes it is {whole}" if is_whole else ""
            raise InputError(
                f"{self} composed with {inner} is no layout: index {at} maps to {truth[at]}, but "
                f"the indices before it imply {candidate(at)} (at coordinate "
                f"{nested_text(coordinate_of(at, inner.extents))}; the true values begin "
                f"{', '.join(map(str, truth[:8]))}){other}"
            )
        return candidate


def flatten(nested: Nested) -> list[int]:
    if isinstance(nested, tuple):
        return [leaf for part in nested for leaf in flatten(part)]
    return [nested]


def nest_like(model: Nested, items: Sequence[Any]) -> Any:
    """Return `items`, nested as the leaves of `model` are."""
    remaining = iter(items)

    def fill(part: Nested) -> Any:
        return tuple(map(fill, part)) if isinstance(part, tuple) else next(remaining)

    return fill(model)


def places(extents: Sequence[int]) -> list[int]:
    """Return the index of one step along each dimension, the first varying fastest."""
    return list(itertools.accumulate(extents, operator.mul, initial=1))[:-1]


def coordinate_of(index: Any, extents: Sequence[int]) -> tuple[Any, ...]:
    """Return the coordinate of an index, the first dimension varying fastest."""
    return tuple(index // place % n for place, n in zip(places(extents), extents, strict=True))


def nested_text(nested: Any) -> str:
    return f"({','.join(map(nested_text, nested))})" if isinstance(nested, tuple) else str(nested)


def _assembled(shape: Nested, parts: Sequence[Layout]) -> Layout:
    """Return the layout that has one of `parts` in place of each leaf of `shape`."""
    shapes = [part.shape for part in parts]
    strides = [part.stride for part in parts]
    return Layout(nest_like(shape, shapes), nest_like(shape, strides))


def _merged(leaves: Sequence[Leaf]) -> list[Leaf]:
    """Drop the leaves of extent 1, and fuse each leaf that continues the one before it."""
    merged: list[Leaf] = []
    for extent, step in leaves:
        if merged and merged[-1][0] * merged[-1][1] == step:
            merged[-1] = (merged[-1][0] * extent, merged[-1][1])
        elif extent > 1:
            merged.append((extent, step))
    return merged


def _as_nested(value: object) -> Nested:
    if type(value) is int:
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_as_nested, value))
    if isinstance(value, Integral):
        return int(value)
    raise InputError(f"a layout is made of whole numbers, not {value!r}")


def _congruent(a: Nested, b: Nested) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_congruent, a, b))
    return not isinstance(a, tuple) and not isinstance(b, tuple)
