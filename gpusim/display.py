"""Lets notebooks show an object as its picture, without importing the drawing code early."""

import importlib

from gpusim.diagnostics import InputError


class Pictured:
    def _repr_svg_(self) -> str | None:
        try:
            svg: str = importlib.import_module("gpusim.report.pictures").draw(self)
        except InputError:
            return None  # the notebook then shows the text
        return svg
