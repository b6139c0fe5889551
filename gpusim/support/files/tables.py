"""Delimited text, as programs and spreadsheets write it."""

import csv
import re
from collections.abc import Collection, Iterator
from decimal import Decimal

from gpusim.support.diagnostics import InputError
from gpusim.support.files.text import PathLike, read_text

SUMMARY = re.compile(r"\"?(total|sum|average|mean)\b", re.IGNORECASE)
_DELIMITERS = ",;\t| "
_TITLE_LINES = 50
_WHOLE = re.compile(r"[+-]?\d{1,20}([.,]0{1,2})?")
_COMMENT = re.compile(r'[ "]*#(?!N/A|[A-Z/0]+[!?]|##+[ "]*$)')
"""A spreadsheet's #N/A or #REF! is a broken value, not a comment."""
_SCIENTIFIC = re.compile(r"\d\.?\d{0,20}[eE]\+?\d{1,2}")
_HEX = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_GROUPED = re.compile(r"\d{1,3}(?:([ '_\u00a0\u202f])\d{3}(?:\1\d{3})*|([.,])\d{3}(?:\2\d{3})+)")


def content_lines(path: PathLike) -> list[tuple[int, str]]:
    """Numbered lines, without blank rows and `#` comments."""
    return [
        (number, line)
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if line.strip(_DELIMITERS + '"\u00a0') and not _COMMENT.match(line)
    ]


def read_rows(path: PathLike, required: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and its cells by column. Titles above the header are passed over."""
    lines = content_lines(path)
    for at, (number, line) in enumerate(lines[:_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            cells = split_cells(line, delimiter, f"{path}, line {number}")
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            if set(required) <= set(header):
                return _rows(path, lines[at + 1 :], header, delimiter)
    raise InputError(f"{path} has no header line with the columns {', '.join(required)}")


def _rows(
    path: PathLike, lines: list[tuple[int, str]], header: list[str], delimiter: str
) -> Iterator[tuple[str, dict[str, str]]]:
    for name in header:
        if name and header.count(name) > 1:
            raise InputError(f"{path} has two columns named {name!r}")
    for number, line in lines:
        place = f"{path}, line {number}"
        cells = split_cells(line, delimiter, place)
        if any(cells[len(header) :]):
            raise InputError(f"{place}: {len(cells)} cells under {len(header)} column names")
        if [cell.lower() for cell in cells] != header:  # joined files repeat their header
            yield place, dict(zip(header, cells + [""] * len(header), strict=False))


def split_cells(line: str, delimiter: str, place: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{place}: {error}") from None
    return [cell.strip() for cell in cells]


def whole_number(text: str, place: str) -> int:
    """Decimal or 0x-hexadecimal. `1,234` could be a fraction, so it is refused."""
    if _HEX.fullmatch(text):
        return int(text, 16)
    if _WHOLE.fullmatch(text):
        return int(re.split(r"[.,]", text)[0])
    if _SCIENTIFIC.fullmatch(text):
        digits = Decimal(text)
        # With fewer digits than places, a spreadsheet has rounded it.
        if digits == int(digits) and int(digits.as_tuple().exponent) <= 0:
            return int(digits)
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    raise InputError(f"{place}: expected a whole number in plain digits, found {text[:40]!r}")


def inert(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
