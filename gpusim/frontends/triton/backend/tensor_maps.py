"""The tensor map that Triton makes for a descriptor's tile."""

from collections.abc import Sequence

from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Type
from gpusim.rules.tma.formats import MAX_BOX, swizzle_name
from gpusim.rules.tma.tiled import TensorMap

_DTYPES = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64"}


def swizzle_span(tile: Type) -> int:
    return int(tiles.encoding_of(tile.encoding).fields.get("swizzlingByteWidth", 0))


def innermost_first(shape: Sequence[int], rank: int) -> list[int]:
    """Reverse a shape, and pad it with ones to a descriptor's rank."""
    return [*reversed(shape), *[1] * rank][:rank]


def box_of(tile: Type, rank: int) -> list[int]:
    """Return the box in which a CTA's part of a tile is copied. It is as wide as the swizzle."""
    box = [min(size, MAX_BOX) for size in innermost_first(tiles.cta_shape(tile), rank)]
    if span := swizzle_span(tile):
        box[0] = span // tile.element_bytes // tiles.padding(tile)
    return box


def tensor_map(
    tile: Type, dims: Sequence[int], strides: Sequence[int], box: Sequence[int], address: int = 0
) -> TensorMap:
    """Return the map for copies of a tile. Sizes are innermost first, and strides are in bytes."""
    return TensorMap(
        _DTYPES[tile.element_bytes],
        tuple(dims),
        tuple(strides),
        tuple(box),
        address,
        swizzle=swizzle_name(swizzle_span(tile)),
        l2_promotion="128B",
    )
