"""TMA descriptors: what the driver accepts, and where a copy puts each byte."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.diagnostics import Finding, InputError, unknown
from gpusim.integers import cdiv, round_up
from gpusim.layout import Swizzle

MAX_RANK = 5
MAX_BOX = 256
CHUNK_BYTES = 16
SMEM_ALIGNMENT = 128

_FLOAT_BITS = {
    "float16": 16, "bfloat16": 16, "float32": 32, "float32_ftz": 32,
    "tfloat32": 32, "tfloat32_ftz": 32, "float64": 64,
}  # fmt: skip
_PACKED_BITS = {"16u4_align8b": 4, "16u4_align16b": 4, "16u6_align16b": 6}
_INTEGER_BITS = {"uint8": 8, "uint16": 16, "uint32": 32, "int32": 32, "uint64": 64, "int64": 64}
_BITS = _FLOAT_BITS | _PACKED_BITS | _INTEGER_BITS
_SPANS = {"none": 0, "32B": 32, "64B": 64, "128B": 128}
_ATOM_SPANS = {"128B_atom_32B": 128, "128B_atom_32B_flip_8B": 128, "128B_atom_64B": 128}
_PROMOTIONS = {"none": 0, "64B": 64, "128B": 128, "256B": 256}
_CHOICES = {
    "dtype": list(_BITS),
    "interleave": ["none", "16B", "32B"],
    "swizzle": [*_SPANS, *_ATOM_SPANS],
    "l2_promotion": list(_PROMOTIONS),
    "oob_fill": ["zero", "nan"],
}


def tma_swizzle(span: int, element_bytes: int = 1) -> Swizzle:
    """TMA's swizzle of that span, on element offsets from a 1024-byte boundary."""
    return Swizzle(max(span // CHUNK_BYTES, 1).bit_length() - 1, 5 - element_bytes.bit_length(), 3)


class BoxRow(NamedTuple):
    """One innermost run of a box: `inside` elements in bounds, after `skipped` filled ones."""

    offset: int
    skipped: int
    inside: int


@dataclass(frozen=True)
class Placement:
    tx_bytes: int
    chunks: list[list[int | None]]
    """By shared address: [shared address, source byte offset or None, elements in bounds]."""


@dataclass(frozen=True)
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled`, legal or not.

    Dimensions are innermost first. `strides` are in bytes and leave out the innermost.
    """

    dtype: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    address: int = 0
    element_strides: tuple[int, ...] = ()
    interleave: str = "none"
    swizzle: str = "none"
    l2_promotion: str = "none"
    oob_fill: str = "zero"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown(name, getattr(self, name), choices)
        for name in ("dims", "strides", "box", "element_strides"):
            object.__setattr__(self, name, _integers(name, getattr(self, name)))
        rank = len(self.dims)
        object.__setattr__(self, "element_strides", self.element_strides or (1,) * rank)
        lengths = (len(self.box), len(self.element_strides), len(self.strides))
        if lengths != (rank, rank, max(rank - 1, 0)):
            raise InputError(
                f"a tensor map of rank {rank} needs {rank} box sizes and element strides, and "
                f"{rank - 1} strides (the innermost is left out); got {lengths}"
            )

    @property
    def element_bytes(self) -> int:
        return cdiv(_BITS[self.dtype], 8)

    @property
    def swizzle_span(self) -> int:
        return (_SPANS | _ATOM_SPANS)[self.swizzle]

    @property
    def promotion_bytes(self) -> int:
        return _PROMOTIONS[self.l2_promotion]

    @property
    def row_bytes(self) -> int:
        return self.box[0] * _BITS[self.dtype] // 8

    @property
    def row_counts(self) -> list[int]:
        """The rows that a copy moves along each outer dimension."""
        return list(map(cdiv, self.box[1:], self.element_strides[1:]))

    @property
    def tx_bytes(self) -> int:
        """What a load adds to its barrier, fill included."""
        return self.row_bytes * math.prod(self.row_counts)

    @property
    def smem_bytes(self) -> int:
        """A row narrower than the swizzle span still takes the span."""
        return max(self.row_bytes, self.swizzle_span) * math.prod(self.row_counts)

    def check(
        self, arch: ArchLike, start: Sequence[int] | None = None, store: bool = False
    ) -> list[Finding]:
        """Every broken rule of the descriptor, and of a copy at `start` if one is given."""
        findings = list(self._descriptor_findings(as_arch(arch)))
        if start is not None and self.dims:
            findings += self._start_findings(self._coordinates(start), store)
        return findings

    def rows(self, start: Sequence[int]) -> Iterator[BoxRow]:
        """The box at `start`, in the order that it fills shared memory."""
        x, *outer = self._coordinates(start)
        first, last = max(x, 0), min(x + self.box[0], self.dims[0])
        steps = zip(outer, self.box[1:], self.element_strides[1:], strict=True)
        for backwards in itertools.product(*[range(a, a + n, s) for a, n, s in steps][::-1]):
            at = backwards[::-1]
            inside = all(0 <= i < size for i, size in zip(at, self.dims[1:], strict=True))
            offset = first * self.element_bytes + sum(map(int.__mul__, at, self.strides))
            yield BoxRow(offset, first - x, max(last - first, 0) if inside else 0)

    def placement(self, start: Sequence[int], smem_offset: int = 0) -> Placement:
        """Where a load of the box at `start` lands, `smem_offset` past a 1024-byte boundary."""
        self.require_modelled()
        problems = [*self._shape_findings(), *self._start_findings(self._coordinates(start), False)]
        if problems:
            raise InputError(f"this copy cannot run: {problems[0].message}")
        if smem_offset < 0 or smem_offset % SMEM_ALIGNMENT:
            raise InputError(f"smem_offset {smem_offset} is no multiple of {SMEM_ALIGNMENT}")
        swizzle, per_chunk = tma_swizzle(self.swizzle_span), CHUNK_BYTES // self.element_bytes
        pitch = max(self.row_bytes, self.swizzle_span)
        chunks: list[list[int | None]] = []
        for number, row in enumerate(self.rows(start)):
            for byte in range(0, self.row_bytes, CHUNK_BYTES):
                element = byte // self.element_bytes - row.skipped
                count = max(0, min(per_chunk, row.inside - element)) if element >= 0 else 0
                source = row.offset + element * self.element_bytes if count else None
                chunks.append([swizzle(smem_offset + number * pitch + byte), source, count])
        return Placement(self.tx_bytes, sorted(chunks))

    def require_modelled(self) -> None:
        """Refuse the modes whose data movement gpusim does not model."""
        if self.interleave != "none" or self.dtype in _PACKED_BITS or self.swizzle in _ATOM_SPANS:
            raise InputError(
                "copies with interleave, packed types or atom swizzles are unsupported"
            )

    def _coordinates(self, start: Sequence[int]) -> tuple[int, ...]:
        coordinates = _integers("start", start)
        if len(coordinates) != len(self.dims):
            raise InputError(f"start needs {len(self.dims)} coordinates, not {len(coordinates)}")
        return coordinates

    def _descriptor_findings(self, arch: Arch) -> Iterator[Finding]:
        if not arch.has("tma"):
            yield _error("feature", f"{arch.name} has no TMA", "use ordinary loads")
        if self.dtype in _PACKED_BITS:
            yield _error("dtype", f"{arch.name} cannot copy {self.dtype}", "copy it as uint8")
        if self.swizzle in _ATOM_SPANS:
            yield _error("swizzle", f"{arch.name} lacks the swizzle {self.swizzle}", "use 128B")
        if self.oob_fill == "nan" and self.dtype not in _FLOAT_BITS:
            yield _error("fill", f"{self.dtype} has no NaN to fill with", "fill with zero")
        yield from self._shape_findings()
        if self.dims and min(self.element_strides) > 0:
            moved = math.prod(map(int.__floordiv__, self.box, self.element_strides))
            if (size := moved * _BITS[self.dtype] // 8) > arch.smem.size_bytes:
                message = f"the box holds {size:,} B, above the {arch.smem.size_bytes:,} B of an SM"
                yield _error("box-bytes", message, "split the box into several copies")
        if self.interleave == "32B" and self.swizzle != "32B":
            message = "the driver accepts 32B interleave with this swizzle, but its header does not"
            yield Finding("warning", "tma.interleave", message, "use the 32B swizzle")

    def _shape_findings(self) -> Iterator[Finding]:
        least = 1 if self.interleave == "none" else 3
        if not least <= len(self.dims) <= MAX_RANK:
            message = f"rank {len(self.dims)} is outside {least}..{MAX_RANK}"
            yield _error("rank", message, "merge dimensions, or add some of size 1")
        grain = 32 if self.interleave == "32B" else CHUNK_BYTES
        if self.address % grain:
            message = f"the address {self.address:#x} is no multiple of {grain}"
            yield _error("address", message, f"align the tensor to {grain} B")
        for name, values, most in (
            ("size", self.dims, 1 << 32),
            ("box", self.box, MAX_BOX),
            ("element-stride", self.element_strides, 8),
        ):
            for dim, value in enumerate(values):
                if not 1 <= value <= most:
                    message = f"{name} {value} of dimension {dim} (0 is innermost) is outside"
                    yield _error(name, f"{message} 1..{most}", f"keep it within 1..{most}")
        for dim, stride in enumerate(self.strides, 1):
            message = f"the stride of dimension {dim} (0 is innermost), {stride} B, is"
            if not 0 <= stride < 1 << 40:
                yield _error("stride", f"{message} outside 0..2^40", "split the tensor")
            elif stride % grain:
                padded = round_up(stride, grain) // self.element_bytes
                fix = f"pad the pitch to {padded} elements; the extent may stay"
                yield _error("stride", f"{message} no multiple of {grain}", fix)
        if self.dims and self.row_bytes % CHUNK_BYTES:
            message = f"the box's rows of {self.row_bytes} B are no multiple of {CHUNK_BYTES}"
            wider = round_up(self.row_bytes, CHUNK_BYTES) // self.element_bytes
            yield _error("inner-box", message, f"make box[0] {wider}")
        if self.dims and self.interleave == "none" and 0 < self.swizzle_span < self.row_bytes:
            message = f"the box's rows of {self.row_bytes} B exceed the {self.swizzle} swizzle"
            fix = f"copy {self.swizzle_span // self.element_bytes} columns at a time"
            yield _error("swizzle-span", message, fix)

    def _start_findings(self, start: tuple[int, ...], store: bool) -> Iterator[Finding]:
        if not all(-(1 << 31) <= at < 1 << 31 for at in start):
            yield _error("start", f"{start} is beyond signed 32 bits", "add a dimension")
        if self.interleave == "none" and start[0] * self.element_bytes % CHUNK_BYTES:
            message = f"the box starts {start[0] * self.element_bytes} B into a row"
            yield _error("start", message, f"start at a multiple of {CHUNK_BYTES} B")
        if store and min(start) < 0:
            yield _error("start", f"a store cannot start at {start}", "start at 0 or above")


def _error(rule: str, message: str, fix: str) -> Finding:
    return Finding("error", f"tma.{rule}", message, fix)


def _integers(name: str, values: Sequence[int]) -> tuple[int, ...]:
    if not hasattr(values, "__iter__") or not all(isinstance(v, Integral) for v in values):
        raise InputError(f"{name} must be a list of whole numbers, not {values!r}")
    return tuple(map(int, values))
