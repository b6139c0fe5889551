"""The cost of moving a tile between register layouts, and of gathering along one of its axes.

How far the data must travel is exact. The costs are estimates from instruction counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.layout import AnyLayout, Layout, LayoutLike, LinearLayout, as_layout
from gpusim.layout.convert import values
from gpusim.layout.f2 import Span
from gpusim.layout.linear import BLOCK, LANE, REGISTER, WARP
from gpusim.layout.strided import coordinate_of, places
from gpusim.layout.tiles import HOLDERS, as_distributed, ownership
from gpusim.rules.banks import WORD_BYTES
from gpusim.rules.swizzles import Search, Side
from gpusim.rules.tile_access import Access, linear_bits, tile_access
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv, log2

Method = Literal["nothing", "registers", "shuffles", "shared memory", "cluster"]

WORD_BITS = 8 * WORD_BYTES
_REACH: tuple[Method, ...] = ("registers", "shuffles", "shared memory", "cluster")


@dataclass(frozen=True)
class Route:
    """One way to move the data. `steps` counts each warp's instructions; cycles are the CTA's."""

    method: Method
    steps: dict[str, int]
    busy: float
    """The cycles of the busiest pipe, which grow with the tile."""
    latency: float = 0
    """The cycles of waiting, which do not grow with the tile."""
    through: AnyLayout | None = None
    """The shared layout that it uses."""

    @property
    def cycles(self) -> float:
        """The estimated time of the whole move."""
        return self.busy + self.latency


@dataclass(frozen=True)
class Conversion:
    """How far a tile's data must travel between threads, and the ways to move it."""

    needs: Method
    """The least far-reaching method that can do it. This is exact."""
    routes: list[Route]
    """The possible ways with their estimated costs, cheapest first. None crosses CTAs."""
    crossover: str = ""
    """A sentence on the size at which another route becomes the cheapest."""


def convert_layout(
    arch: ArchLike,
    source: LayoutLike,
    target: LayoutLike,
    dtype: str,
    shape: Sequence[int] | None = None,
) -> Conversion:
    """Work out what it takes to move a tile from one register layout to another.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        source: The layout that the tile is in, as a layout or as text.
        target: The layout that it is wanted in.
        dtype: The type of its elements.
        shape: The tile's shape, for layouts that do not carry one.

    Returns:
        The least method that can do it as `needs`, and the `routes` with their estimated cycles.

    Raises:
        InputError: The layouts differ in shape or warps, the source lacks an element that the
            target holds, or the type's size is no power of two.
    """
    arch = as_arch(arch)
    bits = linear_bits(dtype)
    a = _distributed(arch, source, shape)
    b = _distributed(arch, target, shape)
    if a.shape != b.shape or a.extents[1:] != b.extents[1:]:
        raise InputError(
            f"the layouts differ in their tiles or warps: {a.shape} on {a.inputs[WARP]} warps and "
            f"{b.shape} on {b.inputs[WARP]}"
        )
    if a == b:
        return Conversion("nothing", [Route("nothing", {}, 0)])
    needs = reach(a, b)
    if needs == "cluster":
        return Conversion(needs, [])
    routes = [_through_shared(arch, a, b, bits)]
    if needs == "registers":
        routes.append(_route(arch, a, needs, _permutes(a, b, bits)))
    elif needs == "shuffles":
        routes.append(_by_shuffles(arch, a, b, bits))
    routes.sort(key=lambda route: route.cycles)
    return Conversion(needs, routes, _crossover(routes, b.inputs[REGISTER]))


def gather_layout(
    arch: ArchLike, layout: LayoutLike, axis: int, dtype: str, shape: Sequence[int] | None = None
) -> Conversion:
    """Work out what a gather within a tile takes, such as `out[i, j] = x[i, index[i, j]]`.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        layout: The register layout of `x`, `index` and `out`, as a layout or as text.
        axis: The axis that the indices select along.
        dtype: The type of the elements.
        shape: The tile's shape, for a layout that does not carry one.

    Returns:
        The least method that can do it as `needs`, and the `routes` with their estimated cycles.

    Raises:
        InputError: The tile has no such axis, or the type's size is no power of two.
    """
    arch = as_arch(arch)
    words = cdiv(linear_bits(dtype), WORD_BITS)
    it = _distributed(arch, layout, shape)
    if not -len(it.shape) <= axis < len(it.shape):
        raise InputError(f"the shape {it.shape} has no axis {axis}")
    line = [places(it.shape)[axis] << bit for bit in range(log2(it.shape[axis]))]
    needs = _least_reach(it, line)
    if needs == "cluster":
        return Conversion(needs, [])
    held = Span(it.columns(REGISTER)).rank
    count = words << held
    # The index is data, so each result must try every register that can hold a part of its line.
    within = it.columns(LANE) if needs == "shuffles" else []
    tried = 1 << (Span([*within, *line]).rank - Span(within).rank)
    stored = _stored(arch, it, linear_bits(dtype))
    steps = {stored.instruction: stored.count // it.inputs[WARP], "loads": count, "barrier": 1}
    wavefronts = stored.cost.wavefronts + count * it.inputs[WARP]
    shared = _route(arch, it, "shared memory", steps, wavefronts)
    if needs == "shared memory":
        return Conversion(needs, [shared])

    def direct(tries: int) -> Route:
        shuffles = count * tries if needs == "shuffles" else 0
        return _route(arch, it, needs, {"shuffles": shuffles, "selects": count * (tries - 1)})

    tipping = next(1 << bit for bit in range(40) if direct(1 << bit).cycles > shared.cycles)
    crossover = (
        f"shared memory is cheaper from {tipping} registers along the axis (here {tried}), if the "
        "indices cause no bank conflicts"
    )
    return Conversion(needs, sorted([direct(tried), shared], key=lambda x: x.cycles), crossover)


def _distributed(arch: Arch, layout: LayoutLike, shape: Sequence[int] | None) -> LinearLayout:
    return as_distributed(as_layout(layout, shape), shape, arch.sm.warp_size)


def _least_reach(layout: LinearLayout, moves: Sequence[int]) -> Method:
    """Return the method for the fewest threads that hold elements `moves` apart, by XOR."""
    for level, method in enumerate(_REACH, 1):
        span = Span(layout.columns(*HOLDERS[:level]))
        if all(move in span for move in moves):
            return method
    missing = coordinate_of(next(x for x in moves if x not in span) ^ layout(0), layout.shape)
    raise InputError(f"no thread of the source holds the element {missing}")


def reach(a: LinearLayout, b: LinearLayout) -> Method:
    """Return how far data must travel from layout `a` to layout `b`."""
    return _least_reach(a, [*b.columns(REGISTER), *_thread_differences(a, b), a(0) ^ b(0)])


def _thread_differences(a: LinearLayout, b: LinearLayout) -> list[int]:
    """Return, for each bit of a thread's index, the XOR of what it selects in the two layouts."""
    pairs = zip(a.columns(LANE, WARP, BLOCK), b.columns(LANE, WARP, BLOCK), strict=True)
    return [x ^ y for x, y in pairs]


def _permutes(a: LinearLayout, b: LinearLayout, bits: int) -> dict[str, int]:
    """Count the instructions of a conversion within each thread.

    Renaming whole registers is free. One that is put together from parts takes a byte permute for
    each further source.
    """
    span = Span(a.columns(REGISTER))
    each = max(WORD_BITS // bits, 1)
    wanted = LinearLayout(
        {REGISTER: [[span.solve(x) or 0] for x in b.columns(REGISTER)]},
        [a.inputs[REGISTER]],
        [span.solve(a(0) ^ b(0)) or 0],
    )
    words = np.unique(values(wanted).reshape(-1, min(each, wanted.size)), axis=0)
    changed = (words != words[:, :1] // each * each + np.arange(words.shape[1])).any(axis=1)
    merges = int(sum(max(len(set(word)) - 1, 1) for word in (words // each)[changed].tolist()))
    steps = {"byte permutes": merges}
    if bits < 8 and ((words[:, ::2] % 2).any() or (np.diff(words)[:, ::2] != 1).any()):
        # Bytes come apart: gather the low and the high halves, shift one, and merge them.
        steps = {"byte permutes": 2 * merges, "shifts and masks": 2 * int(changed.sum())}
    differences = _thread_differences(a, b)
    return steps | {"selects": len(words) * cdiv(bits, WORD_BITS) * Span(differences).rank}


def _by_shuffles(arch: Arch, a: LinearLayout, b: LinearLayout, bits: int) -> Route:
    """Price a conversion within each warp. Elements that stay together share a shuffled word."""
    mine = Span(a.columns(REGISTER))
    wanted = Span(b.columns(REGISTER))
    together = mine.rank + wanted.rank - Span([*a.columns(REGISTER), *b.columns(REGISTER)]).rank
    packed = min(1 << together, max(WORD_BITS // bits, 1))
    # A lane sends one word a round, so few senders take more rounds than the receivers need.
    needed = b.columns(REGISTER, LANE)
    senders = a.columns(LANE)
    supplied = Span([*senders, *needed]).rank - Span(senders).rank - sum(not x for x in senders)
    rounds = (1 << max(wanted.rank, supplied)) // packed * cdiv(bits, WORD_BITS)
    steps = {"shuffles": rounds, "selects": 2 * rounds * (wanted.rank - together)}
    reordered = a.columns(REGISTER)[: log2(packed)] != b.columns(REGISTER)[: log2(packed)]
    if packed * bits < WORD_BITS or reordered:
        steps["byte permutes"] = 2 * rounds if packed * bits < 8 else rounds
    return _route(arch, a, "shuffles", steps)


def _through_shared(arch: Arch, a: LinearLayout, b: LinearLayout, bits: int) -> Route:
    """Price a round trip through shared memory, in the best layout that a search finds."""
    sides = [Side(ownership(x, None, arch.sm.warp_size).elements, x is a) for x in (a, b)]
    starts = (Layout.row_major(a.shape), Layout.column_major(a.shape))
    options = []
    for start, dim in zip(starts[: len(a.shape)], (-1, 0), strict=False):
        # Values that share no byte on both sides travel in a byte each.
        width = bits if min(a.vector_width(dim), b.vector_width(dim)) > 1 else max(bits, 8)
        options.append(Search(arch, start, width, sides).run().best)
    best = min(options, key=lambda x: (x.wavefronts, sum(access.count for access in x.accesses)))
    steps = {x.instruction: x.count // a.inputs[WARP] for x in best.accesses} | {"barrier": 1}
    return replace(_route(arch, a, "shared memory", steps, best.wavefronts), through=best.layout)


def _stored(arch: Arch, layout: LinearLayout, bits: int) -> Access:
    """Return the cheaper of storing the tile by rows and by columns."""
    elements = ownership(layout, None, arch.sm.warp_size).elements
    starts = (Layout.row_major(layout.shape), Layout.column_major(layout.shape))
    accesses = (tile_access(arch, values(start)[elements], max(bits, 8), True) for start in starts)
    return min(accesses, key=lambda access: access.rank)


def _route(
    arch: Arch, layout: LinearLayout, method: Method, steps: dict[str, int], wavefronts: int = 0
) -> Route:
    """Price `steps` by the busiest of the shared-memory port, the issue slots and the ALU."""
    warps = layout.inputs[WARP]
    lanes = arch.sm.warp_size
    issue = arch.issue
    integer = sum(steps.get(x, 0) for x in ("selects", "byte permutes", "shifts and masks"))
    port = wavefronts + steps.get("shuffles", 0) * warps * cdiv(lanes, arch.smem.banks)
    issued = sum(steps.values()) * cdiv(warps, arch.sm.schedulers)
    busy = max(port, issued, integer * max(warps, arch.sm.schedulers) * lanes / arch.pipes.alu)
    barrier = 2 * arch.smem.latency + issue.sync + issue.sync_per_warp * warps
    latency = {"shuffles": issue.shuffle, "shared memory": barrier}.get(method, 0)
    return Route(method, {name: count for name, count in steps.items() if count}, busy, latency)


def _crossover(routes: list[Route], elements: int) -> str:
    """Say where the cheapest route changes, as each thread holds more of the same pattern."""
    if len(routes) < 2:
        return ""
    light, heavy = sorted(routes, key=lambda route: route.latency)
    if light.busy <= heavy.busy:
        return f"{light.method} stay the cheapest at any size"
    tipping = elements * (heavy.latency - light.latency) / (light.busy - heavy.busy)
    return f"shared memory is cheaper above about {tipping:.0f} elements a thread (here {elements})"
