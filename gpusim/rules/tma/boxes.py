"""Which boxes write a given shared layout, and whether its readers find what a box wrote."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.diagnostics import Finding, InputError
from gpusim.integers import round_up
from gpusim.layout import AnyLayout, Layout, LayoutLike, SwizzledLayout, as_layout
from gpusim.layout.convert import values
from gpusim.layout.swizzle import on_elements
from gpusim.layout.tiles import as_memory, offsets
from gpusim.rules.tma.descriptor import Descriptor, error, smem_findings
from gpusim.rules.tma.formats import (
    BITS,
    CHUNK_BYTES,
    MAX_BOX,
    PERIOD,
    SMEM_ALIGNMENT,
    SWIZZLES,
    span_of,
)
from gpusim.rules.tma.tiled import TensorMap


@dataclass(frozen=True)
class Boxes:
    """Equal copies that together write a tile."""

    swizzle: str
    box: dict[int, int]
    """The size along each of the tile's dimensions, innermost first."""
    copies: list[tuple[tuple[int, ...], int]]
    """Each copy's corner in the tile, and its byte offset in shared memory."""
    padding: int = 0
    """Columns beyond the tile that each row also loads, into the layout's padding."""

    def __str__(self) -> str:
        size = "x".join(str(self.box[dim]) for dim in sorted(self.box))
        count = f"{len(self.copies)} boxes" if len(self.copies) > 1 else "1 box"
        wide = f", loading {self.padding} spare columns" * bool(self.padding)
        return f"{count} of {size}, swizzle {self.swizzle}{wide}"


def find_boxes(arch: Arch, table: NDArray[np.int64], bits: int, along: int | None = None) -> Boxes:
    """The fewest copies that put each element at its offset. The error says why there are none."""
    if not arch.has("tma"):
        raise InputError(f"{arch.name} has no TMA")
    if bits % 8 and (bits != 4 or not arch.has("tma_packed")):
        raise InputError(f"describe these {bits}-bit elements as bytes")
    if table.min() < 0 or np.unique(table).size < table.size:
        raise InputError("its elements overlap, or lie below offset 0")
    found = []
    for name, swizzle in SWIZZLES.items():
        if "flip" not in name and (arch.has("tma_packed") or "atom" not in name):
            plain = swizzle(table * bits // 8) * 8 // bits + table % max(8 // bits, 1)
            dims = range(table.ndim) if along is None else [along]
            found += [x for dim in dims for x in _boxes(plain, bits, name, dim)]
    if not found:
        raise InputError(
            f"no box of {CHUNK_BYTES} B pieces, at a multiple of {SMEM_ALIGNMENT} B, gives this "
            "order with any of TMA's swizzles"
        )
    return min(found, key=lambda boxes: (len(boxes.copies), boxes.padding))


def _boxes(plain: NDArray[np.int64], bits: int, swizzle: str, inner: int) -> Iterator[Boxes]:
    span, chunk = span_of(swizzle) * 8 // bits, 8 * CHUNK_BYTES // bits
    longest = _run(plain, inner, 1, min(span or MAX_BOX, MAX_BOX))
    whole_row = longest == plain.shape[inner]
    steps = [
        plain.take(1, d).flat[0] - plain.flat[0] for d in range(plain.ndim) if plain.shape[d] > 1
    ]
    wider = [int(x) for x in steps if whole_row and longest < x <= min(span or MAX_BOX, MAX_BOX)]
    narrower = [n for n in range(longest, 0, -1) if longest % n == 0]
    for width in (n for n in (*narrower, *wider) if n % chunk == 0):
        box, pitch = {inner: min(width, longest)}, span or width
        while rest := [dim for dim in range(plain.ndim) if dim not in box]:
            runs = {dim: _run(plain, dim, pitch, MAX_BOX) for dim in rest}
            dim = max(runs, key=runs.__getitem__)
            box[dim], pitch = runs[dim], pitch * runs[dim]
        corners = plain[tuple(slice(None, None, box[dim]) for dim in range(plain.ndim))] * bits // 8
        apart = np.diff(np.sort(corners.ravel())).min(initial=1 << 40) >= pitch * bits // 8
        if not (corners % SMEM_ALIGNMENT).any() and (apart or width <= longest):
            sizes = [box[dim] for dim in range(plain.ndim)]
            copies = [
                (tuple(map(int.__mul__, at, sizes)), int(x)) for at, x in np.ndenumerate(corners)
            ]
            yield Boxes(swizzle, box, sorted(copies, key=lambda c: c[1]), max(width - longest, 0))
            return


def _run(plain: NDArray[np.int64], dim: int, step: int, most: int) -> int:
    """The longest equal pieces of a dimension within which the offset goes up by `step`."""
    others = tuple(d for d in range(plain.ndim) if d != dim)
    breaks = np.flatnonzero((np.diff(plain, axis=dim) != step).any(axis=others)) + 1
    whole = math.gcd(plain.shape[dim], *breaks.tolist())
    return max(size for size in range(1, min(whole, most) + 1) if whole % size == 0)


def check_agreement(
    descriptor: Descriptor, smem_offset: int = 0, reader: LayoutLike | None = None
) -> list[Finding]:
    """Whether a box may land at this offset, and threads that use the layout `reader` find it.

    By default they undo the descriptor's own swizzle, from the tile's start.
    """
    misplaced = list(smem_findings(smem_offset))
    if misplaced or (reader is None and not smem_offset % PERIOD):
        return misplaced
    if reader is None:
        rows, width = descriptor.row_count, descriptor.pitch // descriptor.element_bytes
        swizzle = on_elements(SWIZZLES[descriptor.swizzle], 8 * descriptor.element_bytes)
        reader = SwizzledLayout(swizzle, Layout.row_major((rows, width)))
    tile = as_memory(as_layout(reader, dtype=f"uint{8 * descriptor.element_bytes}"))
    finding = disagreement(descriptor, tile, smem_offset)
    return [finding] if finding else []


def disagreement(
    tensor_map: Descriptor, tile: AnyLayout, start: int, within: int = 0, absolute: bool = False
) -> Finding | None:
    """Whether threads that use the layout `tile`, at byte `start`, miss a box `within` bytes on.

    Threads swizzle from the tile's start. TMA swizzles the address, as MMAs do (`absolute`).
    """
    tensor_map.require_modelled()
    if (bits := BITS[tensor_map.dtype]) % 8:
        raise InputError("describe packed elements as bytes to compare a box with a layout")
    size, swizzle = bits // 8, SWIZZLES[tensor_map.swizzle]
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
    other, size = tensor_map._changed(swizzle=swizzle), tensor_map.element_bytes
    meant = np.arange(other.row_count)[:, None] * other.pitch + np.arange(0, other.row_bytes, size)
    fits = other.row_bytes <= (other.swizzle_span or other.row_bytes)
    return fits and _is_a_box(other, tile, SWIZZLES[swizzle](within + meant) // size)


def _is_a_box(tensor_map: Descriptor, tile: AnyLayout, landed: NDArray[np.int64]) -> bool:
    """Whether the tile's elements at these offsets step evenly along each of the box's axes."""
    counts = tensor_map.row_counts[::-1] if isinstance(tensor_map, TensorMap) else [-1]
    for table in (values(tile), offsets(tile).ravel()):  # counted down the columns, or along rows
        order = np.argsort(table, kind="stable")
        at = np.minimum(np.searchsorted(table[order], landed), len(table) - 1)
        found = table[order[at]] == landed
        width = int(found[0].sum())  # further columns may fall on padding
        if not (width and found[:, :width].all()) or found[:, width:].any():
            return False
        index = order[at][:, :width].reshape(*counts, width)
        steps = (np.diff(index, axis=axis) for axis in range(index.ndim))
        if all(np.ptp(step) == 0 and step.flat[0] > 0 for step in steps if step.size):
            return True
    return False
