"""Draws a TMA box over its tensor, and where its pieces land in shared memory."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from gpusim.report.pictures.grid import ALARM, EMPTY, PALETTE, draw_cells, figure_of
from gpusim.rules.tma.descriptor import Descriptor, Placement
from gpusim.rules.tma.formats import CHUNK_BYTES, SMEM_ALIGNMENT
from gpusim.rules.tma.im2col import Im2colMap
from gpusim.rules.tma.plan import TmaPlan
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.diagnostics import InputError

_LINES = 16


def picture(subject: Descriptor | Placement | TmaPlan) -> Figure:
    placement = subject if isinstance(subject, Placement) else _at_corner(subject)
    descriptor = placement.map
    row = f"{descriptor.row_elements} {descriptor.dtype}"
    title = f"{len(placement.rows)} rows of {row}, swizzle {descriptor.swizzle}"
    figure = figure_of(11.5, 5, f"{title}: {placement.tx_bytes:,} B")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    _over_tensor(left, placement)
    _in_shared_memory(right, placement)
    return figure


def _at_corner(subject: Descriptor | TmaPlan) -> Placement:
    """Return the placement of a descriptor's first box."""
    descriptor = (subject.repair or subject).map if isinstance(subject, TmaPlan) else subject
    if isinstance(descriptor, Im2colMap):
        return descriptor.placement((0, *descriptor.lower_corner, 0))
    if not isinstance(descriptor, TensorMap):
        raise InputError("there is no descriptor to draw")
    return descriptor.placement([0] * len(descriptor.dims))


def _over_tensor(axes: Axes, placement: Placement) -> None:
    """Draw the box over dimensions 0 and 1, or an im2col column of pixels over 1 and 2."""
    descriptor = placement.map
    pixels = isinstance(descriptor, Im2colMap)
    first_dim = 1 if pixels else 0
    sizes = (*descriptor.dims, 1)[first_dim:]
    width = 1 if pixels else descriptor.row_elements
    rows = [(*at, 0)[first_dim:] for at in placement.rows]
    cells = list(dict.fromkeys(at[:2] for at in rows if not pixels or at[2:] == rows[0][2:]))
    axes.add_patch(Rectangle((0, 0), sizes[0], sizes[1], facecolor="0.93", edgecolor="0.3"))
    for number, (x, y) in enumerate(cells):
        axes.add_patch(Rectangle((x, y), width, 1, facecolor=ALARM, alpha=0.3, linewidth=0))
        first = max(x, 0)
        last = min(x + width, sizes[0])
        if 0 <= y < sizes[1] and first < last:
            axes.add_patch(Rectangle((first, y), last - first, 1, color=PALETTE[4], linewidth=0.4))
        if pixels and len(cells) <= 256:
            axes.text(x + 0.5, y + 0.5, str(number), ha="center", va="center", size=7)
    for axis, size in enumerate(sizes[:2]):
        low = min(at[axis] for at in cells)
        high = max(at[axis] for at in cells) + (1 if axis else width)
        near = 8 * (high - low)  # of a large tensor, only the box's surroundings
        low = min(low, max(low - near, 0))
        high = max(high, min(high + near, size))
        margin = 0.03 * (high - low)
        ends = (low - margin, high + margin)
        axes.set(**({"ylim": ends[::-1]} if axis else {"xlim": ends}))
    names = [f"dimension {first_dim + dim}, of {sizes[dim]:,}" for dim in (0, 1)]
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.locator_params(integer=True)
    axes.set_title(f"over the tensor, from {placement.rows[0]}", size=9)
    colours = {"tensor": "0.93", "copied": PALETTE[4], "out of bounds": (ALARM, 0.3)}
    patches = [Patch(facecolor=colour, label=name) for name, colour in colours.items()]
    axes.legend(
        handles=patches, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3, frameon=False
    )


def _in_shared_memory(axes: Axes, placement: Placement) -> None:
    each = SMEM_ALIGNMENT // CHUNK_BYTES
    addresses = [int(address or 0) for address, _, _ in placement.chunks]
    first = min(addresses, default=0) // SMEM_ALIGNMENT
    lines = min(max(addresses, default=0) // SMEM_ALIGNMENT - first + 1, _LINES)
    pieces = np.full((lines, each), EMPTY)
    labels = {}
    for address, (_, source, _) in zip(addresses, placement.chunks, strict=True):
        line, column = divmod(address // CHUNK_BYTES - first * each, each)
        if line < lines:
            row, pieces[line, column] = placement.piece_at(address)
            labels[line, column] = "fill" if source is None else f"{row}.{pieces[line, column]}"
    draw_cells(
        axes,
        pieces,
        lambda r, c: labels[r, c],
        8,
        xlabel="16 B piece",
        title="the first lines of shared memory, as row.piece of the box",
    )
    axes.set_yticks(range(lines), [f"{(first + n) * SMEM_ALIGNMENT:,} B" for n in range(lines)])
