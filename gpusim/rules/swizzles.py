"""The bank conflicts of a shared tile's writer and reader, and the search for a better layout."""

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
from gpusim.rules.tile_access import ROW_BITS, Access, holds_vectors, linear_bits, tile_access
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
_FINALISTS = 4


@dataclass(frozen=True)
class Option:
    """A shared layout with its size and exact costs. TMA and MMAs are not among `accesses`."""

    kind: str
    """Where it came from: "current", "swizzle", "hardware", "padding" or "XOR"."""
    layout: AnyLayout
    bytes: int
    accesses: list[Access]
    tma: Boxes | None
    """How TMA writes it, if it can."""
    mma: bool
    """Whether a matrix descriptor can express it."""

    @property
    def writer(self) -> Access | None:
        """The threads' stores, unless TMA writes the tile."""
        return next((x for x in self.accesses if INSTRUCTIONS[x.instruction].stores), None)

    @property
    def reader(self) -> Access | None:
        """The threads' loads, if threads read the tile."""
        return next((x for x in self.accesses if not INSTRUCTIONS[x.instruction].stores), None)

    @property
    def wavefronts(self) -> int:
        """The wavefronts of the writer and the reader together."""
        return sum(access.cost.wavefronts for access in self.accesses)

    @property
    def conflicts(self) -> int:
        """How many of those wavefronts are due to bank conflicts."""
        return sum(access.cost.conflicts for access in self.accesses)


@dataclass(frozen=True)
class BankReport(Pictured):
    """The cost of a tile's `current` layout, and the layouts that would cost less."""

    current: Option
    better: list[Option]
    """The best of each kind that beats the current layout, best first."""
    expressible: bool
    """False if TMA or an MMA was to use the current layout, and cannot."""

    @property
    def best(self) -> Option:
        """The cheapest layout, which is the current one if none is better."""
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
    """Count the bank conflicts of a shared tile, and search for layouts that have fewer.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        shared: The tile's layout in shared memory, as a layout or as text.
        dtype: The type of its elements.
        reader: The register layout that it is read into, or "mma" if an MMA reads it in place.
        writer: The register layout that it is written from, or "tma". By default the lanes write
            its rows in turn, in vectors.
        read_with: The reader's instruction, such as "ldmatrix.x4". By default, the best.
        write_with: The writer's instruction.
        hardware: Suggest only layouts that both TMA and matrix descriptors can express.

    Returns:
        The cost of the `current` layout, and `better` layouts with theirs.

    Raises:
        InputError: Two elements share an address, the GPU has no TMA, or an instruction cannot
            move the tile.
    """
    arch = as_arch(arch)
    memory = as_tile(as_layout(shared, None, dtype))
    bits = linear_bits(dtype)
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
    needs_tma = hardware or writer == TMA
    needs_mma = hardware or reader == MMA
    return Search(arch, memory, bits, sides, needs_tma, needs_mma).run()


def check_operand(
    arch: Arch, shared: AnyLayout, dtype: str, k_dim: int = 1, address: int = 0
) -> tuple[list[MatrixDescriptor], list[Finding]]:
    """Return an MMA operand's descriptors; or none, and a finding that suggests a layout."""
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
    """A tile's writer or reader, with the elements that it holds by warp, lane and register."""

    elements: NDArray[np.int64]
    stores: bool
    instruction: str | None = None
    narrower: "Side | None" = None
    """The side that takes over where a layout breaks up each lane's vector."""

    def access(self, arch: Arch, table: NDArray[np.int64], bits: int, sampled: bool) -> Access:
        """Price this side on a layout's `table` of offsets; if `sampled`, from its first part."""
        warps = cdiv(_SAMPLED_ELEMENTS, self.elements[0].size) if sampled else None
        first = self.elements[:warps]
        sample = _SAMPLED_INSTRUCTIONS if sampled else None
        if self.narrower and not holds_vectors(table[first]):
            return self.narrower.access(arch, table, bits, sampled)
        found = tile_access(arch, table[first], bits, self.stores, self.instruction, sample)
        wavefronts = found.cost.wavefronts * len(self.elements) // len(first)
        count = found.count * len(self.elements) // len(first)
        return replace(found, count=count, cost=replace(found.cost, wavefronts=wavefronts))


@dataclass(frozen=True)
class Search:
    """A search for a better layout. It ranks candidates on a sample, and prices the winners."""

    arch: Arch
    memory: AnyLayout
    bits: int
    sides: Sequence[Side]
    needs_tma: bool = False
    needs_mma: bool = False

    def run(self) -> BankReport:
        current = self._priced("current", self.memory)
        allowed = self._allowed(current)
        options: list[Option] = []
        for kind, layouts in self._candidates():
            if kind != "hardware" and (self.needs_tma or self.needs_mma):
                continue
            if kind == "XOR" and any(not x.conflicts for x in options if x.kind != "padding"):
                continue  # a general XOR is the last resort
            if option := self._best_of(kind, layouts):
                options.append(option)
        better = [x for x in options if x.wavefronts < current.wavefronts or not allowed]
        better.sort(key=lambda x: (_total(x.accesses), x.bytes, not x.tma))
        distinct: dict[bytes, Option] = {}
        for option in better:
            distinct.setdefault(values(option.layout).tobytes(), option)
        return BankReport(current, list(distinct.values()), allowed)

    def _best_of(self, kind: str, layouts: Iterator[AnyLayout]) -> Option | None:
        """Return the layout with the best sampled score that proves usable when priced in full."""
        scored = [(score, at, x) for at, x in enumerate(layouts) if (score := self._score(x))]
        for _, _, layout in sorted(scored)[:_FINALISTS]:
            with contextlib.suppress(InputError):
                option = self._priced(kind, layout)
                if self._allowed(option):
                    return option
        return None

    def _allowed(self, option: Option) -> bool:
        """Return whether TMA and the MMA, where they are needed, can use the layout."""
        return bool(option.tma or not self.needs_tma) and (option.mma or not self.needs_mma)

    def _priced(self, kind: str, layout: AnyLayout) -> Option:
        table = values(layout)
        priced = [side.access(self.arch, table, self.bits, sampled=False) for side in self.sides]
        boxes = None
        with contextlib.suppress(InputError):
            boxes = find_boxes(self.arch, offsets(layout), self.bits)
        size = cdiv((int(table.max()) + 1 + (boxes.padding if boxes else 0)) * self.bits, 8)
        mma = readable_by_mma(self.arch, layout, self.bits)
        return Option(kind, layout, size, priced, boxes, mma)

    def _sampled(self, layout: AnyLayout) -> list[Access]:
        table = values(layout)
        return [side.access(self.arch, table, self.bits, sampled=True) for side in self.sides]

    def _score(self, layout: AnyLayout) -> tuple[int, int, int] | None:
        """Return a key that sorts better layouts first, or None for one that cannot be used."""
        try:
            accesses = self._sampled(layout)
        except InputError:
            return None
        return *_total(accesses), layout.cosize

    def _candidates(self) -> Iterator[tuple[str, Iterator[AnyLayout]]]:
        """Yield each kind of layout, with all the layouts of that kind to try."""
        order = _order(self.memory)
        dense = _dense(self.memory.extents, order)
        bank_row = self.arch.smem.banks * WORD_BYTES * 8 // self.bits  # in elements
        yield "swizzle", self._swizzles(dense, bank_row)
        if self.arch.has("tma"):
            yield "hardware", _hardware_layouts(self.memory.extents, self.bits, order[0])
        pads = range(0, bank_row, cdiv(16, self.bits))
        yield "padding", (_dense(self.memory.extents, order, pad) for pad in pads)
        yield "XOR", self._xors(dense, bank_row)

    def _swizzles(self, dense: Layout, bank_row: int) -> Iterator[AnyLayout]:
        yield dense
        width = (dense.size - 1).bit_length()
        # The elements that a swizzle keeps together, from a 16-byte vector down to a word.
        widest = log2(max(ROW_BITS // self.bits, 1))
        narrowest = log2(max(32 // self.bits, 1))
        for base in range(widest, narrowest - 1, -1):
            for bits in range(1, log2(bank_row) - base + 1):
                for shift in range(bits, width - base - bits + 1):
                    yield SwizzledLayout(Swizzle(bits, base, shift), dense)

    def _xors(self, dense: Layout, bank_row: int) -> Iterator[AnyLayout]:
        """Yield a layout that XORs bank bits with each row bit, to part every phase's lanes."""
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
    """Yield the layouts that TMA can write with `along` contiguous, widest swizzle first."""
    if not is_power_of_two(bits):
        return
    for span in (*reversed(formats.SPANS), 0):
        if shape[along] * bits % (8 * max(span, formats.CHUNK_BYTES)) == 0:
            yield formats.strips(shape, bits, span, along)


def _order(memory: AnyLayout) -> list[int]:
    """Return the dimensions from the contiguous one outwards."""
    table = offsets(memory)
    steps = [
        abs(int(table.take(1, d).flat[0] - table.flat[0])) if n > 1 else math.inf
        for d, n in enumerate(table.shape)
    ]
    return sorted(range(table.ndim), key=steps.__getitem__)


def _dense(shape: Sequence[int], order: Sequence[int], padding: int = 0) -> Layout:
    """Return the unswizzled layout in that order, with `padding` elements after each row."""
    steps = places([shape[order[0]] + padding, *(shape[dim] for dim in order[1:])])
    return Layout(tuple(shape), tuple(steps[order.index(dim)] for dim in range(len(shape))))


def _total(accesses: Sequence[Access]) -> tuple[int, int]:
    return sum(x.cost.wavefronts for x in accesses), sum(x.count for x in accesses)


def coalesced_writer(memory: AnyLayout, bits: int, lanes: int, instruction: str | None) -> Side:
    """Return a writer whose lanes take the rows in turn, in vectors as wide as a layout allows."""
    order = _order(memory)
    elements = np.argsort(values(_dense(memory.extents, order)))
    widths = (
        [8 * shared_instruction(instruction).lane_bytes] if instruction else [8, 16, 32, 64, 128]
    )
    vectors = [math.gcd(max(width // bits, 1), memory.extents[order[0]]) for width in widths]
    side = None
    for vector in dict.fromkeys(vectors):
        pieces = elements.reshape(-1, vector)
        pieces = np.pad(pieces, ((0, -len(pieces) % lanes), (0, 0)), "edge")  # spare lanes repeat
        side = Side(pieces.reshape(-1, lanes, vector), True, instruction, side)
    assert side
    return side
