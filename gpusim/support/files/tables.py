"""The one reader of delimited text, as programs and spreadsheets write it."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpusim.support.diagnostics import InputError
from gpusim.support.files.text import PathLike, read_text

SUMMARY = re.compile(r"\"?(total|sum|average|mean)\b", re.IGNORECASE)
_DELIMITERS = ";\t|, "
"""In order of preference: commas and spaces also occur inside cells."""
_SNIFFED_CHARACTERS = 1000
_TITLE_LINES = 50
_COMMENT = re.compile(r'[ "]*#(?!N/A|[A-Z/0]+[!?]|##+[ "]*$)')
"""A spreadsheet's #N/A or #REF! is a broken value, not a comment."""


class Line(NamedTuple):
    """A line of a file. Lines are numbered from 1."""

    number: int
    text: str


@dataclass(frozen=True)
class Splitter:
    """Splits the lines of one table into cells."""

    path: PathLike
    delimiter: str

    @classmethod
    def sniffed(cls, path: PathLike, sample: str) -> "Splitter":
        """Return the splitter for a table that has the line `sample`, such as its header."""
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        try:
            return cls(path, sniffer.sniff(sample[:_SNIFFED_CHARACTERS], _DELIMITERS).delimiter)
        except csv.Error:  # the line is a single cell
            return cls(path, _DELIMITERS[0])

    def place(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def cells(self, line: Line) -> list[str]:
        """Return a line's cells, without their quotes and the spaces around them."""
        reader = csv.reader([line.text.strip(" ")], delimiter=self.delimiter, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            raise InputError(f"{self.place(line.number)}: {error}") from None
        return [cell.strip() for cell in cells]

    def filled_cells(self, line: Line) -> list[str]:
        """Return a line's cells without the empty ones that a spreadsheet adds at the end."""
        cells = self.cells(line)
        while cells and not cells[-1]:
            cells.pop()
        return cells


def content_lines(path: PathLike) -> list[Line]:
    """Return a file's lines, without blank rows and `#` comments."""
    return [
        Line(number, line)
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if line.strip(_DELIMITERS + '"\u00a0') and not _COMMENT.match(line)
    ]


def read_rows(path: PathLike, required: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place in the file, and its cells by column name in snake case.

    The header is the first line that names all the `required` columns. Titles above it are skipped.
    """
    lines = content_lines(path)
    for at, line in enumerate(lines[:_TITLE_LINES]):
        splitter = Splitter.sniffed(path, line.text)
        header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in splitter.cells(line)]
        if set(required) <= set(header):
            return _rows(splitter, header, lines[at + 1 :])
    raise InputError(f"{path} has no header line with the columns {', '.join(required)}")


def _rows(
    splitter: Splitter, header: list[str], lines: Sequence[Line]
) -> Iterator[tuple[str, dict[str, str]]]:
    for name in header:
        if name and header.count(name) > 1:
            raise InputError(f"{splitter.path} has two columns named {name!r}")
    for line in lines:
        place = splitter.place(line.number)
        cells = splitter.cells(line)
        if any(cells[len(header) :]):
            raise InputError(f"{place}: {len(cells)} cells under {len(header)} column names")
        if [cell.lower() for cell in cells] != header:  # joined files repeat their header
            yield place, dict(zip(header, cells + [""] * len(header), strict=False))


def inert(text: str) -> str:
    """Return the text so that a spreadsheet does not run it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
