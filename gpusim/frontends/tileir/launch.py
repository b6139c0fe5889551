"""The token check of one launch of a cuTile kernel, told in the terms of the user's Python."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gpusim.frontends.mlir.aliases import Aliases
from gpusim.frontends.mlir.scanning import take_locations
from gpusim.frontends.tileir.accesses import Access
from gpusim.frontends.tileir.conflicts import (
    Assumptions,
    Conflicts,
    Pair,
    nearest,
    overlapping_stores,
)
from gpusim.frontends.tileir.flow import Order
from gpusim.frontends.tileir.parsing import parse
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.text.words import counted


@dataclass(frozen=True)
class TileLaunch:
    """A kernel's Tile IR, and what its arguments say about the parameters."""

    name: str
    text: Callable[[], str]
    """Gives the Tile IR with its source locations."""
    assumptions: Assumptions
    arrays: Mapping[str, str]
    """The user's name for each pointer parameter."""

    @functools.cached_property
    def findings(self) -> list[Finding]:
        """An error for each possible race, or a warning if the tokens cannot be checked."""
        try:
            text = self.text()
            program = parse(text, "its Tile IR")
            conflicts = Conflicts(program, self.assumptions)
        except InputError as error:
            return [Finding("warning", "coverage", f"its tokens were not checked: {error}")]
        unordered = Order(program, conflicts.loops).unordered
        races = nearest(pair for pair in unordered if conflicts.excuse(pair) is None)
        words = _Words(text, self.arrays)
        found = [*map(words.overlap, overlapping_stores(conflicts.accesses.values()))]
        found += (words.race(pair, *conflicts.both(pair)) for pair in races)
        return list(dict.fromkeys(found))

    @property
    def verdict(self) -> str:
        if not self.findings:
            return "its tokens allow no race within a tile block, in any schedule"
        if self.findings[0].rule == "coverage":
            return self.findings[0].message
        return f"its tokens allow {counted(len(self.findings), 'possible race')}"


class _Words:
    """Words findings by the lines of Python and the arguments that accesses come from."""

    def __init__(self, text: str, arrays: Mapping[str, str]) -> None:
        self._lines = text.split("\n")
        self._aliases = Aliases(self._lines, max_depth=0, max_length=0)
        self._arrays = arrays

    def overlap(self, store: Access) -> Finding:
        message = f"the {self._access(store)} writes one element several times"
        fix = "pass an array without a stride of 0, or store a tile of one element along that axis"
        return Finding("error", "tokens.self-overlap", message, fix)

    def race(self, pair: Pair, first: Access, second: Access) -> Finding:
        when = " in a later trip" if pair.loop else ""
        message = f"no token orders the {self._access(first)} before the {self._access(second)}"
        if first.bases & second.bases:
            cause = "They cannot be shown to touch different elements"
            fix = "cuTile took them to be apart: make sure that they are"
        else:
            cause = "These arguments share memory, and cuTile compiles for arrays that do not"
            fix = "pass separate arrays, or use one parameter for both accesses"
        return Finding("error", "tokens.race", f"{message}{when}. {cause}", fix)

    def _access(self, access: Access) -> str:
        kind = access.op.name.partition("_")[0]
        arrays = " or ".join(sorted(self._arrays.get(x.lstrip("%"), x) for x in access.bases))
        _, locations = take_locations(self._lines[access.op.line - 1])
        places = self._aliases.places("".join(locations))
        path, line = places[0] if places else ("Tile IR", access.op.line)
        preposition = "to" if access.writes else "from"
        return f"{kind} {preposition} {arrays} at {os.path.basename(path)}:{line}"
