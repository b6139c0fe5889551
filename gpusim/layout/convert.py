"""Converts between shape:stride and linear layouts, and answers questions about either kind."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpusim.layout.f2 import Span
from gpusim.layout.linear import OFFSET, LinearLayout
from gpusim.layout.strided import MAX_ENUMERATED, Layout, places
from gpusim.layout.swizzle import Swizzle, SwizzledLayout
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import is_power_of_two, log2, next_power_of_two

AnyLayout = Layout | SwizzledLayout | LinearLayout


@dataclass(frozen=True)
class Proof:
    """The answer to a claim about a layout. It is true if the claim holds for every input."""

    witness: str = ""
    """A place where the claim fails, in words. It is empty if the claim holds."""

    def __bool__(self) -> bool:
        return not self.witness


def values(layout: AnyLayout) -> NDArray[np.int64]:
    """Return the layout's value at every index, in order."""
    if layout.size > MAX_ENUMERATED:
        raise InputError(f"{layout.size:,} indices are above the limit of {MAX_ENUMERATED:,}")
    if isinstance(layout, SwizzledLayout):
        return np.asarray(layout.swizzle(values(layout.layout) + layout.offset))
    if isinstance(layout, Layout):
        table = np.zeros(1, np.int64)
        for extent, step in layout.leaves:
            table = (np.arange(extent)[:, None] * step + table).ravel()
        return table
    table = np.array([layout(0)], np.int64)
    for column in layout.columns():
        table = np.concatenate([table, table ^ column])
    return table


def to_linear(layout: AnyLayout) -> LinearLayout:
    """Return the same function over F2, or raise InputError with the reason that there is none."""
    if isinstance(layout, LinearLayout):
        return layout
    plain, start = (layout, 0) if isinstance(layout, Layout) else (layout.layout, layout.offset)
    refusal = f"{layout} is not linear over F2"
    if not is_power_of_two(plain.size):
        raise InputError(f"{refusal}: its size {plain.size} is no power of two")
    steps = [start, *(plain(1 << bit) for bit in range(log2(plain.size)))]
    if start + sum(min(step, 0) for step in steps[1:]) < 0:
        raise InputError(f"{refusal}: it has negative offsets")
    origin = layout(0)
    bases = {
        f"dim{dim}": [[layout(place << bit) ^ origin] for bit in range(log2(size))]
        for dim, (size, place) in enumerate(zip(plain.extents, places(plain.extents), strict=True))
    }
    largest = max([origin, *(x for group in bases.values() for (x,) in group)])
    linear = LinearLayout(bases, [next_power_of_two(largest + 1)], [origin], [OFFSET])
    # Without an offset, a sum differs from the XOR exactly when two of its terms share a bit.
    pairs = itertools.combinations(enumerate(steps[1:]), 2)
    wrong = [1 << i | 1 << j for (i, a), (j, b) in pairs if a & b]
    if start and (min(steps) < 0 or not _disjoint(steps)):
        wrong = np.flatnonzero(values(layout) != values(linear))[:1].tolist()
    if wrong:
        at = wrong[0]
        raise InputError(f"{refusal}: index {at} maps to {layout(at)}, and XOR gives {linear(at)}")
    return linear


def _disjoint(numbers: Sequence[int]) -> bool:
    """Return whether no two numbers share a bit, so that their sum is their XOR."""
    return sum(numbers).bit_count() == sum(number.bit_count() for number in numbers)


def to_strided(layout: AnyLayout) -> Layout | SwizzledLayout:
    """Return the same function as shape:stride, after the simplest swizzle that allows it."""
    if not isinstance(layout, LinearLayout):
        return layout
    columns = layout.columns()
    origin = layout(0)
    for swizzle in _swizzles(log2(layout.cosize)):
        parts = [swizzle(column) for column in (*columns, origin)]  # it is its own inverse
        if _disjoint(parts):
            modes = [
                Layout.of_leaves([(2, swizzle(x)) for x in layout.columns(name)]).coalesce()
                for name in layout.inputs
            ]
            plain = modes[0] if len(modes) == 1 else Layout.of_modes(modes)
            return SwizzledLayout(swizzle, plain, parts[-1]) if swizzle.bits or origin else plain
    a, b = next((a, b) for at, a in enumerate(columns) for b in (*columns[:at], origin) if a & b)
    raise InputError(
        f"this linear layout has no shape:stride form: {a} XOR {b} is not their sum, and no "
        "single swizzle explains that"
    )


def _swizzles(width: int) -> Iterator[Swizzle]:
    """Yield the identity, and then every swizzle that stays within `width` bits."""
    yield Swizzle(0, 0, 0)
    for sign in (1, -1):
        for bits in range(1, width // 2 + 1):
            for shift in range(bits, width - bits + 1):
                for base in range(width - bits - shift + 1):
                    yield Swizzle(bits, base, sign * shift)


def equivalent(a: AnyLayout, b: AnyLayout) -> Proof:
    """Decide whether two layouts of any kinds give the same value at every index."""
    if a.size != b.size:
        return Proof(f"their sizes are {a.size} and {b.size}")
    if isinstance(a, Layout) and isinstance(b, Layout):
        # Normal forms first differ at the start of a mode of one of them.
        suspects = sorted(at for x in (a, b) for at in places(x.coalesce().extents) if at < a.size)
    else:
        try:
            to_linear(a)
            to_linear(b)
        except InputError:
            suspects = np.flatnonzero(values(a) != values(b))[:1].tolist()
        else:  # linear functions that agree on 0 and on each bit agree everywhere
            suspects = [0, *(1 << bit for bit in range(log2(a.size)))]
    differing = (f"index {at} maps to {a(at)} and {b(at)}" for at in suspects if a(at) != b(at))
    return Proof(next(differing, ""))


def injective(layout: AnyLayout) -> Proof:
    """Decide whether every index has a value of its own."""
    plain = layout.layout if isinstance(layout, SwizzledLayout) else layout
    if isinstance(plain, LinearLayout):
        pairs = [(0, index) for index in Span(plain.columns()).kernel]
    else:
        steps = zip(plain.leaves, places([extent for extent, _ in plain.leaves]), strict=True)
        pairs = [(0, place) for (extent, step), place in steps if extent > 1 and not step]
        if not pairs and not _nested(plain):
            table = values(plain)
            order = np.argsort(table, kind="stable")
            repeats = np.flatnonzero(np.diff(table[order]) == 0)
            pairs = [(order[at], order[at + 1]) for at in repeats[:1]]
    return Proof(next((f"indices {i} and {j} both map to {layout(j)}" for i, j in pairs), ""))


def _nested(layout: Layout) -> bool:
    """Return whether each stride exceeds all that the smaller ones reach."""
    reach = 0
    for step, extent in sorted((abs(step), extent) for extent, step in layout.leaves if extent > 1):
        if step <= reach:
            return False
        reach += step * (extent - 1)
    return True
