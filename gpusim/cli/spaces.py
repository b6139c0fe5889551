"""The notation and the options of the commands that try several values."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from gpusim.cli.options import pairs, value_of
from gpusim.support.diagnostics import InputError, unknown

Tries = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUES]...", help="Values to try: stages=2,3,4 or stages=2..4."),
]
ArchTries = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUES", help="GPU parameters: l2.size_bytes=1x,2x."),
]
Gpus = Annotated[
    list[str] | None,
    typer.Option("--arch", help="GPUs' names or arch files: h100,b200.", show_default="h100"),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
]

_LIST_PARAMETERS = ("lengths", "buckets", "grid")
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})(?::([1-9]\d{0,17}))?")


def grid_of(
    parameters: Iterable[str] | None, settings: Iterable[str] | None
) -> dict[str, list[Any]]:
    """Parse `key=2,3,4` and `key=2..4` into the values to try for each key.

    Where one value is itself a list, several are written in brackets: `lengths=[5,9],[7,7]`.
    """
    from gpusim.arch import keys

    for key in pairs(settings).keys() - keys.parameters().keys():
        raise unknown("arch key", key, keys.parameters())
    grid = {}
    for key, text in pairs([*(parameters or ()), *(settings or ())]).items():
        is_list = key in _LIST_PARAMETERS or (key in keys.parameters() and keys.is_list(key))
        items = [text] if is_list and re.fullmatch(r"[\d,]+", text) else _items(key, text)
        grid[key] = [value for item in items for value in _spread(item)]
    return grid


def gpus_of(options: Iterable[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",")]


def _items(key: str, text: str) -> list[str]:
    """Split a list of values at the commas that lie outside brackets."""
    items = re.findall(r"\[[^\[\]]*\]|[^,\[\]]+", text)
    if ",".join(items) != text:
        raise InputError(f"{key}={text} is no list of values: look at its commas and brackets")
    return [item.strip() for item in items]


def _spread(item: str) -> Iterable[Any]:
    """Return every value of a range such as `64..256:64`, or the one value of any other item."""
    from gpusim.study.points import MAX_POINTS

    if not (found := _RANGE.fullmatch(item)):
        return [value_of(item)]
    values = range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
    if not 0 < len(values) <= MAX_POINTS:
        raise InputError(f"{item} must hold 1 to {MAX_POINTS:,} values, as 2..6 or 64..256:64 do")
    return values
