"""What the readers of CuTe's and Triton's text share: limits, and errors that point at a place."""

import functools
from typing import Any

from gpusim.support.diagnostics import InputError

MAX_LENGTH = 10_000
MAX_NESTING = 32
_CONTEXT = 45


def pointing(text: str, at: int, cause: str) -> InputError:
    """Return an error that shows the line with a caret under character `at`."""
    start = text.rfind("\n", 0, at) + 1
    line = text[start:].split("\n")[0].replace("\t", " ")
    column = at - start
    number = text.count("\n", 0, at) + 1
    place = f"line {number}, " if "\n" in text.strip() else ""
    first = max(column - _CONTEXT, 0)
    shown = line[first : column + _CONTEXT]
    return InputError(
        f"{cause} at {place}character {column + 1}:\n  {shown}\n  {' ' * (column - first)}^"
    )


def parse(grammar: str, builder: type, text: str) -> Any:
    """Parse a text with a Lark grammar. `builder` has a method for each rule, to make its value."""
    from lark import UnexpectedInput

    if len(text) > MAX_LENGTH:
        raise InputError(f"a layout is text of at most {MAX_LENGTH:,} characters")
    depth = 0
    for character in text:
        depth += (character in "(<[") - (character in ")>]")
        if depth > MAX_NESTING:
            raise InputError(f"a layout nests at most {MAX_NESTING} deep")
    try:
        return _parser(grammar, builder).parse(text)
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            raise pointing(text, len(text.rstrip()), "the layout ends early") from None
        raise pointing(text, error.pos_in_stream or 0, "cannot read the layout") from None


def present(parts: list[Any]) -> tuple[Any, ...]:
    """Drop the None that Lark gives for each optional part that is absent."""
    return tuple(part for part in parts if part is not None)


@functools.cache
def _parser(grammar: str, builder: type) -> Any:
    from lark import Lark

    return Lark(grammar, parser="lalr", transformer=builder())
