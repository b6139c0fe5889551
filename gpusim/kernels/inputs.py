"""Reads a user's own sequence lengths and page tables from files."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, read_json
from gpusim.support.files.numbers import whole_number
from gpusim.support.files.tables import SUMMARY, Line, Splitter, content_lines
from gpusim.support.files.text import read_bytes

_NUMBER = re.compile(r"[+-]?\d")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}(,\d{3}|([, ]\d{3})*[, ]0\d\d([, ]\d{3})*)")
_BROKEN = re.compile(r"\"?(\d\S*$|#|(nan|n/?a|null|none|inf|-|\?)\"?$)", re.IGNORECASE)
_INDEX_NAMES = ("", "id", "index", "request", "row", "seq", "seq_id", "sequence")
_MARKS = ";\t|,"
"""The delimiters, in order of preference. A file with none of them is split at spaces."""


def read_lengths(path: PathLike) -> list[int]:
    """Read a file's one row or one column of numbers, or its column headed `length`."""
    rows = read_integer_rows(path, "length")
    if len(rows) > 1 and any(len(row) > 1 for row in rows):
        raise InputError(f"{path} has several columns; head the one to use with 'length'")
    return [length for row in rows for length in row]


def read_table(path: PathLike) -> Any:
    """Read an array of whole numbers. Shorter rows are filled up with zeros."""
    if Path(path).suffix.lower() == ".npy":
        return _array(path)
    rows = read_integer_rows(path)
    width = max(map(len, rows))
    return np.array([[*row, *[0] * (width - len(row))] for row in rows])


def read_integer_rows(path: PathLike, column: str | None = None) -> list[list[int]]:
    """Read rows of whole numbers, which may differ in length, from `.npy`, `.json` or text."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npy", ".json"):
        rows = _text_rows(path, column)
    else:
        data = _array(path).tolist() if suffix == ".npy" else read_json(path)
        rows = data if isinstance(data, list) and data and isinstance(data[0], list) else [data]
        if not all(isinstance(row, list) and all(type(n) is int for n in row) for row in rows):
            raise InputError(f"{path} must hold a list of whole numbers, or a list of such lists")
    if not any(rows):
        raise InputError(f"{path} holds no numbers")
    return rows


def _array(path: PathLike) -> Any:
    try:
        return np.lib.format.read_array(io.BytesIO(read_bytes(path)), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError) as error:
        raise InputError(f"{path} is no readable .npy array: {error}") from None


def _text_rows(path: PathLike, column: str | None) -> list[list[int]]:
    """Read delimited text, and keep only `column` if a header names it among others."""
    lines = [Line(number, text.strip(" []")) for number, text in content_lines(path)]
    first = _first_data_line(lines, column)
    for at, (number, text) in enumerate(lines):
        if (_BROKEN if at < first else SUMMARY).match(text):
            raise InputError(f"{path}, line {number}: {text[:40]!r} is no title and no row of data")
    data = lines[first:]
    header = lines[first - 1] if first else Line(0, "")
    splitter = Splitter(path, _delimiter(header.text, data))
    names = [name.lower() for name in splitter.cells(header)]
    named = [at for at, name in enumerate(names) if column and name in (column, f"{column}s")]
    if named and len(names) == 1 and len(data) > 1:  # one column, where a comma is a decimal mark
        splitter = Splitter(path, _MARKS[0])
    has_index = not column and len(names) > 1 and names[0] in _INDEX_NAMES
    rows = []
    for line in data:
        place = splitter.place(line.number)
        if column and len(names) < 2 and _AMBIGUOUS.fullmatch(line.text):
            raise InputError(
                f"{place}: {line.text!r} may be one number or several; use one to a line"
            )
        cells = splitter.filled_cells(line)
        if named and len(names) > 1:
            cells = cells[named[0] : named[0] + 1] or [""]
        elif has_index:
            cells = cells[1:]
        rows.append([whole_number(cell, place) for cell in cells])
    return rows


def _first_data_line(lines: list[Line], column: str | None) -> int:
    """Return the index of the first line below the titles and the header."""
    first = next((at for at, line in enumerate(lines) if _is_data(line.text, column)), len(lines))
    if lines[first:] and re.match(r"[,;\t]0\b", lines[first].text):  # pandas numbers its columns
        first += 1
    headers = [at for at, line in enumerate(lines[:first]) if _names_column(line, column)]
    return headers[-1] + 1 if headers else first  # what follows a header is data, readable or not


def _names_column(line: Line, column: str | None) -> bool:
    cell = rf'(^|[,;\t|])[ "]*{column}s?[ "]*($|[,;\t|])'
    return bool(column and re.search(cell, line.text, re.IGNORECASE))


def _delimiter(header: str, data: list[Line]) -> str:
    """Return the rows' delimiter. If they hold several, the header's wins."""
    rows = "\n".join(line.text for line in data)
    marks = [mark for mark in _MARKS if mark in rows or mark in header]
    return max(marks, key=lambda mark: (mark in rows, mark in header), default=" ")


def _is_data(line: str, column: str | None) -> bool:
    """Tell data from a title or header. A row of lengths may carry names; one of pages may not."""
    cells = [cell.strip(' "') for cell in re.split(r"[,;\t|]", line) if cell.strip(' "')]
    numbers = [
        bool(_NUMBER.match(cell)) and not re.search(r"\d\s+[A-Za-z]", cell) for cell in cells
    ]
    return any(numbers) if column else bool(numbers) and all(numbers)
