"""Pictures of layouts, bank maps, TMA boxes and tensor memory."""

from collections.abc import Sequence

from gpusim.layout import AnyLayout, as_layout
from gpusim.report.figures import plot_format, rendered
from gpusim.report.pictures import banks, boxes, tiles, tmem
from gpusim.rules.banks import BankCost
from gpusim.rules.swizzles import BankReport
from gpusim.rules.tile_access import Access
from gpusim.rules.tma.descriptor import Descriptor, Placement
from gpusim.rules.tma.plan import TmaPlan
from gpusim.rules.tmem import TmemAccess, TmemAllocation
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, write_atomically

__all__ = ["draw"]


def draw(subject: object, path: PathLike | None = None, shape: Sequence[int] | None = None) -> str:
    """Draw a layout, a bank map, a TMA box or tensor memory.

    Args:
        subject: A layout or its text; a `TensorMap`, an `Im2colMap` or a `TmemAccess`; or what
            `bank_conflicts`, `check_banks`, `plan_tma` or `tmem_allocation` returned.
        path: A .svg, .png or .pdf file to write.
        shape: A tile's shape. With it, a shape:stride layout is read as (thread, value) over the
            tile.

    Returns:
        The picture as SVG text, or the path if one was given.

    Raises:
        InputError: There is no picture of `subject`, or the file cannot be written.
    """
    kind = "svg" if path is None else plot_format(path)
    match subject:
        case str():
            figure = tiles.picture(as_layout(subject, shape), shape)
        case BankCost() | Access() | BankReport():
            figure = banks.picture(subject)
        case Descriptor() | Placement() | TmaPlan():
            figure = boxes.picture(subject)
        case TmemAllocation():
            figure = tmem.allocation_picture(subject)
        case TmemAccess():
            figure = tmem.access_picture(subject)
        case _ if isinstance(subject, AnyLayout):
            figure = tiles.picture(subject, shape)
        case _:
            raise InputError("there is no picture of this answer")
    if path is None:
        return rendered(figure, kind).decode()
    write_atomically(path, rendered(figure, kind))
    return str(path)
