"""JSON and TOML documents, and their format versions."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

import pydantic_core

from gpusim.support.diagnostics import InputError
from gpusim.support.files.text import PathLike, read_text

_STRING_OR_COMMENT = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?""")
_DEEP_KEY = re.compile(r"(?:\.[^.,=\n]*+){256}")
"""A key of so many parts is too deep anyway, and tomllib's cost grows with their square."""


def parse_json(text: str, place: str) -> Any:
    """Parse JSON, which may be nested 200 deep. `place` names the text in errors."""
    try:
        return pydantic_core.from_json(text)
    except ValueError as error:
        raise InputError(f"{place} is not valid JSON: {error}") from None


def read_json(path: PathLike) -> Any:
    return parse_json(read_text(path), str(path))


def read_json_lines(path: PathLike) -> Iterator[tuple[int, Any]]:
    """Yield the number and the document of each line that is not blank."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield number, parse_json(line, f"{path}, line {number}")


def read_toml(path: PathLike) -> dict[str, Any]:
    text = read_text(path)
    if _DEEP_KEY.search(_STRING_OR_COMMENT.sub("", text)):
        raise InputError(f"{path} has a key that is nested too deeply")
    try:
        document = tomllib.loads(text)
        pydantic_core.to_jsonable_python(document)  # refuses the depth that tomllib lets through
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or has too long a number") from None
    return document


def check_version(found: object, newest: int, place: PathLike) -> None:
    """Raise InputError unless `found` is a format version from 1 to `newest`."""
    if type(found) is not int or found < 1:
        raise InputError(f"{place}: the format version must be a whole number, not {found!r}")
    if found > newest:
        raise InputError(
            f"{place} has format version {found}, and this gpusim reads up to {newest}; "
            "upgrade gpusim"
        )
