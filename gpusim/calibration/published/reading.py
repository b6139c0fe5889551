"""Finds the tables in a folder, and turns their rows into measurements."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpusim.calibration.measurements import Measurement
from gpusim.calibration.published import b200_kernels, b200_micro, mi300x_kernels, mi300x_micro
from gpusim.calibration.published.table import Row
from gpusim.profiles.numbers import meanings
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike
from gpusim.support.files.tables import SUMMARY, read_rows
from gpusim.support.files.validation import validated

TABLES: dict[str, type[Row]] = {
    table.stem: table
    for module in (b200_micro, b200_kernels, mi300x_micro, mi300x_kernels)
    for table in module.TABLES
}
MAX_ROWS = 100_000

_Cells = dict[str, str]


def _files(path: PathLike) -> list[Path]:
    """Return the table at `path`, or the tables in that folder and in those directly below it."""
    path = Path(path)
    if not path.is_dir():
        if path.suffix.lower() == ".csv" and path.stem.lower() not in TABLES:
            raise InputError(f"{path} is none of the tables that gpusim knows: {', '.join(TABLES)}")
        return [path] if path.stem.lower() in TABLES else []
    found = [x for x in (*path.glob("*"), *path.glob("*/*")) if x.suffix.lower() == ".csv"]
    return [x for stem in TABLES for x in sorted(found) if x.stem.lower() == stem]


def read_tables(path: PathLike) -> Iterator[Measurement]:
    """Yield a measurement for each row of the public tables at `path`."""
    for file in _files(path):
        table = TABLES[file.stem.lower()]
        rows = list(_dispatches(file) if table is mi300x_micro.Copy else _rows(file, table))
        if not 0 < len(rows) <= MAX_ROWS:
            raise InputError(f"{file} has {len(rows):,} rows, not 1 to {MAX_ROWS:,}")
        for number, (place, fields) in enumerate(rows, 1):
            row = validated(table, fields, place)
            yield Measurement(
                id=f"{table.kind} row {number}",
                arch=table.arch,
                family=row.family(),
                workload=table.stem,
                params=row.model_dump(),
                counters={**row.measured()},
            )


def _rows(file: Path, table: type[Row]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row's place, and the values of the fields that its table needs."""
    rows = list(read_rows(file, table.model_fields))
    fields = table.model_fields
    mark = _decimal_mark(rows)
    for place, cells in rows:
        if any(map(SUMMARY.match, cells.values())):
            raise InputError(f"{place}: a summary is no measurement; remove that row")
        yield (
            place,
            {
                x: cells[x].lower() if field.annotation is str else _value(cells[x], mark, place)
                for x, field in fields.items()
            },
        )


def _dispatches(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the launches of the table that has a row for each counter."""
    rows = list(read_rows(file, ("counter", "dispatch_0")))
    mark = _decimal_mark(rows)
    for column in (x for _, cells in rows[:1] for x in cells if x.startswith("dispatch_")):
        counters = {x["counter"]: _value(x[column], mark, place) for place, x in rows if x[column]}
        yield f"{file}, {column}", {"counters": counters}


def _decimal_mark(rows: list[tuple[str, _Cells]]) -> str | None:
    """Return the one decimal mark of a table's unmistakable numbers, or None."""
    found = (meanings(text) for _, cells in rows for text in cells.values())
    marks = {mark for each in found if len(each) == 1 for mark in each}
    return marks.pop() if len(marks) == 1 else None


def _value(text: str, mark: str | None, place: str) -> int | float | str:
    found = meanings(text)
    if len(set(found.values())) > 1 and mark is None and "," in text:
        raise InputError(f"{place}: {text} could be a fraction or thousands; write it plainly")
    if not found:
        return text.lower()
    number = found.get(mark or ".", next(iter(found.values())))
    return int(number) if number == int(number) else float(number)
