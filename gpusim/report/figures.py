"""Turns matplotlib figures into files."""

import io
from typing import TYPE_CHECKING

from gpusim.support.files import PathLike, output_format

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_FORMATS = ("png", "svg", "pdf")


def plot_format(path: PathLike) -> str:
    """Return the image format that a path ends in, or raise InputError."""
    return output_format(path, PLOT_FORMATS, "draw")


def rendered(figure: "Figure", kind: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=110)
    return image.getvalue()
