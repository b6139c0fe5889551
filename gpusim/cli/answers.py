"""The options and the output that `layout` and `check` share."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gpusim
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
    """Return the text that an argument stands for: itself, a file's content, or stdin for `-`."""
    from gpusim.support.files.text import decoded, read_text

    if argument == "-":
        if len(raw := sys.stdin.buffer.read(MAX_PASTED + 1)) > MAX_PASTED:
            raise InputError(f"standard input is larger than the limit of {MAX_PASTED >> 20} MiB")
        return decoded(raw, "standard input")
    is_file = os.path.isfile(argument) or re.fullmatch(r"[\w./~-]+\.(txt|log|ttgir)", argument)
    return read_text(argument) if is_file else argument


def numbers(text: str, what: str) -> tuple[int, ...]:
    """Parse `128x64` or `128,64`. `what` names the argument in the error."""
    text = re.sub(r"[\s()\[\]]", "", text)
    if not re.fullmatch(r"-?\d{1,19}([x,]-?\d{1,19})*", text):
        raise InputError(f"{what} must be whole numbers, as in 128x64 or 128,64, not {text!r}")
    return tuple(map(int, re.split("[x,]", text)))


def finish(
    answer: "Answer",
    as_json: bool,
    picture: Path | None = None,
    shape: tuple[int, ...] | None = None,
) -> None:
    """Print an answer, draw its picture if one was asked for, and exit with its status."""
    print(answer.to_json() if as_json else answer)
    if picture:
        say_written("Picture", gpusim.draw(answer.subject, picture, shape))
    raise typer.Exit(answer.exit_status)
