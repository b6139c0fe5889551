"""Lets a notebook show an object as a picture."""

from gpusim.support.diagnostics import InputError


class Pictured:
    """The base of the classes that `gpusim.draw` has a picture of."""

    def _repr_svg_(self) -> str | None:
        # Notebooks ask the object itself, so the import contract allows this upward import.
        from gpusim.report.pictures import draw

        try:
            return draw(self)
        except InputError:
            return None  # the notebook then shows the text
