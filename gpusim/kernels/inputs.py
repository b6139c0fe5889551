"""A user's own lengths and page tables, from files."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, read_json
from gpusim.support.files.tables import SUMMARY, content_lines, split_cells, whole_number
from gpusim.support.files.text import read_bytes

_NUMBER = re.compile(r"[+-]?\d")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}(,\d{3}|([, ]\d{3})*[, ]0\d\d([, ]\d{3})*)")
_BROKEN = re.compile(r"\"?(\d\S*$|#|(nan|n/?a|null|none|inf|-|\?)\"?$)", re.IGNORECASE)
_INDEX_NAMES = ("", "id", "index", "request", "row", "seq", "seq_id", "sequence")


def read_lengths(path: PathLike) -> list[int]:
    """One row or one column of numbers, or the column headed `length`."""
    rows = read_integer_rows(path, "length")
    if len(rows) > 1 and any(len(row) > 1 for row in rows):
        raise InputError(f"{path} has several columns; head the one to use with 'length'")
    return [length for row in rows for length in row]


def read_table(path: PathLike) -> Any:
    """An array of whole numbers. Shorter rows are filled up with zeros."""
    if Path(path).suffix.lower() == ".npy":
        return _array(path)
    rows = read_integer_rows(path)
    width = max(map(len, rows))
    return np.array([[*row, *[0] * (width - len(row))] for row in rows])


def read_integer_rows(path: PathLike, column: str | None = None) -> list[list[int]]:
    """Rows of whole numbers from `.npy`, `.json` or delimited text; they may differ in length."""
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
    lines = [(number, line.strip(" []")) for number, line in content_lines(path)]
    first = next((at for at, (_, line) in enumerate(lines) if _is_data(line, column)), len(lines))
    if lines[first:] and re.match(r"[,;\t]0\b", lines[first][1]):  # pandas numbers its columns
        first += 1
    for at, (_, line) in enumerate(lines[:first] if column else ()):
        if re.search(rf'(^|[,;\t|])[ "]*{column}s?[ "]*($|[,;\t|])', line, re.IGNORECASE):
            first = at + 1  # whatever follows the header is data, readable or not
    for at, (number, line) in enumerate(lines):
        if (_BROKEN if at < first else SUMMARY).match(line):
            raise InputError(f"{path}, line {number}: {line[:40]!r} is no title and no row of data")
    header = lines[first - 1][1] if first else ""
    sample = "\n".join(line for _, line in lines[first:])
    marks = [mark for mark in ";\t|," if mark in sample or mark in header]
    delimiter = max(marks, key=lambda mark: (mark in sample, mark in header), default=" ")
    names = [name.lower() for name in split_cells(header, delimiter, str(path))] if header else []
    named = [at for at, name in enumerate(names) if column and name in (column, f"{column}s")]
    indexed = not column and len(names) > 1 and names[0] in _INDEX_NAMES
    rows = []
    for number, line in lines[first:]:
        place = f"{path}, line {number}"
        if column and len(names) < 2 and _AMBIGUOUS.fullmatch(line):
            raise InputError(f"{place}: {line!r} may be one number or several; use one to a line")
        one_column = named and len(names) == 1 and len(lines) - first > 1
        cells = split_cells(line, ";" if one_column else delimiter, place)
        while cells and not cells[-1]:
            cells.pop()
        if named and len(names) > 1:
            cells = cells[named[0] : named[0] + 1] or [""]
        rows.append([whole_number(cell, place) for cell in cells[indexed:]])
    return rows


def _is_data(line: str, column: str | None) -> bool:
    """Titles and headers come first. A row of lengths may carry names; one of pages may not."""
    cells = [cell.strip(' "') for cell in re.split(r"[,;\t|]", line) if cell.strip(' "')]
    numbers = [
        bool(_NUMBER.match(cell)) and not re.search(r"\d\s+[A-Za-z]", cell) for cell in cells
    ]
    return any(numbers) if column else bool(numbers) and all(numbers)
