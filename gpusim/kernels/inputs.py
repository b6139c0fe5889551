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
_BROKEN = re.compile(r'(?i)"?(\d\S*$|\d+"?[,;\t|]|#|(nan|n/?a|null|none|inf|-|\?)"?$)')
_INDEX = re.compile(r"((batch|req|request|row|sample|seq|sequence) ?)?(id|idx|index|name|no)?")
"""The heading of a column that only labels the rows. It may be empty, as pandas leaves it."""
_SERIES = re.compile(r"[a-z ]*\d+|(page|block)s?( ?ids?| indices| table)?")
"""The heading of one among many columns of the same kind, such as `p0`."""
_LIST_START = re.compile(r"(\w+\()?\[[\s\[\]]*(-?\d+(\.0+)?\s*([,;\]]|\s-?\d|$)|$)")
_LIST = r"\[([^][]*)\]"
_LISTS = re.compile(rf"(\w+\()?(\[\s*({_LIST}[\s,]*)+\]|({_LIST}[\s,]*)+)(,?\s*\w+=[^][]*)?\)?")
"""Lists, or a list of them, as Python, NumPy and PyTorch print it."""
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
    content = io.BytesIO(read_bytes(path))
    try:
        return np.lib.format.read_array(content, allow_pickle=False)
    except Exception as error:  # NumPy lets through whatever Python's parser makes of the header.
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is no readable .npy array: {cause}") from None


def _text_rows(path: PathLike, column: str | None) -> list[list[int]]:
    """Read delimited text, or lists in brackets."""
    lines = [Line(number, text.strip(" ")) for number, text in content_lines(path)]
    first = _first_data_line(lines, column)
    for at, (number, text) in enumerate(lines):
        if (_BROKEN if at < first else SUMMARY).match(text):
            raise InputError(f"{path}, line {number}: {text[:40]!r} is no title and no row of data")
    data = lines[first:]
    if data and _LIST_START.match(data[0].text):
        return _listed_rows(path, data)
    if column and first == 0 and len(data) > 1 and data[0].text.strip('"') == "0":
        raise InputError(
            f"{path}, line {data[0].number}: 0 may be pandas' header or an empty sequence; "
            f"head the column with {column!r}"
        )
    return _delimited_rows(path, lines[:first], data, column) if data else []


def _listed_rows(path: PathLike, lines: list[Line]) -> list[list[int]]:
    text = " ".join(line.text for line in lines)
    place = f"{path}, from line {lines[0].number}"
    if not _LISTS.fullmatch(text):
        raise InputError(f"{place}: the brackets hold no whole list, or list of lists")
    rows = (re.findall(r"[^\s,;]+", row) for row in re.findall(_LIST, text))
    return [[whole_number(cell, place) for cell in row] for row in rows]


def _delimited_rows(
    path: PathLike, above: list[Line], data: list[Line], column: str | None
) -> list[list[int]]:
    """Read the cells that hold `column`, or pages. `above` are the titles, header and units."""
    splitter = Splitter(path, _delimiter(above[-1].text if above else "", data))
    header, names = _header(splitter, above, column)
    named = [at for at, name in enumerate(names) if column and name in (column, f"{column}s")]
    if named and len(splitter.cells(header)) == 1 and len(data) > 1:
        splitter = Splitter(path, _MARKS[0])  # In one column, a comma is a decimal mark.
    if len(names) < 2 or (column and not named and _is_title(names, splitter, data[0])):
        wanted = slice(None)
    elif named:
        wanted = slice(named[0], named[0] + 1)
    else:
        wanted = slice(_index_columns(names, splitter.place(header.number), column), None)
    rows = []
    for line in data:
        place = splitter.place(line.number)
        if column and len(names) < 2 and _AMBIGUOUS.fullmatch(line.text):
            raise InputError(
                f"{place}: {line.text!r} may be one number or several; use one to a line"
            )
        cells = splitter.filled_cells(line)[wanted] or ([""] if column else [])
        rows.append([whole_number(cell, place) for cell in cells])
    return rows


def _header(splitter: Splitter, above: list[Line], column: str | None) -> tuple[Line, list[str]]:
    """Return the line above the data that is most like a header, and its headings."""
    header, names, likeness = Line(0, ""), [], 0
    for line in above[-1:] if above and _names_column(above[-1], column) else above:
        cells = [_heading(cell) for cell in splitter.filled_cells(line)]
        known = sum(bool(_INDEX.fullmatch(x) or _SERIES.fullmatch(x)) for x in cells if x)
        known = known if len(cells) > 1 else 0
        if known >= likeness:
            header, names, likeness = line, cells, known
    return header, names


def _heading(cell: str) -> str:
    """Return a heading in plain words. Pandas calls an empty one `Unnamed: 0` once it is read."""
    return re.sub(r"^unnamed: 0$|\b[\s.-]+|_", " ", cell.lower()).strip()


def _is_title(names: list[str], splitter: Splitter, row: Line) -> bool:
    """Tell a title that has delimiters from a header, under which a labelled row may lack cells."""
    missing = len(names) - len(splitter.filled_cells(row))
    return missing < 0 or (missing > 0 and not _INDEX.fullmatch(names[0]))


def _index_columns(names: list[str], place: str, column: str | None) -> int:
    """Return how many columns label the rows. Raises InputError unless the others are alike."""
    count = next((at for at, name in enumerate(names[:-1]) if not _INDEX.fullmatch(name)), -1)
    rest = names[count:]
    strangers = [name for name in rest if not _SERIES.fullmatch(name)]
    if strangers and column and len(rest) > 1:
        raise InputError(f"{place} names several columns; head the one to use with {column!r}")
    if 0 < len(strangers) < len(rest):
        raise InputError(
            f"{place}: cannot tell whether the column {strangers[0]!r} holds pages; "
            "delete it, or head it with 'seq' if it comes first and labels the rows"
        )
    return len(names) - len(rest)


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
    if _LIST_START.match(line):
        return True
    cells = [cell.strip(' "') for cell in re.split(r"[,;\t|]", line) if cell.strip(' "')]
    numbers = [
        bool(_NUMBER.match(cell)) and not re.search(r"\d\s+[A-Za-z]", cell) for cell in cells
    ]
    return any(numbers) if column else bool(numbers) and all(numbers)
