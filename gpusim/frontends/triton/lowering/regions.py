"""Turns a tile of pointers and its mask into rows of contiguous elements, in the lanes' order.

A tile's sizes are powers of two, so an element's place is a set of bits, each a step along one
dimension. The bits are put in the order in which the lanes take them. The longest prefix over
which the address is contiguous, and the mask has no holes, forms a row. The rest count the rows.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


class Bit(NamedTuple):
    """One bit of an element's place: it moves `step` elements along the dimension `dim`."""

    dim: int
    step: int


@dataclass(frozen=True, kw_only=True)
class Rows:
    """`count` rows of `run` bytes. Row r starts `start + r * pitch` bytes into its tensor.

    Only the first `valid` rows, and the first `width` bytes of each, are touched. `start` and
    `width` may depend on the row too.
    """

    count: int
    run: int
    start: Term
    pitch: int
    valid: Term
    width: Term
    lane_bytes: int
    passes: int = 1
    """How often the threads go over the same sectors, if their vectors are below their shares."""


def cluster_corner(steps: Sequence[Sequence[int]], rank: Term, dims: int) -> list[Term]:
    """Return where a CTA's part of a tile starts, given the step of each bit of its rank."""
    return [
        sum((rank // (1 << bit) % 2 * step[dim] for bit, step in enumerate(steps)), ZERO)
        for dim in range(dims)
    ]


class AccessTile:
    """The part of an access that the CTA of rank `rank` makes.

    `start` is each element's offset in bytes, and `mask` is set for those that are touched.
    """

    def __init__(self, access: Access, start: Term, mask: Term, rank: Term, arch: Arch) -> None:
        self._access = access
        self._start = start
        self._mask = mask
        self._merged_stores = arch.l1.merged_stores
        self._shape = access.tile.shape
        self._size = access.element_bytes
        self._corner = list[Term]()
        self._order = list[Bit]()
        self._vector = 1
        """The elements that a lane moves in one instruction."""
        self._gap = 1
        """The distance between neighbouring lanes, in vectors."""
        if self._shape:
            layout = tiles.held(access.tile)
            self._corner = cluster_corner(tiles.bases(layout, BLOCK), rank, len(self._shape))
            self._arrange(_widest_bytes(access, arch))

    def instructions(self, threads: int) -> int:
        """Count the instructions that each of so many threads needs."""
        return max((1 << len(self._order)) // (self._vector * threads), 1)

    def rows(self, instruction: Term = ZERO, instructions: int = 1) -> Rows:
        """Return the rows of the whole access, or those of one of its `instructions`."""
        order = self._order[: len(self._order) - log2(instructions)]
        run = _leading_run(order, order[0].dim) if order else 1
        while not (found := self._with_runs(run, order, instruction)):
            run //= 2
        return found

    def _arrange(self, widest_bytes: int) -> None:
        """Choose the vector, and order the bits: a warp's first run, then lanes, then the rest."""
        layout = tiles.held(self._access.tile)
        registers, lanes, blocks = (_bits(tiles.bases(layout, x)) for x in (REGISTER, LANE, BLOCK))
        dim = (registers + lanes)[0].dim if registers or lanes else 0
        share = min(_leading_run(registers, dim), self._shape[dim])
        self._vector = self._provable(dim, min(share, max(widest_bytes // self._size, 1)))
        if self._vector == 1 and lanes:
            dim = lanes[0].dim
        leading = list(itertools.takewhile(lambda bit: bit.dim == dim, lanes))
        span = max([self._vector, *(2 * bit.step for bit in leading)])
        self._gap = span // (self._vector << len(leading))
        dims = dict.fromkeys([dim, *(bit.dim for bit in lanes), *reversed(range(len(self._shape)))])
        every = [Bit(d, 1 << power) for d in dims for power in range(log2(self._shape[d]))]
        ordered = dict.fromkeys([*every[: log2(span)], *lanes, *every])
        self._order = [bit for bit in ordered if bit not in blocks]

    def _provable(self, dim: int, vector: int) -> int:
        """Narrow a vector along `dim` to what the compiler can prove aligned and contiguous."""
        access = self._access
        if stated := access.op.numbers("contiguity"):
            return min(stated[0], vector)
        if vector == 1:
            return 1
        alignment = known_multiple(access.pointer, dim if access.pointer.type.shape else None)
        limits = [known_multiple(x, dim) for x in (access.offsets, access.mask) if x]
        first = self._start_at(dim, 0)
        stride = self._start_at(dim, 1) - first
        if not stride.parts and stride.constant != self._size:
            return 1
        vector = max(min(vector, alignment // self._size, *limits), 1)
        while vector > 1 and not (self._moves_whole(dim, vector) or is_hinted(access)):
            vector //= 2
        return vector

    def _moves_whole(self, dim: int, vector: int) -> bool:
        """Tell whether the elements of each vector are neighbours, and share one mask."""
        place = formulas.axes(self._shape)
        within = axis("column", vector)
        place[dim] = axis("row", self._shape[dim] // vector) * vector + within
        start = formulas.at(self._start, self._shape, place)
        mask = formulas.at(self._mask, self._shape, place)
        return not ((start - within * self._size).uses(within) or mask.uses(within))

    def _start_at(self, dim: int, step: int) -> Term:
        place = [ZERO] * len(self._shape)
        place[dim] = as_term(step)
        return formulas.at(self._start, self._shape, place)

    def _with_runs(self, run: int, order: list[Bit], instruction: Term) -> Rows | None:
        """Cut the access into rows of `run` elements, or return None if those would have gaps."""
        count = (1 << len(order)) // run
        row = axis("row", count)
        column = axis("column", run)
        place = list(self._corner)
        _spread(column, order[: log2(run)], place)
        _spread(row, order[log2(run) :], place)
        _spread(instruction, self._order[len(order) :], place)
        start = formulas.at(self._start, self._shape, place)
        mask = formulas.at(self._mask, self._shape, place)
        is_broadcast = run > 1 and self._access.kind == "load" and not start.uses(column)
        if not is_broadcast:
            start -= column * self._size
        if run <= self._vector:  # the hardware sees only a vector's first address and mask
            start = symbolic.substituted(start, {column: ZERO})
            mask = symbolic.substituted(mask, {column: ZERO})
        if start.uses(column) or not (limits := _limits(mask, row, column, count, run)):
            return None
        valid, first, end = limits
        if is_broadcast:  # a row is then one element, which is read if any lane wants it
            run = 1
            end = symbolic.less(first, end)
            first = ZERO
        pitch = _slope(start, row)
        lane_bytes = min(self._vector, run) * self._size
        passes = self._passes(run, lane_bytes)
        return Rows(
            count=count,
            run=run * self._size,
            start=start - row * pitch + first * self._size,
            pitch=pitch,
            valid=valid,
            width=(end - first) * self._size,
            lane_bytes=min(lane_bytes * passes, VECTOR_BYTES),
            passes=passes,
        )

    def _passes(self, run: int, lane_bytes: int) -> int:
        """Count the instructions that each touch a part of the same sector."""
        kind = self._access.kind
        if kind not in ("load", "store", "atomic"):
            return 1
        passes = max(min(self._gap, run // self._vector, SECTOR_BYTES // lane_bytes), 1)
        return 1 if kind == "store" and passes <= self._merged_stores else passes


def _widest_bytes(access: Access, arch: Arch) -> int:
    """Return the widest access that a lane can make."""
    if access.kind == "lds_load":
        return arch.smem.direct_bytes
    if access.kind != "atomic":
        return VECTOR_BYTES
    if access.op.keyword != "fadd":  # no other atomic comes in vectors
        return 1
    return 4 if arch.has("mfma") else VECTOR_BYTES


def _bits(bases: Sequence[Sequence[int]]) -> list[Bit]:
    """Turn a layout's bases into bits. One along several dimensions counts as its largest step."""
    largest = (max(enumerate(basis), key=lambda x: x[1]) for basis in bases if any(basis))
    return [Bit(dim, 1 << log2(step)) for dim, step in largest]


def _leading_run(bits: Sequence[Bit], dim: int) -> int:
    """Count the neighbours along `dim` that the first bits cover, with steps of 1, 2, 4..."""
    run = 1
    for bit in bits:
        if bit != Bit(dim, run):
            break
        run *= 2
    return run


def _spread(index: Term, bits: Sequence[Bit], place: list[Term]) -> None:
    """Add to the coordinates in `place` what each bit of an index stands for.

    Bits whose steps double along one dimension are added as one field, to keep the terms short.
    """
    fields: list[list[Bit]] = []
    for bit in bits:
        if fields and bit == Bit(fields[-1][-1].dim, 2 * fields[-1][-1].step):
            fields[-1].append(bit)
        else:
            fields.append([bit])
    below = 1
    for field in fields:
        dim, step = field[0]
        place[dim] += index // below % (1 << len(field)) * step
        below <<= len(field)


def _slope(term: Term, index: Term) -> int:
    """Return how much a term grows with an index, or 0 if it is not linear in it."""
    slope = dict(term.parts).get(index.atom, 0) if index.parts else 0
    return 0 if (term - index * slope).uses(index) else slope


def _limits(
    mask: Term, row: Term, column: Term, rows: int, run: int
) -> tuple[Term, Term, Term] | None:
    """Return the valid rows, and each row's first and end column, or None if a row can have holes.

    A mask is a product of conditions. One that is linear in the row or the column is a bound on
    it. Any other must hold for a whole row, or not at all.
    """
    valid = as_term(rows)
    first = ZERO
    end = as_term(run)
    flags = list[Term]()
    for factor in symbolic.factors(mask):
        index = column if factor.uses(column) else row
        is_comparison = factor.is_atom and factor.atom.kind == ">=0"
        margin = factor.atom.arguments[0] if is_comparison else ZERO
        slope = _slope(margin, index)
        rest = margin - index * slope
        if not slope or (index is row and slope > 0):
            if index is column and column.parts:
                return None
            flags.append(factor)
        elif index is row:
            valid = symbolic.minimum(valid, rest // -slope + 1)
        elif slope < 0:
            end = symbolic.minimum(end, rest // -slope + 1)
        else:
            first = symbolic.maximum(first, -(rest // slope))
    this_row = math.prod((flag for flag in flags if flag.varies), start=ONE)
    all_rows = math.prod((flag for flag in flags if not flag.varies), start=ONE)
    return valid * all_rows, first, end * this_row
