"""Moving a tile from one register layout to another, and gathering along one of its axes.

How far data must travel is exact. The costs are estimates from instruction counts.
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
from gpusim.rules.tile_access import Access, tile_access
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bits
from gpusim.support.integers import cdiv, is_power_of_two, log2

Method = Literal["nothing", "registers", "shuffles", "shared memory", "cluster"]

WORD_BITS = 8 * WORD_BYTES
_REACH: tuple[Method, ...] = ("registers", "shuffles", "shared memory", "cluster")


@dataclass(frozen=True)
class Route:
    """One way to do it. `steps` counts each warp's instructions; the cycles are the CTA's."""

    method: Method
    steps: dict[str, int]
    busy: float
    """Cycles of the busiest pipe, which grow with the tile."""
    latency: float = 0
    """Cycles of waiting, which do not."""
    through: AnyLayout | None = None
    """The shared layout that it uses."""

    @property
    def cycles(self) -> float:
        return self.busy + self.latency


@dataclass(frozen=True)
class Conversion:
    needs: Method
    """Exact: the least that can do it."""
    routes: list[Route]
    """Cheapest first."""
    crossover: str = ""
    """Where another route becomes the cheapest."""


def convert_layout(
    arch: ArchLike,
    source: LayoutLike,
    target: LayoutLike,
    dtype: str,
    shape: Sequence[int] | None = None,
) -> Conversion:
    arch = as_arch(arch)
    bits = _bits(dtype)
    a, b = (_distributed(arch, layout, shape) for layout in (source, target))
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
    """`out[i, j] = x[i, index[i, j]]` along `axis`, with all three in this layout."""
    arch = as_arch(arch)
    words = cdiv(_bits(dtype), WORD_BITS)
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
    tried = 1 << Span([*within, *line]).rank - Span(within).rank
    stored = _stored(arch, it, _bits(dtype))
    steps = {stored.instruction: stored.count // it.inputs[WARP], "loads": count, "barrier": 1}
    shared = _route(
        arch, it, "shared memory", steps, stored.cost.wavefronts + count * it.inputs[WARP]
    )
    if needs == "shared memory":
        return Conversion(needs, [shared])

    def direct(tries: int) -> Route:
        steps = {"shuffles": count * tries * (needs == "shuffles"), "selects": count * (tries - 1)}
        return _route(arch, it, needs, steps)

    tipping = next(1 << bit for bit in range(40) if direct(1 << bit).cycles > shared.cycles)
    crossover = (
        f"shared memory is cheaper from {tipping} registers along the axis (here {tried}), if the "
        "indices cause no bank conflicts"
    )
    return Conversion(needs, sorted([direct(tried), shared], key=lambda x: x.cycles), crossover)


def _bits(dtype: str) -> int:
    if not is_power_of_two(bits := element_bits(dtype)):
        raise InputError(f"describe {dtype} tiles as the bytes that hold them")
    return bits


def _distributed(arch: Arch, layout: LayoutLike, shape: Sequence[int] | None) -> LinearLayout:
    return as_distributed(as_layout(layout, shape), shape, arch.sm.warp_size)


def _least_reach(layout: LinearLayout, moves: Sequence[int]) -> Method:
    """The smallest group of threads within which every one of these XORs can be had."""
    for level, method in enumerate(_REACH, 1):
        span = Span(layout.columns(*HOLDERS[:level]))
        if all(move in span for move in moves):
            return method
    missing = coordinate_of(next(x for x in moves if x not in span) ^ layout(0), layout.shape)
    raise InputError(f"no thread of the source holds the element {missing}")


def reach(a: LinearLayout, b: LinearLayout) -> Method:
    """How far data must travel from one layout to the other."""
    threads = (layout.columns(LANE, WARP, BLOCK) for layout in (a, b))
    return _least_reach(a, [*b.columns(REGISTER), *map(int.__xor__, *threads), a(0) ^ b(0)])


def _permutes(a: LinearLayout, b: LinearLayout, bits: int) -> dict[str, int]:
    """Renaming whole registers is free. Parts of one take a permute for each further source."""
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
    differences = map(int.__xor__, *(layout.columns(LANE, WARP, BLOCK) for layout in (a, b)))
    return steps | {"selects": len(words) * cdiv(bits, WORD_BITS) * Span(differences).rank}


def _by_shuffles(arch: Arch, a: LinearLayout, b: LinearLayout, bits: int) -> Route:
    """Elements that stay together travel together, a word in each round."""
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
    if (
        packed * bits < WORD_BITS
        or a.columns(REGISTER)[: log2(packed)] != b.columns(REGISTER)[: log2(packed)]
    ):
        steps["byte permutes"] = rounds * (1 + (packed * bits < 8))
    return _route(arch, a, "shuffles", steps)


def _through_shared(arch: Arch, a: LinearLayout, b: LinearLayout, bits: int) -> Route:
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
    elements = ownership(layout, None, arch.sm.warp_size).elements
    starts = (Layout.row_major(layout.shape), Layout.column_major(layout.shape))
    accesses = (tile_access(arch, values(start)[elements], max(bits, 8), True) for start in starts)
    return min(accesses, key=lambda access: access.rank)


def _route(
    arch: Arch, layout: LinearLayout, method: Method, steps: dict[str, int], wavefronts: int = 0
) -> Route:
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
    """As each thread holds more copies of the same pattern."""
    if len(routes) < 2:
        return ""
    light, heavy = sorted(routes, key=lambda route: route.latency)
    if light.busy <= heavy.busy:
        return f"{light.method} stay the cheapest at any size"
    tipping = elements * (heavy.latency - light.latency) / (light.busy - heavy.busy)
    return f"shared memory is cheaper above about {tipping:.0f} elements a thread (here {elements})"
