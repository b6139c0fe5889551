"""The tables in a delimited file, among whatever else the profiled program printed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from gpusim.profiles.units import split_unit
from gpusim.support.diagnostics import InputError
from gpusim.support.files.tables import split_cells

_DELIMITERS = ",;\t|"
_HEADER = re.compile(r"(?i)(kernel|function|demangled).?name|Grd.?X|^\W*ID\W*[,;\t|]\W*\d")
"""Every format's header passes this, which spares splitting each line four ways."""


def key(title: str) -> str:
    """A column's name without its unit, case and spacing, which differ between versions."""
    return re.sub(r"[\s_-]", "", split_unit(title)[0].lower())


@dataclass
class Sheet:
    path: str
    header: list[str]
    delimiter: str
    lines: list[tuple[int, str]] = field(default_factory=list)
    """What follows the header, numbered."""

    def column(self, *names: str) -> int | None:
        keys = [key(title) for title in self.header]
        return next((keys.index(key(name)) for name in names if key(name) in keys), None)

    def getter(self, *names: str) -> Callable[[Sequence[str]], str]:
        """A row's cell under the first of these names, or "" if the sheet has none of them."""
        at = self.column(*names)
        return lambda cells: "" if at is None else cells[at]

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def rows(self, least: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Rows of at least `least` cells, padded to the header. Stray output is passed over."""
        width = len(self.header)
        least = least or width
        for number, line in self.lines:
            cells = split_cells(line, self.delimiter, self.place(number))
            if not any(cells) or (len(cells) <= least / 2 and not re.match(r'"\d+"', line)):
                continue
            if len(cells) < least or (len(cells) == least and line.count('"') % 2):
                raise InputError(f"{self.place(number)} is cut short")
            if any(cells[width:]):
                raise InputError(f"{self.place(number)}: {len(cells)} cells under {width} names")
            yield number, (cells + [""] * width)[:width]


def sheets(lines: Sequence[str], path: str, known: Callable[[Sheet], object]) -> list[Sheet]:
    """A sheet for each known header: joined files have several."""
    found: list[Sheet] = []
    for number, line in enumerate(lines, 1):
        if sheet := _HEADER.search(line) and _sheet(line, number, path, known):
            found.append(sheet)
        elif found and line.strip():
            found[-1].lines.append((number, line))
    return found


def _sheet(line: str, number: int, path: str, known: Callable[[Sheet], object]) -> Sheet | None:
    for delimiter in _DELIMITERS:
        if delimiter in line:
            header = split_cells(line, delimiter, f"{path}, line {number}")
            while header and not header[-1]:
                header.pop()
            if known(sheet := Sheet(path, header, delimiter)):
                return sheet
    return None
