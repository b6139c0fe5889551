"""The element types and swizzles of TMA, named and ordered as in the driver's enumerations."""

from collections.abc import Sequence

from gpusim.layout import Layout, Swizzle, SwizzledLayout
from gpusim.layout.strided import places
from gpusim.layout.swizzle import on_elements
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import dtype_name, element_bits
from gpusim.support.integers import cdiv

MAX_RANK = 5
MAX_BOX = 256
GATHERED_ROWS = 4
CHUNK_BYTES = 16
SMEM_ALIGNMENT = 128

BITS = {
    "uint8": 8,
    "uint16": 16,
    "uint32": 32,
    "int32": 32,
    "uint64": 64,
    "int64": 64,
    "float16": 16,
    "float32": 32,
    "float64": 64,
    "bfloat16": 16,
    "float32_ftz": 32,
    "tfloat32": 32,
    "tfloat32_ftz": 32,
    "16u4_align8b": 4,
    "16u4_align16b": 4,
    "16u6_align16b": 6,
}
PADDED = ("16u4_align16b", "16u6_align16b")
"""The types of which sixteen values are padded to 16 B in shared memory."""

SWIZZLES = {
    "none": Swizzle(0, 4, 3),
    "32B": Swizzle(1, 4, 3),
    "64B": Swizzle(2, 4, 3),
    "128B": Swizzle(3, 4, 3),
    "128B_atom_32B": Swizzle(2, 5, 2),
    "128B_atom_32B_flip_8B": Swizzle(2, 5, 2),
    "128B_atom_64B": Swizzle(1, 6, 1),
}
"""Each mode's swizzle of the absolute byte address. The flip is undocumented, and left out."""
PERIOD = 1024
"""Every swizzle repeats within this many bytes."""
SPANS = (32, 64, 128)
INTERLEAVES = ("none", "16B", "32B")
PROMOTIONS = {"none": 0, "64B": 64, "128B": 128, "256B": 256}
FILLS = ("zero", "nan")

_DRIVER_NAMES = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp32": "float32",
    "fp64": "float64",
    "tf32": "tfloat32",
    "fp6": "16u6_align16b",
}


def driver_dtype(dtype: str) -> str:
    """Return the driver's name for the type under which TMA copies these elements."""
    if dtype in BITS:
        return dtype
    name = dtype_name(dtype)
    bits = element_bits(dtype)
    if bits > 64:
        raise InputError(f"TMA has no type of {bits} bits; describe the tensor as uint64")
    return _DRIVER_NAMES.get(name, "16u4_align8b" if bits == 4 else f"uint{bits}")


def span_of(swizzle: str) -> int:
    """Return the bytes of a row that a swizzle permutes, or 0 for none."""
    return 0 if swizzle == "none" else int(swizzle.partition("B")[0])


def swizzle_name(span: int) -> str:
    return f"{span}B" if span else "none"


def widest_swizzle(row_bytes: int) -> int:
    """Return the widest swizzle span that divides a row, or 0 if none does."""
    return max((span for span in SPANS if row_bytes % span == 0), default=0)


def strips(shape: Sequence[int], bits: int, span: int, along: int = -1) -> Layout | SwizzledLayout:
    """Return a tile's layout as TMA writes it and MMAs read it.

    The dimension `along` is cut into strips that are `span` bytes wide, or 16 B if `span` is 0.
    """
    along = along % len(shape)
    width = max(span, CHUNK_BYTES) * 8 // bits
    others = [dim for dim in reversed(range(len(shape))) if dim != along]
    *steps, whole = places([width, *(shape[dim] for dim in others), 1])[1:]
    modes = {dim: Layout(shape[dim], step) for dim, step in zip(others, steps, strict=True)}
    modes[along] = Layout((min(width, shape[along]), cdiv(shape[along], width)), (1, whole))
    plain = Layout.of_modes([modes[dim].coalesce() for dim in range(len(shape))])
    if not span:
        return plain
    return SwizzledLayout(on_elements(SWIZZLES[swizzle_name(span)], bits), plain)
