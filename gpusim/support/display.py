"""Lets an object show itself, without importing the code that draws or prints it early."""

import importlib

from gpusim.support.diagnostics import InputError


def shown(module: str, function: str, *arguments: object) -> str:
    """What a function of `gpusim.report` makes of them."""
    text: str = getattr(importlib.import_module(f"gpusim.report.{module}"), function)(*arguments)
    return text


class Pictured:
    def _repr_svg_(self) -> str | None:
        try:
            return shown("pictures", "draw", self)
        except InputError:
            return None  # the notebook then shows the text


class Answered:
    """Prints as its command does."""

    def __repr__(self) -> str:
        return shown("studies", "as_text", self)

    def _repr_html_(self) -> str:
        return shown("studies", "as_html", self)
