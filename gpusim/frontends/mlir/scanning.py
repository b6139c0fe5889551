"""Takes a line of MLIR apart. Nothing within a string is taken for syntax."""

import functools
import re
from collections.abc import Callable

from gpusim.support.diagnostics import InputError

STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
NAME = r"%[\w.$-]+"
VALUE = re.compile(rf"{NAME}(?:#\d+)?")
"""A use of a value. `%x#1` is the second result of an op whose results are written `%x:2`."""

_STRINGS = re.compile(STRING)
_VALUES = re.compile(rf"{STRING}|({VALUE.pattern})")
_RESULT = re.compile(rf"({NAME})(?::(\d{{1,4}}))?")
_RESULTS = re.compile(rf"(?:{_RESULT.pattern}\s*+,?\s*+)+=\s*")
_ANNOTATIONS = re.compile(rf"{STRING}|//| loc\(")
_PARENTHESES = re.compile(rf"{STRING}|[()]")
_ATTRIBUTES = re.compile(rf'{STRING}|<?\{{((?:{STRING}|[^{{}}"]|\{{[^{{}}]*\}})*)\}}>?')
_DEPTH_CHANGE = dict.fromkeys("([{<", 1) | dict.fromkeys(")]}>", -1)


def line_error(place: str, line: int, cause: object) -> InputError:
    """Return the error for a line of a file, counted from 1."""
    return InputError(f"{place}, line {line}: {cause}")


def take_locations(line: str) -> tuple[str, list[str]]:
    """Return a line without its comment and its `loc(...)` annotations, and those annotations."""
    kept = []
    locations = []
    start = 0
    at = 0
    while found := _ANNOTATIONS.search(line, at):
        at = found.end()
        if found[0] == "//":
            line = line[: found.start()]
            break
        if found[0] == " loc(":
            kept.append(line[start : found.start()])
            start = at = _after_closing(line, at)
            locations.append(line[found.start() + 1 : at])
    return "".join([*kept, line[start:]]).rstrip(), locations


def _after_closing(line: str, inside: int) -> int:
    """Return where the parenthesis that is open at `inside` ends; or the line, if it never does."""
    depth = 1
    for found in _PARENTHESES.finditer(line, inside):
        depth += _DEPTH_CHANGE.get(found[0], 0)
        if depth == 0:
            return found.end()
    return len(line)


def take_results(statement: str) -> tuple[list[str], str]:
    """Return the values that a statement defines, and what follows its `=`.

    `%a, %b:2 = op` defines `%a`, `%b#0` and `%b#1`.
    """
    if not (found := _RESULTS.match(statement)):
        return [], statement
    names = []
    for name, count in _RESULT.findall(found[0]):
        names += [f"{name}#{at}" for at in range(int(count))] if count else [name]
    return names, statement[found.end() :]


def has_results(statement: str) -> bool:
    return _RESULTS.match(statement) is not None


def take_attributes(text: str) -> tuple[str, dict[str, str]]:
    """Return the text without its first `{key = value, ...}`, and those entries as text."""
    found = next((x for x in _ATTRIBUTES.finditer(text) if x[1] is not None), None)
    if not found:
        return text, {}
    entries = (entry.partition(" = ") for entry in split(found[1], ","))
    rest = text[: found.start()].rstrip() + text[found.end() :]
    return rest, {key.strip('"'): value for key, _, value in entries}


def split(text: str, separator: str) -> list[str]:
    """Split at the separators outside all brackets, and strip the parts. There is at least one."""
    if separator not in text:
        return [text.strip()]
    parts = []
    start = 0
    depth = 0
    for found in _structure(separator).finditer(text):
        if found[0] == separator and depth == 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
        depth += _DEPTH_CHANGE.get(found[0], 0)
    return [*parts, text[start:].strip()]


@functools.cache
def _structure(separator: str) -> re.Pattern[str]:
    # An arrow is matched whole, since its `>` closes nothing.
    return re.compile(rf"{STRING}|{re.escape(separator)}|->|[(\[{{<>}}\])]")


def items(text: str) -> list[str]:
    """Return the entries of a list that commas separate. An empty text has none."""
    return [item for item in split(text, ",") if item]


def replace_values(text: str, replacement: Callable[[str], str]) -> str:
    """Replace each use of a value, from left to right, by a function of its name."""
    return _VALUES.sub(lambda found: replacement(found[1]) if found[1] else found[0], text)


def without_strings(text: str) -> str:
    return _STRINGS.sub("", text)
