"""Finds the TMA boxes that write a given layout in shared memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.rules.tma.formats import (
    CHUNK_BYTES,
    MAX_BOX,
    SMEM_ALIGNMENT,
    SWIZZLES,
    span_of,
)
from gpusim.support.diagnostics import InputError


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
        wide = f", loading {self.padding} spare columns" if self.padding else ""
        return f"{count} of {size}, swizzle {self.swizzle}{wide}"


def find_boxes(arch: Arch, table: NDArray[np.int64], bits: int, along: int | None = None) -> Boxes:
    """Return the fewest copies that put each element at the offset that `table` gives it.

    `along` fixes the dimension that the rows run along. Raises InputError, with the reason, if
    there are no such copies.
    """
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
    span = span_of(swizzle) * 8 // bits
    chunk = 8 * CHUNK_BYTES // bits
    longest = _run(plain, inner, 1, min(span or MAX_BOX, MAX_BOX))
    whole_row = longest == plain.shape[inner]
    steps = [
        plain.take(1, d).flat[0] - plain.flat[0] for d in range(plain.ndim) if plain.shape[d] > 1
    ]
    wider = [int(x) for x in steps if whole_row and longest < x <= min(span or MAX_BOX, MAX_BOX)]
    narrower = [n for n in range(longest, 0, -1) if longest % n == 0]
    for width in (n for n in (*narrower, *wider) if n % chunk == 0):
        box = {inner: min(width, longest)}
        pitch = span or width
        while rest := [dim for dim in range(plain.ndim) if dim not in box]:
            runs = {dim: _run(plain, dim, pitch, MAX_BOX) for dim in rest}
            dim = max(runs, key=runs.__getitem__)
            box[dim] = runs[dim]
            pitch *= runs[dim]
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
    """Return the size of the longest equal pieces of `dim` in which offsets go up by `step`."""
    others = tuple(d for d in range(plain.ndim) if d != dim)
    breaks = np.flatnonzero((np.diff(plain, axis=dim) != step).any(axis=others)) + 1
    whole = math.gcd(plain.shape[dim], *breaks.tolist())
    return max(size for size in range(1, min(whole, most) + 1) if whole % size == 0)
