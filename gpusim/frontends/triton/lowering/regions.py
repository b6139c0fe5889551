"""From a tile of pointers and its mask to rows of contiguous elements, in the lanes' order."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim import symbolic
from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.frontends.triton.analysis import formulas
from gpusim.frontends.triton.backend.alignment import is_hinted, known_multiple
from gpusim.frontends.triton.backend.exchanges import VECTOR_BYTES
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.accesses import Access
from gpusim.layout.linear import BLOCK, LANE, REGISTER
from gpusim.support.integers import log2
from gpusim.symbolic import ONE, ZERO, Term, as_term, axis

Bit = tuple[int, int]
"""A dimension, and a step along it."""


@dataclass(frozen=True)
class Rows:
    """In bytes, but for `count` and `valid`. `start` and `width` may depend on `row`."""

    count: int
    run: int
    start: Term
    pitch: int
    valid: Term
    width: Term
    row: Term
    lane_bytes: int
    passes: int = 1
    """A thread whose vector is narrower than its share goes over the same sectors so often."""


def cluster_corner(steps: Sequence[Sequence[int]], rank: Term, dims: int) -> list[Term]:
    return [
        sum((rank // (1 << bit) % 2 * step[dim] for bit, step in enumerate(steps)), ZERO)
        for dim in range(dims)
    ]


class Tile:
    """One access. With `piece`, its rows are those of one instruction of every warp."""

    def __init__(self, access: Access, start: Term, mask: Term, rank: Term, arch: Arch) -> None:
        self._merged = arch.l1.merged_stores
        self._access = access
        self._start = start
        self._mask = mask
        self._shape = access.tile.shape
        self._size = access.element_bytes
        self._corner = list[Term]()
        self._order = list[Bit]()
        self._gap = 1
        self._vector = 1
        if self._shape:
            layout = tiles.held(access.tile)
            self._corner = cluster_corner(tiles.bases(layout, BLOCK), rank, len(self._shape))
            self._arrange(_widest_bytes(access, arch))

    def instructions(self, threads: int) -> int:
        return max((1 << len(self._order)) // (self._vector * threads), 1)

    def _arrange(self, widest: int) -> None:
        layout = tiles.held(self._access.tile)
        registers, lanes, blocks = (_bits(tiles.bases(layout, x)) for x in (REGISTER, LANE, BLOCK))
        dim = (registers or lanes or [(0, 1)])[0][0]
        share = 1
        while share < self._shape[dim] and registers[log2(share) :][:1] == [(dim, share)]:
            share *= 2
        self._vector = self._widest(dim, min(share, max(widest // self._size, 1)))
        if self._vector == 1 and lanes:
            dim = lanes[0][0]
        leading = list(itertools.takewhile(lambda bit: bit[0] == dim, lanes))
        span = max([self._vector, *(2 * step for _, step in leading)])
        self._gap = span // (self._vector << len(leading))
        dims = dict.fromkeys([dim, *(d for d, _ in lanes), *range(len(self._shape))[::-1]])
        every = [(d, 1 << bit) for d in dims for bit in range(log2(self._shape[d]))]
        first = [*every[: log2(span)], *lanes]
        self._order = [x for x in dict.fromkeys([*first, *every]) if x not in blocks]

    def _widest(self, dim: int, vector: int) -> int:
        """What the compiler can prove. Newer ops say it."""
        access = self._access
        if told := access.op.numbers("contiguity"):
            return min(told[0], vector)
        if vector == 1:
            return 1
        whole = (
            known_multiple(access.pointer, dim if access.pointer.type.shape else None) // self._size
        )
        limits = [known_multiple(x, dim) for x in (access.offsets, access.mask) if x]
        first, second = (self._at(dim, step) for step in (0, 1))
        gap = second - first
        vector = (
            max(min(vector, whole, *limits), 1) if gap.parts or gap.constant == self._size else 1
        )
        while vector > 1 and not (self._moves_whole(dim, vector) or is_hinted(access)):
            vector //= 2
        return vector

    def _moves_whole(self, dim: int, vector: int) -> bool:
        """Whether each vector's elements are neighbours, with one mask."""
        place = formulas.axes(self._shape)
        within = axis("column", vector)
        place[dim] = axis("row", self._shape[dim] // vector) * vector + within
        start, mask = (formulas.at(x, self._shape, place) for x in (self._start, self._mask))
        return not ((start - within * self._size).uses(within) or mask.uses(within))

    def _at(self, dim: int, step: int) -> Term:
        shape = self._shape
        return formulas.at(
            self._start, shape, [as_term(step * (d == dim)) for d in range(len(shape))]
        )

    def rows(self, piece: Term = ZERO, pieces: int = 1) -> Rows:
        order = self._order[: len(self._order) - log2(pieces)]
        run = 1
        while order[log2(run) :][:1] == [(order[0][0], run)] if order else False:
            run *= 2
        while not (found := self._with_runs(run, order, piece)):
            run //= 2
        return found

    def _with_runs(self, run: int, order: list[Bit], piece: Term) -> Rows | None:
        count = (1 << len(order)) // run
        row = axis("row", count)
        column = axis("column", run)
        place = list(self._corner)
        for index, bits in (
            (column, order[: log2(run)]),
            (row, order[log2(run) :]),
            (piece, self._order[len(order) :]),
        ):
            _spread(index, bits, place)
        start, mask = (formulas.at(x, self._shape, place) for x in (self._start, self._mask))
        repeats = run > 1 and self._access.kind == "load" and not start.uses(column)
        start -= column * self._size * (not repeats)
        if run <= self._vector:  # the hardware sees only a vector's first address and mask
            start, mask = (symbolic.substituted(x, {column: ZERO}) for x in (start, mask))
        if start.uses(column) or not (limits := _limits(mask, row, column, count, run)):
            return None
        valid, first, end = limits
        if repeats:
            run, first, end = 1, ZERO, symbolic.less(first, end)
        pitch = dict(start.parts).get(row.atom, 0) if row.parts else 0
        pitch *= not (start - row * pitch).uses(row)
        lane_bytes = min(self._vector, run) * self._size
        gap = self._gap if self._access.kind in ("load", "store", "atomic") else 1
        passes = max(min(gap, run // self._vector, SECTOR_BYTES // lane_bytes), 1)
        passes = 1 if self._access.kind == "store" and passes <= self._merged else passes
        return Rows(
            count,
            run * self._size,
            start - row * pitch + first * self._size,
            pitch,
            valid,
            (end - first) * self._size,
            row,
            min(lane_bytes * passes, VECTOR_BYTES),
            passes,
        )


def _widest_bytes(access: Access, arch: Arch) -> int:
    """Only floating-point atomics come in vectors, and on AMD only in pairs."""
    if access.kind == "lds_load":
        return arch.smem.direct_bytes
    if access.kind != "atomic":
        return VECTOR_BYTES
    adds = access.op.form.split(",")[0].strip() == "fadd"
    return 1 if not adds else 4 if arch.has("mfma") else VECTOR_BYTES


def _bits(bases: Sequence[Sequence[int]]) -> list[Bit]:
    """A basis that moves along several dimensions counts as its largest step."""
    steps = (max(enumerate(basis), key=lambda x: x[1]) for basis in bases if any(basis))
    return [(dim, 1 << step.bit_length() - 1) for dim, step in steps]


def _spread(index: Term, bits: Sequence[Bit], place: list[Term]) -> None:
    """Add to the coordinates what each bit of an index stands for."""
    below = 1
    for (dim, _), group in itertools.groupby(
        enumerate(bits), lambda x: (x[1][0], log2(x[1][1]) - x[0])
    ):
        steps = [step for _, (_, step) in group]
        place[dim] += index // below % (1 << len(steps)) * steps[0]
        below <<= len(steps)


def _limits(
    mask: Term, row: Term, column: Term, rows: int, run: int
) -> tuple[Term, Term, Term] | None:
    """The valid rows, and each row's first and end column. None if a run can have holes."""
    valid = as_term(rows)
    first = ZERO
    end = as_term(run)
    flags = list[Term]()
    for factor in symbolic.factors(mask):
        index = column if factor.uses(column) else row
        margin = factor.atom.arguments[0] if factor.is_atom and factor.atom.kind == ">=0" else ZERO
        slope = dict(margin.parts).get(index.atom, 0) if index.parts else 0
        rest = margin - index * slope
        if not slope or rest.uses(index) or (index is row and slope > 0):
            if index is column and column.parts:
                return None
            flags.append(factor)
        elif index is row:
            valid = symbolic.minimum(valid, rest // -slope + 1)
        elif slope < 0:
            end = symbolic.minimum(end, rest // -slope + 1)
        else:
            first = symbolic.maximum(first, -(rest // slope))
    by_row = math.prod((x for x in flags if x.varies), start=ONE)
    return valid * math.prod((x for x in flags if not x.varies), start=ONE), first, end * by_row
