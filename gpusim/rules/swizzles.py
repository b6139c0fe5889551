"""A shared layout against its writer and its reader, and the search for a better one."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.layout import (
    AnyLayout,
    Layout,
    LayoutLike,
    LinearLayout,
    Swizzle,
    SwizzledLayout,
    as_layout,
    injective,
    to_linear,
)
from gpusim.layout.convert import values
from gpusim.layout.f2 import Span
from gpusim.layout.strided import places
from gpusim.layout.tiles import as_memory, as_tile, offsets, ownership
from gpusim.rules.banks import INSTRUCTIONS, WORD_BYTES, shared_instruction
from gpusim.rules.mma_descriptor import MatrixDescriptor, matrix_descriptors, readable_by_mma
from gpusim.rules.tile_access import ROW_BITS, Access, holds_vectors, tile_access
from gpusim.rules.tma import formats
from gpusim.rules.tma.boxes import Boxes, find_boxes
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.display import Pictured
from gpusim.support.dtypes import element_bits
from gpusim.support.integers import cdiv, is_power_of_two, log2

TMA = "tma"
MMA = "mma"
_SAMPLED_INSTRUCTIONS = 4
_SAMPLED_ELEMENTS = 512


@dataclass(frozen=True)
class Option:
    """A shared layout with its exact costs. TMA and MMAs are not among the `accesses`."""

    kind: str
    layout: AnyLayout
    bytes: int
    accesses: list[Access]
    tma: Boxes | None
    """How TMA writes it, if it can."""
    mma: bool
    """Whether a matrix descriptor can express it."""

    @property
    def writer(self) -> Access | None:
        return next((x for x in self.accesses if INSTRUCTIONS[x.instruction].stores), None)

    @property
    def reader(self) -> Access | None:
        return next((x for x in self.accesses if not INSTRUCTIONS[x.instruction].stores), None)

    @property
    def wavefronts(self) -> int:
        return sum(access.cost.wavefronts for access in self.accesses)

    @property
    def conflicts(self) -> int:
        return sum(access.cost.conflicts for access in self.accesses)


@dataclass(frozen=True)
class BankReport(Pictured):
    current: Option
    better: list[Option]
    """The best of each kind that beats the current layout, best first."""
    expressible: bool
    """False if TMA or an MMA was to use the current layout, and cannot."""

    @property
    def best(self) -> Option:
        return self.better[0] if self.better else self.current


def check_banks(
    arch: ArchLike,
    shared: LayoutLike,
    dtype: str,
    reader: LayoutLike | None = None,
    writer: LayoutLike | None = None,
    *,
    read_with: str | None = None,
    write_with: str | None = None,
    hardware: bool = False,
) -> BankReport:
    """The conflicts of a tile's accesses, and layouts with fewer.

    `reader` and `writer` are register layouts, or "mma" and "tma". By default the writer's lanes
    take the rows in turn. `hardware` keeps to what both TMA and matrix descriptors express.
    """
    arch = as_arch(arch)
    memory = as_tile(as_layout(shared, None, dtype))
    bits = element_bits(dtype)
    if not is_power_of_two(bits):
        raise InputError(f"describe {dtype} tiles as the bytes that hold them")
    if not (apart := injective(memory)):
        raise InputError(f"in the shared layout, {apart.witness}")
    if (hardware or writer == TMA) and not arch.has("tma"):
        raise InputError(f"{arch.name} has no TMA")

    def held(layout: LayoutLike) -> NDArray[np.int64]:
        shape = memory.extents
        return ownership(as_layout(layout, shape), shape, arch.sm.warp_size).elements

    sides = []
    if writer is None:
        sides.append(coalesced_writer(memory, bits, arch.sm.warp_size, write_with))
    elif writer != TMA:
        sides.append(Side(held(writer), True, write_with))
    if reader is not None and reader != MMA:
        sides.append(Side(held(reader), False, read_with))
    return Search(
        arch, memory, bits, sides, hardware or writer == TMA, hardware or reader == MMA
    ).run()


def check_operand(
    arch: Arch, shared: AnyLayout, dtype: str, k_dim: int = 1, address: int = 0
) -> tuple[list[MatrixDescriptor], list[Finding]]:
    """An MMA operand's descriptors; or why it has none, with a layout that has."""
    memory = as_tile(shared)
    if len(memory.extents) != 2 or k_dim not in (0, 1):
        raise InputError(f"an operand has two modes, one of them K, unlike {memory}")
    try:
        return matrix_descriptors(arch, memory, dtype, k_dim=k_dim, address=address), []
    except InputError as reason:
        problem = Finding("error", "mma.layout", str(reason))
    for along in (_order(memory)[0], k_dim):
        for layout in _hardware_layouts(memory.extents, element_bits(dtype), along):
            with contextlib.suppress(InputError):
                matrix_descriptors(arch, layout, dtype, k_dim=k_dim)
                return [], [replace(problem, fix=f"use {layout}, at a multiple of 1024 B")]
    return [], [problem]


@dataclass(frozen=True, eq=False)
class Side:
    """A writer or reader: its elements by warp, lane and register."""

    elements: NDArray[np.int64]
    stores: bool
    instruction: str | None = None
    narrower: "Side | None" = None
    """What takes over where a layout breaks up each lane's vector."""

    def access(self, arch: Arch, table: NDArray[np.int64], bits: int, sampled: bool) -> Access:
        """If `sampled`, an estimate from the first instructions of the first warp."""
        warps = cdiv(_SAMPLED_ELEMENTS, self.elements[0].size) if sampled else None
        first = self.elements[:warps]
        sample = _SAMPLED_INSTRUCTIONS if sampled else None
        if self.narrower and not holds_vectors(table[first]):
            return self.narrower.access(arch, table, bits, sampled)
        found = tile_access(arch, table[first], bits, self.stores, self.instruction, sample)
        wavefronts, count = (x * len(self.elements) // len(first) for x in found.rank)
        return replace(found, count=count, cost=replace(found.cost, wavefronts=wavefronts))


@dataclass(frozen=True)
class Search:
    """Ranks each kind of layout on the first warp, then prices the winners on all."""

    arch: Arch
    memory: AnyLayout
    bits: int
    sides: Sequence[Side]
    needs_tma: bool = False
    needs_mma: bool = False

    def run(self) -> BankReport:
        current = self._priced("current", self.memory)
        allowed = self._allowed(current)
        options = list[Option]()
        for kind, layouts in self._candidates():
            if kind != "hardware" and (self.needs_tma or self.needs_mma):
                continue
            if kind == "XOR" and any(not x.conflicts for x in options if x.kind != "padding"):
                continue
            scored = [(score, at, x) for at, x in enumerate(layouts) if (score := self._score(x))]
            for _, _, layout in sorted(scored)[:4]:
                with contextlib.suppress(InputError):
                    if self._allowed(option := self._priced(kind, layout)):
                        options.append(option)
                        break
        better = [x for x in options if x.wavefronts < current.wavefronts or not allowed]
        better.sort(key=lambda x: (_total(x.accesses), x.bytes, not x.tma))
        distinct = {values(x.layout).tobytes(): x for x in reversed(better)}.values()
        return BankReport(current, [x for x in better if any(x is y for y in distinct)], allowed)

    def _allowed(self, option: Option) -> bool:
        return bool(option.tma or not self.needs_tma) and (option.mma or not self.needs_mma)

    def _priced(self, kind: str, layout: AnyLayout) -> Option:
        table = values(layout)
        boxes = None
        priced = [side.access(self.arch, table, self.bits, False) for side in self.sides]
        with contextlib.suppress(InputError):
            boxes = find_boxes(self.arch, offsets(layout), self.bits)
        size = cdiv((int(table.max()) + 1 + (boxes.padding if boxes else 0)) * self.bits, 8)
        mma = readable_by_mma(self.arch, layout, self.bits)
        return Option(kind, layout, size, priced, boxes, mma)

    def _sampled(self, layout: AnyLayout) -> list[Access]:
        table = values(layout)
        return [side.access(self.arch, table, self.bits, True) for side in self.sides]

    def _score(self, layout: AnyLayout) -> tuple[int, int, int] | None:
        try:
            accesses = self._sampled(layout)
        except InputError:
            return None
        return *_total(accesses), layout.cosize

    def _candidates(self) -> Iterator[tuple[str, Iterator[AnyLayout]]]:
        order = _order(self.memory)
        dense = _dense(self.memory.extents, order)
        bank_row = self.arch.smem.banks * WORD_BYTES * 8
        yield "swizzle", self._swizzles(dense, bank_row // self.bits)
        if self.arch.has("tma"):
            yield "hardware", _hardware_layouts(self.memory.extents, self.bits, order[0])
        pads = range(0, bank_row // self.bits, cdiv(16, self.bits) if self.bits < 16 else 1)
        yield "padding", (_dense(self.memory.extents, order, pad) for pad in pads)
        yield "XOR", self._xors(dense, bank_row // self.bits)

    def _swizzles(self, dense: Layout, bank_row: int) -> Iterator[AnyLayout]:
        yield dense
        width = (dense.size - 1).bit_length()
        for base in range(
            log2(max(ROW_BITS // self.bits, 1)), log2(max(32 // self.bits, 1)) - 1, -1
        ):
            for bits in range(1, log2(bank_row) - base + 1):
                for shift in range(bits, width - base - bits + 1):
                    yield SwizzledLayout(Swizzle(bits, base, shift), dense)

    def _xors(self, dense: Layout, bank_row: int) -> Iterator[AnyLayout]:
        """XOR any bank bits with each row bit, so that no phase's lanes differ by rows alone."""
        if not is_power_of_two(dense.size) or dense.size <= bank_row:
            return
        try:
            accesses = self._sampled(dense)
        except InputError:
            return
        spans = []
        vector = max(32 // self.bits, 1)
        for access in accesses:
            width = max(INSTRUCTIONS[access.instruction].alignment, WORD_BYTES) * 8 // self.bits
            first, *others = (x * 8 // self.bits for x in access.cost.phases[0].values())
            spans.append(
                Span([*(1 << bit for bit in range(log2(width))), *(first ^ x for x in others)])
            )
            vector = max(vector, width)
        masks = [0] * log2(bank_row)
        for bit in range(log2(bank_row), log2(dense.size)):
            choices = range(0, bank_row, vector)
            masks.append(min(choices, key=lambda mask: sum(1 << bit | mask in s for s in spans)))
            for span in spans:
                span.add(1 << bit | masks[-1])
        swizzle = LinearLayout({"offset": [[1 << bit | mask] for bit, mask in enumerate(masks)]})
        yield as_memory(swizzle.compose(to_linear(dense)))


def _hardware_layouts(shape: Sequence[int], bits: int, along: int) -> Iterator[AnyLayout]:
    for span in (*reversed(formats.SPANS), 0) if is_power_of_two(bits) else ():
        if shape[along] * bits % (8 * max(span, formats.CHUNK_BYTES)) == 0:
            yield formats.strips(shape, bits, span, along)


def _order(memory: AnyLayout) -> list[int]:
    """The dimensions from the contiguous one outwards."""
    table = offsets(memory)
    steps = [
        abs(int(table.take(1, d).flat[0] - table.flat[0])) if n > 1 else math.inf
        for d, n in enumerate(table.shape)
    ]
    return sorted(range(table.ndim), key=steps.__getitem__)


def _dense(shape: Sequence[int], order: Sequence[int], padding: int = 0) -> Layout:
    steps = places([shape[dim] + padding * (dim == order[0]) for dim in order])
    return Layout(tuple(shape), tuple(steps[order.index(dim)] for dim in range(len(shape))))


def _total(accesses: Sequence[Access]) -> tuple[int, int]:
    return sum(x.cost.wavefronts for x in accesses), sum(x.count for x in accesses)


def coalesced_writer(memory: AnyLayout, bits: int, lanes: int, instruction: str | None) -> Side:
    """A writer whose lanes take the rows in turn, in vectors as wide as a layout allows."""
    order = _order(memory)
    side = None
    elements = np.argsort(values(_dense(memory.extents, order)))
    widths = (
        [8 * shared_instruction(instruction).lane_bytes] if instruction else [8, 16, 32, 64, 128]
    )
    for vector in dict.fromkeys(
        math.gcd(max(x // bits, 1), memory.extents[order[0]]) for x in widths
    ):
        pieces = elements.reshape(-1, vector)
        pieces = np.pad(pieces, ((0, -len(pieces) % lanes), (0, 0)), "edge")  # spare lanes repeat
        side = Side(pieces.reshape(-1, lanes, vector), True, instruction, side)
    assert side
    return side
