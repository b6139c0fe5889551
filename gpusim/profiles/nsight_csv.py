"""Nsight Compute's CSV: the details page, the raw page, and the GUI's exports."""

from collections.abc import Iterable, Iterator

from gpusim.profiles.labels import METRICS, metric_name
from gpusim.profiles.launches import (
    NSIGHT_COMPUTE,
    Launch,
    Reading,
    compute_capability,
    count,
    kind_of,
    shape,
)
from gpusim.profiles.sheets import Sheet, key
from gpusim.profiles.units import split_unit
from gpusim.support.diagnostics import InputError

NAMES = ("Kernel Name", "Demangled Name", "Function Name")
_SHAPES = ("Grid Size", "Block Size")


def details(sheet: Sheet) -> Iterator[Launch]:
    """Read the details page: a row for each launch and metric, and some that hold advice."""
    value_at = sheet.column("Metric Value")
    if value_at is None or sheet.column("Metric Unit") is None:
        raise InputError(f"{sheet.path} lacks the column Metric Unit or Metric Value")
    section, label, unit, rule = (
        sheet.getter(name) for name in ("Section Name", "Metric Name", "Metric Unit", "Rule Name")
    )
    identity = [sheet.getter("ID"), sheet.getter("Process ID"), sheet.getter(*NAMES)]
    launches: dict[tuple[str, ...], Launch] = {}
    for line, cells in sheet.rows(least=value_at + 1):
        which = tuple(cell(cells) for cell in identity)
        if which not in launches:
            launches[which] = _launch(zip(sheet.header, cells, strict=True), sheet.place(line))
        if label(cells):
            if rule(cells).isdigit():
                raise InputError(f"{sheet.place(line)}: a comma splits the value; quote it")
            metric = metric_name(label(cells), unit(cells), section(cells))
            launches[which].readings.append(Reading(metric, unit(cells), cells[value_at], line))
    yield from launches.values()


def raw(sheet: Sheet) -> Iterator[Launch]:
    """Read the raw page: a row for each launch, with units in the second row or the header."""
    columns = [split_unit(title) for title in sheet.header]
    launch_id = sheet.getter("ID")
    has_units = any(unit for _, unit in columns)
    metrics = [_metric(*column) for column in columns]
    for line, cells in sheet.rows():
        if not launch_id(cells) and not any(cell[:1].isdigit() for cell in cells):
            columns = [(name, unit) for (name, _), unit in zip(columns, cells, strict=True)]
            metrics = [_metric(*column) for column in columns]
            has_units = True
            continue
        if not has_units:
            raise InputError(f"{sheet.place(line)}: the row of units under the header is missing")
        launch = _launch(zip(sheet.header, cells, strict=True), sheet.place(line))
        launch.readings = [
            Reading(metric, unit, cell, line)
            for metric, (_, unit), cell in zip(metrics, columns, cells, strict=True)
            if metric
        ]
        yield launch


def transposed(sheet: Sheet) -> Iterator[Launch]:
    """Read the GUI's raw page: a row for each metric, and a column for each launch."""
    rows = [(line.number, sheet.splitter.cells(line)) for line in sheet.lines]
    width = len(sheet.header)
    for line, cells in rows:
        if any(cells[width:]) and _metric(*split_unit(cells[0])):
            raise InputError(f"{sheet.place(line)}: more values than launches; quote any commas")
        cells += [""] * width
    for at in range(1, width):
        named = [("ID", sheet.header[at]), *((cells[0], cells[at]) for _, cells in rows)]
        launch = _launch(named, sheet.path)
        for line, cells in rows:
            name, unit = split_unit(cells[0])
            if metric := _metric(name, unit):
                launch.readings.append(Reading(metric, unit, cells[at], line))
        yield launch


def _metric(name: str, unit: str) -> str | None:
    """Return a column's metric, or None if it describes the launch or the session."""
    if name in _SHAPES or ":" in name.partition("__")[0].removeprefix("pmsampling:"):
        return None
    is_metric = ("_" in name and " " not in name) or name in METRICS or name == "Memory Throughput"
    return metric_name(name, unit) if is_metric else None


def _launch(named: Iterable[tuple[str, str]], place: str) -> Launch:
    cells = {key(title): cell for title, cell in named if "__" not in title}
    kernel = next(filter(None, (cells.get(key(name)) for name in NAMES)), "")
    grid, block = (shape(cells.get(key(name), "")) for name in _SHAPES)
    return Launch(
        count(cells["id"], f"{place}, ID"),
        kernel,
        NSIGHT_COMPUTE,
        grid,
        block,
        cells.get("devicename") or None,
        compute_capability(cells.get("cc", "")),
        kind_of(kernel),
    )
