"""Options and notations that the commands share."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from gpusim.diagnostics import InputError

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a GPU parameter; see `gpusim archs`."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def assignments(texts: Iterable[str] | None) -> dict[str, Any]:
    """`key=value` pairs. A value is a number, true or false, a list such as 12,1023,7, or text."""
    found: dict[str, Any] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"expected key=value, not {text!r} (write lists without spaces)")
        if key in found:
            raise InputError(f"{key} is given twice")
        found[key] = _value(value)
    return found


def _value(text: str) -> Any:
    flag = text.lower() if text.lower() in ("true", "false") else text
    for candidate in (flag, f"[{text}]"):
        try:
            return json.loads(candidate)
        except (ValueError, RecursionError):
            continue
    if re.fullmatch(r"[\d,]+", text):
        raise InputError(f"{text!r} is no number or list: leave out separators and leading zeros")
    return text.strip("[]").split(",") if text.startswith("[") else text


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str))
