"""Matrix descriptors: how wgmma and tcgen05.mma find an operand in shared memory.

One descriptor covers 32 bytes of K for every row. Rows come in groups of eight, `stride_bytes`
apart; `leading_bytes` is the step in the other direction, where the swizzle span does not cover it.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.layout import AnyLayout, LayoutLike, as_layout
from gpusim.layout.tiles import as_tile, offsets
from gpusim.rules.tensor_cores import DTYPES, K_BYTES
from gpusim.rules.tma.descriptor import integers
from gpusim.rules.tma.formats import CHUNK_BYTES, SWIZZLES, span_of
from gpusim.support.diagnostics import Finding, InputError, errors, unknown
from gpusim.support.dtypes import dtype_name, element_bits

Kind = Literal["wgmma", "tcgen05"]
Major = Literal["K", "MN"]

GROUP = 8
"""The rows of a core matrix."""
_FIELD_BYTES = 1 << 18
_CODES: dict[str, dict[str, int]] = {
    "wgmma": {"none": 0, "128B": 2, "64B": 4, "32B": 6},
    "tcgen05": {"none": 0, "128B_atom_32B": 1, "128B": 2, "64B": 4, "32B": 6},
}
"""The code of each swizzle, which the encoded word holds from bit 61."""
_TCGEN05_MARK = 1 << 46


@dataclass(frozen=True)
class MatrixDescriptor:
    """The 64-bit descriptor by which wgmma or tcgen05.mma finds an operand in shared memory.

    One descriptor covers 32 bytes of K for every row of the operand.

    Raises:
        InputError: An offset is no whole number, or the swizzle, kind or major is unknown.
    """

    start: int
    """The operand's byte address in shared memory."""
    leading_bytes: int
    """The leading dimension's byte offset, as the PTX ISA defines it."""
    stride_bytes: int
    """The stride dimension's byte offset, as the PTX ISA defines it."""
    swizzle: str = "none"
    """One of "none", "32B", "64B" and "128B", or for tcgen05 "128B_atom_32B"."""
    base_offset: int = 0
    """Bits 7 to 9 of the tile's address, where that is not aligned to the swizzle's period."""
    kind: Kind = "wgmma"
    """The instruction that reads it, which decides the encoding."""
    major: Major = "K"
    """The contiguous direction. It is in the instruction, not in the encoded word."""

    def __post_init__(self) -> None:
        integers("a descriptor's offsets", [*self._offsets.values(), self.base_offset])
        for name, known in (("kind", _CODES), ("major", ("K", "MN")), ("swizzle", SWIZZLES)):
            if getattr(self, name) not in list(known):
                raise unknown(name, getattr(self, name), known)

    @classmethod
    def decode(cls, word: int, kind: Kind = "wgmma", major: Major = "K") -> Self:
        """Take an encoded descriptor apart.

        Args:
            word: The 64 bits, as a debugger or the PTX shows them.
            kind: The instruction that the word is for.
            major: The contiguous direction, which the word does not hold.

        Raises:
            InputError: The word has an unknown swizzle code, or a stray bit.
        """
        if kind not in list(_CODES):
            raise unknown("kind", kind, _CODES)
        names = {code: name for name, code in _CODES[kind].items()}
        if word >> 61 not in names:
            raise InputError(f"{word:#x} is no {kind} descriptor: it has no such swizzle code")
        start, leading, stride = ((word >> at & 0x3FFF) << 4 for at in (0, 16, 32))
        it = cls(start, leading, stride, names[word >> 61], word >> 49 & 7, kind, major)
        if wrong := it.encode() ^ word:
            bit = wrong.bit_length() - 1
            raise InputError(f"{word:#x} is no {kind} descriptor that gpusim knows: see bit {bit}")
        return it

    def encode(self) -> int:
        """Return the descriptor as a 64-bit word.

        Raises:
            InputError: A field is misaligned or out of range.
        """
        if finding := next(self._field_findings(), None):
            raise InputError(f"cannot encode the descriptor: {finding.message}")
        fields = sum(
            x >> 4 << at for x, at in zip(self._offsets.values(), (0, 16, 32), strict=True)
        )
        mark = _TCGEN05_MARK if self.kind == "tcgen05" else 0
        return fields | mark | self.base_offset << 49 | _CODES[self.kind][self.swizzle] << 61

    def check(self, arch: ArchLike, dtype: str) -> list[Finding]:
        """Return the reasons, if any, why `arch` cannot read a `dtype` operand through it."""
        return self._findings(as_arch(arch), element_bits(dtype))

    def addresses(self, rows: int, dtype: str) -> NDArray[np.int64]:
        """Return the byte address that the MMA reads each element from, by row and by k.

        Args:
            rows: The operand's M or N.
            dtype: The type of its elements.

        Raises:
            InputError: The swizzle is "128B_atom_32B", whose addresses are not supported.
        """
        return self._addresses(rows, element_bits(dtype))

    @property
    def _offsets(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("start", "leading_bytes", "stride_bytes")}

    def _field_findings(self) -> Iterator[Finding]:
        for name, value in self._offsets.items():
            if value % CHUNK_BYTES or not 0 <= value < _FIELD_BYTES:
                message = f"{name} = {value} is no multiple of {CHUNK_BYTES} below 2^18"
                yield Finding("error", "mma.descriptor", message, "align it")
        if not 0 <= self.base_offset < GROUP:
            message = f"base_offset = {self.base_offset} is outside 0..7"
            yield Finding("error", "mma.descriptor", message, "use (tile's address >> 7) & 7")
        if self.swizzle not in _CODES[self.kind]:
            message = f"{self.kind} has no swizzle {self.swizzle}"
            yield Finding("error", "mma.swizzle", message, f"use {', '.join(_CODES[self.kind])}")

    def _findings(self, arch: Arch, bits: int) -> list[Finding]:
        problems = []
        if not arch.has(self.kind):
            other = matrix_kind(arch)
            fix = f"use {other}" if other else "load the operands into registers"
            problems.append(("feature", f"{arch.name} has no {self.kind}", fix))
        packed_fp4 = bits == 4 and self.kind == "tcgen05" and self.major == "K"
        needs_atom = self.major == "MN" and bits == 32
        if bits not in (8, 16, 32) and not packed_fp4:
            message = f"{self.kind} reads no {self.major}-major operand of {bits} bits"
            problems.append(("dtype", message, "widen the elements, or pad them to bytes"))
        elif self.major == "MN" and self.kind == "wgmma" and bits != 16:
            problems.append(("major", "wgmma transposes only 16-bit types", "make K contiguous"))
        elif self.kind == "tcgen05" and needs_atom != ("atom" in self.swizzle):
            message = "the 32 B atom swizzle is for MN-major tf32, which needs it"
            problems.append(("swizzle", message, "make K contiguous, with the 128B swizzle"))
        found = [Finding("error", f"mma.{rule}", cause, fix) for rule, cause, fix in problems]
        return [*self._field_findings(), *found]

    def _addresses(self, rows: int, bits: int) -> NDArray[np.int64]:
        if "atom" in self.swizzle:
            raise InputError("the addresses of operands with an atom swizzle are unsupported")
        row = np.arange(rows)[:, None]
        k = np.arange(K_BYTES * 8 // bits)
        span = span_of(self.swizzle)
        leading = self.leading_bytes
        stride = self.stride_bytes
        width = span or CHUNK_BYTES
        if self.major == "K":
            along = k * bits // 8
            plain = row // GROUP * stride + row % GROUP * width
            plain = plain + along % width + along // width * leading
        else:
            along = row * bits // 8
            if not span:
                leading, stride = stride, leading
            plain = along % width + along // width * leading
            plain = plain + k % GROUP * width + k // GROUP * stride
        return _swizzled(self.start + plain, self.swizzle, self.base_offset)


def matrix_kind(arch: Arch) -> Kind | None:
    """Return the GPU's instruction that reads operands from shared memory, if it has one."""
    if arch.has("tcgen05"):
        return "tcgen05"
    return "wgmma" if arch.has("wgmma") else None


def matrix_descriptors(
    arch: ArchLike, shared: LayoutLike, dtype: str, *, k_dim: int = 1, address: int = 0
) -> list[MatrixDescriptor]:
    """Find the descriptors through which an MMA reads a tile in shared memory.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        shared: The layout of the 2-D tile, as a layout or as text.
        dtype: The type of its elements.
        k_dim: The tile's dimension that is K: 0 or 1.
        address: The tile's byte address in shared memory.

    Returns:
        One descriptor for each step of 32 bytes along K.

    Raises:
        InputError: No descriptor expresses the layout. The message shows where the closest one
            goes wrong.
    """
    if dtype_name(dtype) not in (*DTYPES, "fp32", "uint16", "uint32", "fp4", "uint4", "fp6"):
        raise InputError(f"the tensor cores read no {dtype} from shared memory")
    memory = as_tile(as_layout(shared, None, dtype))
    return _descriptors(as_arch(arch), memory, element_bits(dtype), k_dim, address)


def readable_by_mma(arch: Arch, memory: AnyLayout, bits: int) -> bool:
    """Return whether descriptors can express the layout, with either dimension as K."""
    for k_dim in (1, 0):
        with contextlib.suppress(InputError):
            return bool(_descriptors(arch, memory, bits, k_dim, 0))
    return False


def _descriptors(
    arch: Arch, memory: AnyLayout, bits: int, k_dim: int, address: int
) -> list[MatrixDescriptor]:
    """Fit descriptors with each swizzle in turn, until they give exactly the tile's addresses."""
    if (kind := matrix_kind(arch)) is None:
        raise InputError(f"{arch.name}'s matrix instructions take their operands from registers")
    if bits == 6:
        raise InputError(
            "6-bit operands are padded to bytes in shared memory; describe them as fp8"
        )
    if address + memory.cosize * bits // 8 > arch.smem.size_bytes:
        raise InputError(f"the operand ends beyond the {arch.smem.size_bytes:,} B of shared memory")
    if len(memory.extents) != 2 or k_dim not in (0, 1):
        raise InputError(f"an operand has two modes, one of them K, unlike {memory}")
    table = address + (offsets(memory) if k_dim else offsets(memory).T) * bits // 8
    rows = len(table)
    step = K_BYTES * 8 // bits
    if rows % GROUP or table.shape[1] % step:
        raise InputError(f"rows come in eights and K in steps of {step}, unlike {table.shape}")
    major: Major = "MN" if abs(table[1, 0] - table[0, 0]) < abs(table[0, 1] - table[0, 0]) else "K"
    parts = np.split(table, table.shape[1] // step, axis=1)
    closest = (-1, "")
    for swizzle in ("128B", "64B", "32B", "none"):
        base = address >> 7 & 7 if address % (GROUP * span_of(swizzle) or 1) else 0
        found = [_fitted(part, bits, swizzle, base, kind, major) for part in parts]
        read = np.hstack([it._addresses(rows, bits) for it in found])
        wrong = np.argwhere(read != table)
        if not len(wrong):
            if illegal := errors(x for it in found for x in it._findings(arch, bits)):
                raise InputError(f"{illegal[0].message}; {illegal[0].fix}")
            return found
        row, k = wrong[0]
        miss = f"row {row}, k = {k} from byte {read[row, k]}, where the layout has {table[row, k]}"
        closest = max(closest, (table.size - len(wrong), f"swizzle {swizzle}, would read {miss}"))
    raise InputError(f"no {kind} descriptor gives this layout: the closest, with {closest[1]}")


def _fitted(
    table: NDArray[np.int64], bits: int, swizzle: str, base: int, kind: Kind, major: Major
) -> MatrixDescriptor:
    """Return the only descriptor with this swizzle that could give the addresses in `table`."""
    plain = _swizzled(table, swizzle, base)
    span = span_of(swizzle)
    width = (span or CHUNK_BYTES) * 8 // bits

    def step(row: int, k: int) -> int:
        inside = row < plain.shape[0] and k < plain.shape[1]
        return int(plain[row, k] - plain[0, 0]) if inside else CHUNK_BYTES

    if major == "K":
        leading = step(0, width)
        stride = step(GROUP, 0)
    elif span:
        leading = step(width, 0)
        stride = step(0, GROUP)
    else:
        leading = step(0, GROUP)
        stride = step(width, 0)
    return MatrixDescriptor(int(plain[0, 0]), leading, stride, swizzle, base, kind, major)


def _swizzled(address: Any, swizzle: str, base_offset: int) -> NDArray[np.int64]:
    """Apply a swizzle whose pattern starts `base_offset` lines in. It is its own inverse."""
    return np.asarray(SWIZZLES[swizzle](address - (base_offset << 7)) + (base_offset << 7))
