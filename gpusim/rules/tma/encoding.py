"""The 128 bytes of a tiled tensor map: how the driver writes them, and how to read them back.

NVIDIA does not document the layout. It was measured on an H100, and the code that
`tensormap.replace` compiles to has the same fields on sm_100 and sm_120. As 32-bit words:

    0, 1   the address
    2      by bit: 0 im2col, 4-6 rank - 1, 7-10 type, 11-12 interleave, 13-14 swizzle span,
           15 NaN fill, 16 rounding to tf32, 17-18 L2 promotion, 19-20 swizzle atom
    3-6    the low 32 bits of each stride, in units of 16 B
    7      four more bits of each stride
    8-12   each size - 1
    13     three bits for each element stride - 1, and in the top byte the box's first size - 1
    14     a byte for each further size of the box - 1
    16     the box's bytes, with strided dimensions rounded down
    18     the bytes after which the swizzle repeats

The readers are plain integer functions, so that the engine can compile them. In each,
`words[at + i]` is the map's word `i`, as a signed or an unsigned number.
"""

import struct
from collections.abc import Iterable
from typing import Protocol

from gpusim.rules.tma.formats import BITS, CHUNK_BYTES, FILLS, INTERLEAVES, MAX_RANK, PROMOTIONS
from gpusim.rules.tma.tiled import TensorMap


class Words(Protocol):
    def __getitem__(self, index: int, /) -> int: ...


MAP_BYTES = 128
MAP_ALIGNMENT = 64
"""The GPU reads only so many bytes of a map, and cuBLAS puts its maps this close together."""
_WORD = 0xFFFFFFFF
_TYPES = (
    "uint8",
    "uint16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "float32",
    "float32_ftz",
    "float64",
    "bfloat16",
    "16u4_align8b",
    "16u4_align16b",
    "16u6_align16b",
)
"""The types in the hardware's order, which is not the driver's."""
_TYPE_BITS = tuple(BITS[name] for name in _TYPES)
_ROUNDED = {"tfloat32": "float32", "tfloat32_ftz": "float32_ftz"}
_SPANS = (0, 32, 64, 128)
_ATOMS = {"128B_atom_32B": 1, "128B_atom_32B_flip_8B": 2, "128B_atom_64B": 3}
_PROMOTION_BYTES = tuple(PROMOTIONS.values())


def encode(tensor_map: TensorMap, address: int) -> bytes:
    """Return what `cuTensorMapEncodeTiled` makes of a legal map whose tensor is at `address`.

    `address` takes the place of the map's own. Words 16 and 18 are not measured for the packed
    types and the swizzles with atoms, which an H100 lacks.
    """
    strides = [stride // CHUNK_BYTES for stride in tensor_map.strides]
    sizes = [size - 1 for size in tensor_map.dims]
    steps = [step - 1 for step in tensor_map.element_strides]
    box = [size - 1 for size in tensor_map.box]

    words = [0] * (MAP_BYTES // 4)
    words[0] = address & _WORD
    words[1] = address >> 32
    words[2] = _format_word(tensor_map)
    words[3 : 3 + len(strides)] = [stride & _WORD for stride in strides]
    words[7] = _packed((stride >> 32 for stride in strides), 4)
    words[8 : 8 + len(sizes)] = sizes
    words[13] = _packed(steps, 3) | box[0] << 24
    words[14] = _packed(box[1:], 8)
    words[16] = tensor_map._sized_by_driver()
    words[18] = 8 * tensor_map.swizzle_span or CHUNK_BYTES
    return struct.pack(f"<{len(words)}I", *words)


def _format_word(tensor_map: TensorMap) -> int:
    dtype = tensor_map.dtype
    return (
        (len(tensor_map.dims) - 1) << 4
        | _TYPES.index(_ROUNDED.get(dtype, dtype)) << 7
        | INTERLEAVES.index(tensor_map.interleave) << 11
        | _SPANS.index(tensor_map.swizzle_span) << 13
        | FILLS.index(tensor_map.oob_fill) << 15
        | (dtype in _ROUNDED) << 16
        | _PROMOTION_BYTES.index(tensor_map.promotion_bytes) << 17
        | _ATOMS.get(tensor_map.swizzle, 0) << 19
    )


def _packed(values: Iterable[int], bits: int) -> int:
    return sum(value << index * bits for index, value in enumerate(values))


# The readers


def is_tiled(words: Words, at: int) -> bool:
    """Whether the words can be a tiled map, rather than zeros, an im2col map or other data.

    Words 16 and 18 are not consulted, since a kernel that builds its own map leaves them zero.
    Nor is bit 1 of word 2, which CuTe DSL sets in the maps that it builds without the driver.
    """
    flags = words[at + 2] & _WORD
    if flags & 0b1101 or flags >> 23 or flags >> 7 & 15 >= len(_TYPE_BITS):
        return False
    if rank(words, at) > MAX_RANK or words[at + 7] >> 16 or words[at + 13] >> 15 & 511:
        return False
    base = address(words, at)
    row_bytes = box(words, at, 0) * element_bits(words, at) // 8
    return base > 0 and row_bytes > 0 and (base | row_bytes) % CHUNK_BYTES == 0


def address(words: Words, at: int) -> int:
    """Return the address of the tensor."""
    return words[at] & _WORD | words[at + 1] << 32


def rank(words: Words, at: int) -> int:
    """Return the number of dimensions."""
    return (words[at + 2] >> 4 & 7) + 1


def element_bits(words: Words, at: int) -> int:
    """Return the bits that an element takes in the tensor."""
    return _TYPE_BITS[words[at + 2] >> 7 & 15]


def promotion_bytes(words: Words, at: int) -> int:
    """Return the size of L2's fetches, or 0 for no promotion."""
    return _PROMOTION_BYTES[words[at + 2] >> 17 & 3]


def swizzle_bytes(words: Words, at: int) -> int:
    """Return the bytes of a row that the swizzle permutes, or 0 for none."""
    return _SPANS[words[at + 2] >> 13 & 3]


def size(words: Words, at: int, dim: int) -> int:
    """Return the tensor's elements along a dimension. Dimension 0 is the innermost."""
    return (words[at + 8 + dim] & _WORD) + 1


def stride_bytes(words: Words, at: int, dim: int) -> int:
    """Return the tensor's stride along a dimension other than the innermost."""
    low = words[at + 2 + dim] & _WORD
    high = words[at + 7] >> 4 * (dim - 1) & 15
    return (high << 32 | low) * CHUNK_BYTES


def box(words: Words, at: int, dim: int) -> int:
    """Return the box's elements along a dimension."""
    byte = 3 + dim
    return (words[at + 13 + byte // 4] >> 8 * (byte % 4) & 255) + 1


def element_stride(words: Words, at: int, dim: int) -> int:
    """Return the step between the copied elements along a dimension."""
    return (words[at + 13] >> 3 * dim & 7) + 1


READERS = (
    is_tiled,
    address,
    rank,
    element_bits,
    promotion_bytes,
    swizzle_bytes,
    size,
    stride_bytes,
    box,
    element_stride,
)
