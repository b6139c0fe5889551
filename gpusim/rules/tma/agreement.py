"""Whether a tile's readers find each element where TMA wrote it."""

import numpy as np
from numpy.typing import NDArray

from gpusim.layout import AnyLayout, Layout, LayoutLike, SwizzledLayout, as_layout
from gpusim.layout.convert import values
from gpusim.layout.strided import coordinate_of
from gpusim.layout.swizzle import on_elements
from gpusim.layout.tiles import MAX_TILE, as_tile
from gpusim.rules.tma.descriptor import Descriptor, error, smem_findings
from gpusim.rules.tma.formats import BITS, CHUNK_BYTES, PERIOD, SWIZZLES
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.integers import round_up


def check_agreement(
    descriptor: Descriptor, smem_offset: int = 0, reader: LayoutLike | None = None
) -> list[Finding]:
    """Check that threads find each element of a box where TMA puts it.

    Args:
        descriptor: A `TensorMap` or an `Im2colMap`.
        smem_offset: The byte of shared memory at which the box lands.
        reader: The layout that the threads use. By default they undo the descriptor's own swizzle,
            counting from the tile's start.

    Returns:
        A finding if the offset is misaligned or the two disagree, and otherwise an empty list.

    Raises:
        InputError: If the descriptor's mode or element type cannot be compared with a layout.
    """
    misplaced = list(smem_findings(smem_offset))
    if misplaced or (reader is None and not smem_offset % PERIOD):
        return misplaced
    size = descriptor.element_bytes
    rows = descriptor.row_count
    if reader is None:
        swizzle = on_elements(SWIZZLES[descriptor.swizzle], 8 * size)
        reader = SwizzledLayout(swizzle, Layout.row_major((rows, descriptor.pitch // size)))
    tile = as_tile(as_layout(reader, (rows, descriptor.row_elements), f"uint{8 * size}"))
    finding = disagreement(descriptor, tile, smem_offset)
    return [finding] if finding else []


def disagreement(
    tensor_map: Descriptor, tile: AnyLayout, start: int, within: int = 0, absolute: bool = False
) -> Finding | None:
    """Return a finding if readers of the layout `tile` miss the box where TMA wrote it.

    The tile is at byte `start`, and the box `within` bytes further on. Threads swizzle from the
    tile's start, while TMA swizzles the address. With `absolute` the readers do so too, as MMAs do.
    """
    tensor_map.require_modelled()
    if (bits := BITS[tensor_map.dtype]) % 8:
        raise InputError("describe packed elements as bytes to compare a box with a layout")
    if tensor_map.smem_bytes > MAX_TILE:
        raise InputError(f"a box of {tensor_map.smem_bytes:,} B fits no shared memory")
    size = bits // 8
    swizzle = SWIZZLES[tensor_map.swizzle]
    rows = np.arange(tensor_map.row_count)[:, None] * tensor_map.pitch
    meant = within + rows + np.arange(0, tensor_map.row_bytes, size)

    def landed(base: int) -> NDArray[np.int64]:
        return np.asarray(swizzle(base + meant) - base)

    if _is_a_box(tensor_map, tile, landed(0 if absolute else start) // size):
        return None
    expected = (
        tile.swizzle(tile.offset + meant // size) * size
        if isinstance(tile, SwizzledLayout)
        else meant
    )
    if _is_a_box(tensor_map, tile, landed(0) // size):
        wrong = landed(start) != landed(0)
        period = swizzle.period
        cause = f"TMA swizzles the address, and the tile starts {start % period} B into the pattern"
        fix = f"align the tile to {period} B: use offset {round_up(start, period)}"
    else:
        wrong = landed(0 if absolute else start) != expected
        cause = f"the box has swizzle {tensor_map.swizzle} and rows {tensor_map.pitch} B apart"
        cures = (x for x in SWIZZLES if "atom" not in x and _cures(tensor_map, x, tile, within))
        fix = next(
            (f"give the descriptor swizzle {x}" for x in cures), "lay the tile out as the box"
        )
    chunks = wrong.reshape(-1, CHUNK_BYTES // size).any(axis=1)
    count = (
        f"{chunks.sum()} of {chunks.size} chunks of 16 B" if chunks.any() else "the rows' places"
    )
    return error("agreement", f"writer and reader disagree on {count}: {cause}", fix)


def _cures(tensor_map: Descriptor, swizzle: str, tile: AnyLayout, within: int) -> bool:
    """Whether the box would agree with the tile if it had this swizzle."""
    other = tensor_map._changed(swizzle=swizzle)
    size = tensor_map.element_bytes
    meant = np.arange(other.row_count)[:, None] * other.pitch + np.arange(0, other.row_bytes, size)
    fits = other.row_bytes <= (other.swizzle_span or other.row_bytes)
    return fits and _is_a_box(other, tile, SWIZZLES[swizzle](within + meant) // size)


def _is_a_box(tensor_map: Descriptor, tile: AnyLayout, landed: NDArray[np.int64]) -> bool:
    """Whether the tile's elements at these offsets step evenly along each of the box's axes."""
    order = np.argsort(table := values(tile), kind="stable")
    at = np.minimum(np.searchsorted(table[order], landed), len(table) - 1)
    found = table[order[at]] == landed
    width = int(found[0].sum())  # further columns may fall on padding
    if not (width and found[:, :width].all()) or found[:, width:].any():
        return False
    tiled = isinstance(tensor_map, TensorMap)
    counts = tensor_map.row_counts[::-1] if isinstance(tensor_map, TensorMap) else [-1]
    index = order[at][:, :width].reshape(*counts, width)
    strides = [*(tensor_map.strides[::-1] if tiled else [0]), tensor_map.element_bytes]
    points = np.stack(coordinate_of(index, tile.extents), axis=-1)
    flat = np.ravel_multi_index(tuple(np.moveaxis(points, -1, 0)), tile.extents)
    if sum(size > 1 for size in tile.extents) == 1:  # a plain buffer has no rows to disagree on
        return bool((np.diff(flat.reshape(-1, width)) == 1).all())
    # One contiguous run of the tensor may fill a tile of any shape.
    return _steps_evenly(points, strides) or _steps_evenly(flat[..., None], strides)


def _steps_evenly(points: NDArray[np.int64], strides: list[int]) -> bool:
    """An axis that goes on along the tile's rows must go on along the tensor's rows too."""
    along = None
    for axis in reversed(range(points.ndim - 1)):
        steps = np.diff(points, axis=axis).reshape(-1, points.shape[-1])
        if not len(steps):
            continue
        if (steps != steps[0]).any() or np.count_nonzero(steps[0]) != 1 or steps[0].min() < 0:
            return False
        along = int(steps[0].argmax()) if along is None else along
        if steps[0][along] and steps[0][along] * strides[-1] != strides[axis]:
            return False
    return True
