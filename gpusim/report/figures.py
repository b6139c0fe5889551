"""Figures as files."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from gpusim.diagnostics import InputError
from gpusim.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_FORMATS = ("png", "svg", "pdf")


def plot_format(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()[1:]) not in PLOT_FORMATS:
        raise InputError(f"cannot draw {path}: end its name in .{', .'.join(PLOT_FORMATS)}")
    if not Path(path).parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    return suffix


def rendered(figure: "Figure", kind: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=110)
    return image.getvalue()
