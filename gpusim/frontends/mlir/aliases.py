"""The `#name = ...` lines of an MLIR file, which name attributes and source locations."""

import functools
import re
from collections.abc import Iterable

from gpusim.support.diagnostics import InputError

_ALIAS = re.compile(r"#\w+\b(?!\.)")
"""With a dot, as in `#ttg.blocked`, it is a dialect's attribute and no alias."""
_IN_LOCATION = re.compile(r'"([^"]*)":(\d{1,9})|(#loc\d*)')
_MAX_LOCATION_DEPTH = 128
_MAX_PLACES = 32


class Aliases:
    """The aliases among some lines. An expansion is refused beyond `max_depth` or `max_length`."""

    def __init__(self, lines: Iterable[str], max_depth: int, max_length: int) -> None:
        pairs = (line.strip().partition(" = ") for line in lines if line.lstrip().startswith("#"))
        self._texts = {name: text for name, _, text in pairs}
        self._max_depth = max_depth
        self._max_length = max_length
        self._places = functools.cache(self._find_places)

    def expanded(self, text: str, depth: int = 0) -> str:
        """Return the text with each alias written out. An undefined one raises KeyError."""
        if depth > self._max_depth or len(text) > self._max_length:
            raise InputError("the encodings refer to themselves")
        return _ALIAS.sub(lambda alias: self.expanded(self._texts[alias[0]], depth + 1), text)

    def places(self, location: str) -> list[tuple[str, int]]:
        """Return the files and lines that a `loc(...)` names, each callee before its caller."""
        return self._places(location, 0)

    def _find_places(self, location: str, depth: int) -> list[tuple[str, int]]:
        found = []
        for path, line, alias in _IN_LOCATION.findall(location):
            if path:
                found.append((path, int(line)))
            elif alias in self._texts and depth < _MAX_LOCATION_DEPTH:
                found += self._places(self._texts[alias], depth + 1)
        return found[:_MAX_PLACES]
