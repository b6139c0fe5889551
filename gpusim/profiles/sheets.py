"""Finds the tables in a delimited file, among whatever else the profiled program printed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from gpusim.profiles.units import split_unit
from gpusim.support.diagnostics import InputError
from gpusim.support.files.tables import Line, Splitter

_HEADER = re.compile(r"(?i)(kernel|function|demangled).?name|Grd.?X|^\W*ID\W*[,;\t|]\W*\d")
"""Every format's header matches this, so other lines need not be sniffed."""


def key(title: str) -> str:
    """Return a column's name without its unit, case and spacing, which differ between versions."""
    return re.sub(r"[\s_-]", "", split_unit(title)[0].lower())


@dataclass
class Sheet:
    """A header and the lines that follow it."""

    path: str
    header: list[str]
    splitter: Splitter
    lines: list[Line] = field(default_factory=list)
    """The lines below the header, including any stray output."""

    def column(self, *names: str) -> int | None:
        """Return the index of the first of these columns that the sheet has, or None."""
        keys = [key(title) for title in self.header]
        return next((keys.index(key(name)) for name in names if key(name) in keys), None)

    def getter(self, *names: str) -> Callable[[Sequence[str]], str]:
        """Return a function that takes that column's cell from a row, or "" if there is none."""
        at = self.column(*names)
        return lambda cells: "" if at is None else cells[at]

    def place(self, line: int) -> str:
        return self.splitter.place(line)

    def rows(self, least: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and its cells, padded to the header's width.

        A row needs `least` cells, by default all. A line with half of that or fewer is taken for
        the profiled program's own output, and skipped.
        """
        width = len(self.header)
        least = least or width
        for line in self.lines:
            cells = self.splitter.cells(line)
            is_stray = len(cells) <= least / 2 and not re.match(r'"\d+"', line.text)
            if is_stray or not any(cells):
                continue
            place = self.place(line.number)
            if len(cells) < least or (len(cells) == least and line.text.count('"') % 2):
                raise InputError(f"{place} is cut short")
            if any(cells[width:]):
                raise InputError(f"{place}: {len(cells)} cells under {width} names")
            yield line.number, (cells + [""] * width)[:width]


def sheets(lines: Sequence[str], path: str, is_known: Callable[[Sheet], object]) -> list[Sheet]:
    """Return a sheet for each header that `is_known` accepts. Joined files have several."""
    found: list[Sheet] = []
    for number, text in enumerate(lines, 1):
        line = Line(number, text)
        if _HEADER.search(text) and is_known(sheet := _headed_by(line, path)):
            found.append(sheet)
        elif found and text.strip():
            found[-1].lines.append(line)
    return found


def _headed_by(line: Line, path: str) -> Sheet:
    splitter = Splitter.sniffed(path, line.text)
    return Sheet(path, splitter.filled_cells(line), splitter)
