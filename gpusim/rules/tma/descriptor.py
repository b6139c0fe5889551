"""What tiled and im2col descriptors share: a tensor, a row format, and how rows land."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple, Self

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.rules.features import missing
from gpusim.rules.tma import copies, formats
from gpusim.rules.tma.formats import BITS, CHUNK_BYTES, MAX_BOX, PADDED, SMEM_ALIGNMENT
from gpusim.support.diagnostics import Finding, InputError, errors, unknown
from gpusim.support.display import Pictured
from gpusim.support.integers import cdiv, round_up

MAX_STEP = 8
PADDED_ROW = 128
_CHOICES = {
    "interleave": formats.INTERLEAVES,
    "swizzle": formats.SWIZZLES,
    "l2_promotion": formats.PROMOTIONS,
    "oob_fill": formats.FILLS,
}
_PADDED_SWIZZLES = ("none", "128B", "128B_atom_32B")


class BoxRow(NamedTuple):
    """One innermost run of a box: `inside` elements in bounds, after `skipped` filled ones."""

    offset: int
    skipped: int
    inside: int


@dataclass(frozen=True)
class Placement(Pictured):
    """Where each 16 B chunk of one copy lies in shared memory. A notebook draws it."""

    tx_bytes: int
    """The bytes that a load adds to its mbarrier, fill included."""
    chunks: list[list[int | None]]
    """Each chunk's shared address, byte offset in the tensor or None, and count of elements."""
    map: "Descriptor" = field(compare=False, repr=False)
    rows: list[tuple[int, ...]] = field(compare=False, repr=False)
    """The coordinates at which the rows start."""
    smem_offset: int = field(compare=False, repr=False)

    def piece_at(self, address: int) -> tuple[int, int]:
        """Return the box's row, and the 16 B piece of that row, that lie at a shared address."""
        plain = formats.SWIZZLES[self.map.swizzle](address) - self.smem_offset
        return plain // self.map.pitch, plain % self.map.pitch // CHUNK_BYTES


class Descriptor(Pictured):
    """The base of the TMA descriptors, which hold the driver's arguments, legal or not."""

    dtype: str
    """The type of the elements, by gpusim's name or the driver's."""
    dims: tuple[int, ...]
    """The tensor's sizes in elements, innermost first."""
    strides: tuple[int, ...]
    """The tensor's strides in bytes, leaving out the innermost."""
    address: int
    """The tensor's address."""
    element_strides: tuple[int, ...]
    """The step between the copied elements along each dimension, by default 1."""
    interleave: str
    """One of "none", "16B" and "32B"."""
    swizzle: str
    """One of "none", "32B", "64B" and "128B", or a 128B mode with atoms."""
    l2_promotion: str
    """The size of L2's fetches: "none", "64B", "128B" or "256B"."""
    oob_fill: str
    """What a load gives for elements out of bounds: "zero" or "nan"."""

    @property
    def row_elements(self) -> int:
        """The number of elements in one row of a copy."""
        raise NotImplementedError

    @property
    def row_count(self) -> int:
        """The number of rows in one copy."""
        raise NotImplementedError

    @property
    def element_bytes(self) -> int:
        """The size of an element, rounded up to whole bytes."""
        return cdiv(BITS[self.dtype], 8)

    @property
    def swizzle_span(self) -> int:
        """The bytes of a row that the swizzle permutes, or 0 for none."""
        return formats.span_of(self.swizzle)

    @property
    def promotion_bytes(self) -> int:
        """`l2_promotion` in bytes, or 0 for none."""
        return formats.PROMOTIONS[self.l2_promotion]

    @property
    def row_bytes(self) -> int:
        """The bytes that one row of a copy takes in the tensor."""
        return self.row_elements * BITS[self.dtype] // 8

    @property
    def pitch(self) -> int:
        """The bytes from row to row in shared memory, which are at least the swizzle's span."""
        return max(self._row_bits // 8, self.swizzle_span)

    @property
    def tx_bytes(self) -> int:
        """The bytes that a load adds to its mbarrier, fill included."""
        return self.row_bytes * self.row_count

    @property
    def smem_bytes(self) -> int:
        """The bytes that one copy takes in shared memory."""
        return self.pitch * self.row_count

    def repaired(self, arch: ArchLike) -> Self | None:
        """Return the nearest descriptor that is legal on a GPU, or None if none was found."""
        arch = as_arch(arch)
        it = self._changed(**self._format_repairs(arch))
        it = it._changed(**it._tensor_repairs())
        fixed = it._box_repaired(arch)
        return None if errors(Descriptor._findings(fixed, arch)) else fixed  # a null pointer apart

    def require_modelled(self) -> None:
        """Raise InputError for interleave and the 8 B flip, whose data movement is not known."""
        if self.interleave != "none" or "flip" in self.swizzle:
            raise InputError("copies with interleave or the 8 B flip are unsupported")

    def _findings(self, arch: Arch) -> Iterator[Finding]:
        if not arch.has("tma"):
            yield missing(arch, "tma")
        if BITS[self.dtype] < 8 and not arch.has("tma_packed"):
            yield error("dtype", f"{arch.name} cannot copy {self.dtype}", "copy it as uint8")
        if "atom" in self.swizzle and not arch.has("tma_packed"):
            yield error("swizzle", f"{arch.name} lacks the swizzle {self.swizzle}", "use 128B")
        if self.oob_fill == "nan" and "float" not in self.dtype:
            yield error("fill", f"{self.dtype} has no NaN to fill with", "fill with zero")
        yield from self._shape_findings()
        if (size := self._sized_by_driver()) > arch.smem.size_bytes:
            message = f"the box holds {size:,} B, above the {arch.smem.size_bytes:,} B of an SM"
            yield error("box-bytes", message, "split the box into several copies")
        elif size and self.smem_bytes > arch.max_cta_smem:
            message = f"the driver accepts the box, but its {self.smem_bytes:,} B fit no CTA"
            yield Finding("warning", "tma.box-bytes", message, "split it into several copies")
        if self.interleave == "32B" and self.swizzle != "32B":
            message = "the driver accepts 32B interleave with this swizzle, but its header does not"
            yield Finding("warning", "tma.interleave", message, "use the 32B swizzle")

    def _shape_findings(self) -> Iterator[Finding]:
        if not self._least_rank <= len(self.dims) <= formats.MAX_RANK:
            message = f"rank {len(self.dims)} is outside {self._least_rank}..{formats.MAX_RANK}"
            yield error("rank", message, "merge dimensions, or add some of size 1")
        yield from pointer_findings(self.address, self._grain)
        yield from outside("size", self.dims, 1, 1 << 32)
        yield from outside("element-stride", self.element_strides, 1, MAX_STEP)
        for dim, stride in enumerate(self.strides, 1):
            message = f"the stride of dimension {dim} (0 is innermost), {stride} B, is"
            if not 0 <= stride < 1 << 40:
                yield error("stride", f"{message} outside 0..2^40", "split the tensor")
            elif stride % self._grain:
                padded = round_up(stride, self._grain)
                whole = padded * 8 % BITS[self.dtype] == 0
                size = f"{padded * 8 // BITS[self.dtype]} elements" if whole else f"{padded} B"
                fix = f"pad the pitch to {size}; the extent may stay"
                yield error("stride", f"{message} no multiple of {self._grain}", fix)
        if self.dims:
            yield from self._row_findings()

    def _row_findings(self) -> Iterator[Finding]:
        size = f"{self._row_bits / 8:g} B"
        widest = self.swizzle_span * 8 // self._shared_bits
        fix = f"make rows of {self._repaired_row()} elements"
        if self._row_bits % (8 * CHUNK_BYTES):
            yield error("inner-box", f"the box's rows of {size} are no multiple of 16", fix)
        if self.interleave == "none" and 0 < widest < self.row_elements:
            message = f"the box's rows of {size} exceed the {self.swizzle} swizzle"
            yield error("swizzle-span", message, f"copy {widest} columns at a time")
        if self.dims[0] % self._size_grain:
            message = f"{self.dtype} needs size 0 to be a multiple of {self._size_grain}"
            yield error("packed", message, f"pad it to {round_up(self.dims[0], self._size_grain)}")
        if self.dtype in PADDED:
            if self.row_elements != PADDED_ROW:
                yield error("packed", f"{self.dtype} has rows of {self.row_elements} values", fix)
            if self.swizzle not in self._padded_swizzles:
                yield error("packed", f"{self.dtype} lacks the swizzle {self.swizzle}", "use 128B")
            if self.dtype == "16u6_align16b" and self.interleave != "none":
                yield error("packed", f"{self.dtype} cannot be interleaved", "use no interleave")

    def _copy_findings(self, start: Sequence[int], store: bool) -> Iterator[Finding]:
        """Yield the broken rules on a copy's coordinates and direction."""
        grain = self.start_grain if self.interleave == "none" else 1
        yield from copies.start_findings(start, grain, BITS[self.dtype], store)
        if store and self.dtype == "16u4_align16b":
            yield error("packed", f"{self.dtype} can only be loaded", "store as 16u4_align8b")
        if not store and self.dtype in PADDED and self.swizzle == "128B_atom_64B":
            yield error("packed", f"{self.dtype} with this swizzle can only be stored", "use 128B")
        beyond = -self.dims[0] % self._chunk_elements
        if store and beyond and start[0] < self.dims[0] < start[0] + self.row_elements:
            elements = "elements" if beyond > 1 else "element"
            message = (
                f"a store writes whole 16 B pieces, so it overwrites the {beyond} {elements} "
                f"after the end of each row of {self.dims[0]}"
            )
            fix = f"keep nothing there, or make the rows {self.dims[0] + beyond} long"
            yield Finding("warning", "tma.store-edge", message, fix)

    @property
    def start_grain(self) -> int:
        """The number that the innermost coordinate of a copy must be a multiple of."""
        return PADDED_ROW if self.dtype in PADDED else self._chunk_elements

    def _row_at(self, at: Sequence[int]) -> BoxRow:
        first = max(at[0], 0)
        last = min(at[0] + self.row_elements, self.dims[0])
        inside = all(0 <= i < size for i, size in zip(at[1:], self.dims[1:], strict=True))
        offset = first * BITS[self.dtype] // 8 + sum(map(int.__mul__, at[1:], self.strides))
        return BoxRow(offset, first - at[0], max(last - first, 0) if inside else 0)

    def _placed(
        self, rows: Iterable[tuple[int, ...]], problems: Iterable[Finding], at: int, store: bool
    ) -> Placement:
        self.require_modelled()
        for problem in errors([*self._shape_findings(), *problems, *smem_findings(at)]):
            raise InputError(f"this copy cannot run: {problem.message}")
        if self.smem_bytes > 1 << 20:
            raise InputError(f"this copy cannot run: its box takes {self.smem_bytes:,} B")
        swizzle = formats.SWIZZLES[self.swizzle]
        each = self._chunk_elements
        starts = list(rows)
        chunks: list[list[int | None]] = []
        for number, row in enumerate(map(self._row_at, starts)):
            for chunk in range(self.row_elements // each):
                element = chunk * each - row.skipped
                count = max(0, min(each, row.inside - element)) if element >= 0 else 0
                source = row.offset + element * BITS[self.dtype] // 8 if count else None
                address = swizzle(at + number * self.pitch + chunk * CHUNK_BYTES)
                if count or not store:
                    chunks.append([address, source, each if store else count])
        return Placement(self.row_bytes * len(starts), sorted(chunks), self, starts, at)

    def _normalise(self, *lists: str) -> None:
        object.__setattr__(self, "dtype", formats.driver_dtype(str(self.dtype)))
        object.__setattr__(self, "address", integers("address", [self.address])[0])
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in list(choices):
                raise unknown(name, getattr(self, name), choices)
        for name in ("dims", "strides", "element_strides", *lists):
            object.__setattr__(self, name, integers(name, getattr(self, name)))
        rank = len(self.dims)
        object.__setattr__(self, "element_strides", self.element_strides or (1,) * rank)
        self._require_entries("element_strides", rank)
        self._require_entries("strides", max(rank - 1, 0), " (the innermost is left out)")

    def _require_entries(self, name: str, count: int, why: str = "") -> None:
        if (given := len(getattr(self, name))) != count:
            rank = len(self.dims)
            raise InputError(f"a map of rank {rank} needs {count} {name}{why}, not {given}")

    @property
    def _least_rank(self) -> int:
        return 1 if self.interleave == "none" else 3

    @property
    def _grain(self) -> int:
        return 32 if self.interleave == "32B" or self.dtype in PADDED else CHUNK_BYTES

    @property
    def _size_grain(self) -> int:
        return PADDED_ROW if self.dtype in PADDED else 2 if BITS[self.dtype] < 8 else 1

    @property
    def _shared_bits(self) -> int:
        return 8 if self.dtype in PADDED else BITS[self.dtype]

    @property
    def _row_bits(self) -> int:
        return self.row_elements * self._shared_bits

    @property
    def _chunk_elements(self) -> int:
        return 8 * CHUNK_BYTES // self._shared_bits

    @property
    def _padded_swizzles(self) -> tuple[str, ...]:
        if self.dtype == "16u6_align16b":
            return (*_PADDED_SWIZZLES, "128B_atom_64B")
        return _PADDED_SWIZZLES

    def _sized_by_driver(self) -> int:
        raise NotImplementedError

    def _box_repaired(self, arch: Arch) -> Self:
        raise NotImplementedError

    def _changed(self, **fields: Any) -> Self:
        return replace(self, **fields)  # type: ignore[type-var]

    def _format_repairs(self, arch: Arch) -> dict[str, Any]:
        fields: dict[str, Any] = {} if "float" in self.dtype else {"oob_fill": "zero"}
        if BITS[self.dtype] < 8 and self.dims and not arch.has("tma_packed"):
            size = cdiv(self.dims[0] * BITS[self.dtype], 8)
            fields |= {"dtype": "uint8", "dims": (size, *self.dims[1:])} | self._with_row(
                self.row_bytes
            )
        elif self.dtype in PADDED:
            fields |= {"interleave": "none"}
            fields |= {} if self.swizzle in self._padded_swizzles else {"swizzle": "128B"}
        if "atom" in self.swizzle and not arch.has("tma_packed"):
            fields["swizzle"] = "128B"
        return fields

    def _tensor_repairs(self) -> dict[str, Any]:
        if not self.dims:
            return {}
        dims = (round_up(self.dims[0], self._size_grain), *self.dims[1:])
        ends = [cdiv(size * BITS[self.dtype], 8) for size in (self.dims[0], dims[0])]
        return {
            "address": round_up(self.address, self._grain),
            "dims": dims,
            "strides": padded_strides(self.dims[1:], self.strides, self._grain, *ends),
            "element_strides": [min(max(step, 1), MAX_STEP) for step in self.element_strides],
        } | self._with_row(self._repaired_row())

    def _with_row(self, elements: int) -> dict[str, Any]:
        raise NotImplementedError

    def _repaired_row(self) -> int:
        if self.dtype in PADDED:
            return PADDED_ROW
        span = self.swizzle_span * 8 // self._shared_bits if self.interleave == "none" else 0
        return min(
            round_up(max(self.row_elements, 1), self._chunk_elements), span or MAX_BOX, MAX_BOX
        )


def padded_strides(
    sizes: Sequence[int], strides: Sequence[int], grain: int, old_end: int, new_end: int
) -> list[int]:
    """Round each stride up to `grain`, and further if it would overlap the dimension below."""
    padded = list(strides)
    for dim in sorted(range(len(strides)), key=strides.__getitem__):
        apart = strides[dim] >= old_end
        padded[dim] = round_up(max(strides[dim], new_end if apart else 0), grain)
        old_end = max(old_end, strides[dim] * sizes[dim])
        new_end = max(new_end, padded[dim] * sizes[dim])
    return padded


def pointer_findings(address: int, grain: int = CHUNK_BYTES) -> Iterator[Finding]:
    if address % grain:
        message = f"the address {address:#x} is no multiple of {grain}"
        yield error("address", message, f"align the tensor to {grain} B")


def smem_findings(address: int) -> Iterator[Finding]:
    if address < 0 or not copies.is_aligned(address, SMEM_ALIGNMENT):
        message = f"the shared offset {address} is no multiple of {SMEM_ALIGNMENT}"
        yield error("smem-alignment", message, f"use {round_up(max(address, 0), SMEM_ALIGNMENT)}")


def outside(name: str, values: Sequence[int], least: int, most: int) -> Iterator[Finding]:
    for dim, value in enumerate(values):
        if not least <= value <= most:
            message = f"{name} {value} of dimension {dim} (0 is innermost) is outside"
            yield error(name, f"{message} {least}..{most}", f"keep it within {least}..{most}")


def error(rule: str, message: str, fix: str) -> Finding:
    return Finding("error", f"tma.{rule}", message, fix)


def integers(name: str, values: Sequence[int], count: int | None = None) -> tuple[int, ...]:
    if not hasattr(values, "__iter__") or not all(isinstance(v, Integral) for v in values):
        raise InputError(f"{name} must be a list of whole numbers, not {values!r}")
    if count not in (None, len(values)):
        raise InputError(f"{name} needs {count} coordinates, not {len(values)}")
    return tuple(map(int, values))
