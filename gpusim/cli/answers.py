"""The options and the output that `layout` and `check` share."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpusim.cli.options import say_written
from gpusim.support.diagnostics import InputError

if TYPE_CHECKING:
    from gpusim.support.text.answer import Answer

Picture = Annotated[
    Path | None, typer.Option("--picture", "--plot", help="Draw it: .png, .svg or .pdf.")
]
Fallback = Annotated[
    bool, typer.Option("--fallback", help="Simulate ordinary loads against TMA (needs the engine).")
]

MAX_PASTED = 1 << 20


def pasted(argument: str) -> str:
    """The text itself, a file that holds it, or `-` for standard input."""
    from gpusim.support.files import read_text

    if argument == "-":
        return sys.stdin.buffer.read(MAX_PASTED + 1).decode("utf-8-sig", "replace")
    is_file = os.path.isfile(argument) or re.fullmatch(r"[\w./~-]+\.(txt|log|ttgir)", argument)
    return read_text(argument) if is_file else argument


def numbers(text: str, what: str) -> tuple[int, ...]:
    """`128x64` or `128,64`."""
    if not re.fullmatch(r"-?\d{1,19}([x,]-?\d{1,19})*", text := re.sub(r"[\s()\[\]]", "", text)):
        raise InputError(f"{what} must be whole numbers, as in 128x64 or 128,64, not {text!r}")
    return tuple(map(int, re.split("[x,]", text)))


def finish(
    answer: "Answer",
    as_json: bool,
    picture: Path | None = None,
    shape: tuple[int, ...] | None = None,
) -> None:
    print(answer.to_json() if as_json else answer)
    if picture:
        from gpusim.report.pictures import draw

        say_written("Picture", draw(answer.subject, picture, shape))
    raise typer.Exit(answer.exit_status)
