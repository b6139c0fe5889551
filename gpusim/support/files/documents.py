"""JSON and TOML documents, and their format versions."""

import json
import tomllib
from collections.abc import Callable
from typing import Any

from gpusim.support.diagnostics import InputError
from gpusim.support.files.text import PathLike, read_text

MAX_NESTING = 64


def parse_json(text: str, place: str) -> Any:
    return _parse(json.loads, "JSON", text, place)


def read_json(path: PathLike) -> Any:
    return parse_json(read_text(path), str(path))


def read_toml(path: PathLike) -> dict[str, Any]:
    document: dict[str, Any] = _parse(tomllib.loads, "TOML", read_text(path), str(path))
    return document


def check_version(found: object, newest: int, place: PathLike) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"{place}: the format version must be a whole number, not {found!r}")
    if found > newest:
        raise InputError(
            f"{place} has format version {found}, and this gpusim reads up to {newest}; "
            "upgrade gpusim"
        )


def _parse(loads: Callable[[str], Any], language: str, text: str, place: str) -> Any:
    too_deep = InputError(f"{place} is nested deeper than the limit of {MAX_NESTING} levels")
    try:
        document = loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{place} is not valid {language}: {error}") from None
    level = [document]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
    if level:
        raise too_deep
    return document
