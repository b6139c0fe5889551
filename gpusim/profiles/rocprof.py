"""AMD's profilers: rocprof v1, rocprofv3 and rocprofiler-compute. Counters keep their names."""

import math
import re
from collections.abc import Iterator

from gpusim.arch.counters import TIME
from gpusim.profiles.launches import ROCPROF, Launch, Reading, Shape, count
from gpusim.profiles.sheets import Sheet, key
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv

_DISPATCH = ("Dispatch_ID", "Index")
IDS = (*_DISPATCH, "Correlation_Id")
"""The columns that number the launches. Early versions of rocprofv3 have only the last."""
_IN_KIB = ("fetchsize", "writesize")
_NO_METRIC = re.compile(
    r"(|guid|kind|index|kernelname|counter(name|value)|[pt]id|sig|obj|queueindex"
    r"|(dispatch|correlation|gpu|agent|queue|stream|process|thread|kernel)id\d*"
    r"|(dispatch|begin|end|complete)ns|(start|end)timestamp|wavesize\d+|xccindex\d*)"
)
"""Matches the columns of bookkeeping, which rocprofiler-compute repeats for each pass."""


def launches(sheet: Sheet) -> Iterator[Launch]:
    """Read a row for each launch, or from rocprofv3 a row for each launch and counter."""
    dispatch = sheet.getter(*IDS)
    process = sheet.getter("Process_Id", "pid")
    name, counter, value = map(sheet.getter, ("Kernel_Name", "Counter_Name", "Counter_Value"))
    start = sheet.getter("Start_Timestamp", "BeginNs")
    end = sheet.getter("End_Timestamp", "EndNs")
    timed = sheet.column("End_Timestamp", "EndNs") is not None
    grid = [sheet.getter(f"Grid_Size_{axis}") for axis in "XYZ"]
    block = [sheet.getter(f"Workgroup_Size_{axis}") for axis in "XYZ"]
    if sheet.column("Grid_Size_X") is None:
        grid = [sheet.getter("Grid_Size", "grd")]
        block = [sheet.getter("Workgroup_Size", "wgr")]
    columns = [(at, x) for at, x in enumerate(sheet.header) if not _NO_METRIC.fullmatch(key(x))]
    numbered = sheet.column(*_DISPATCH) is not None
    found: dict[tuple[str, int, str], Launch] = {}
    for line, cells in sheet.rows():
        place = sheet.place(line)
        # The kernels of one graph share a correlation id, so there the start tells them apart.
        which = process(cells), count(dispatch(cells), place), "" if numbered else start(cells)
        if (launch := found.get(which)) is None:
            sizes = _sizes([size(cells) for size in grid], [size(cells) for size in block], place)
            launch = found[which] = Launch(which[1], name(cells), ROCPROF, *sizes)
            if timed:
                launch.readings += duration(_between(start(cells), end(cells)))
            launch.readings += [reading(title, cells[at], line) for at, title in columns]
        elif not counter(cells) or any(x.metric == counter(cells) for x in launch.readings):
            raise InputError(f"{place} repeats {counter(cells) or 'the row'} of launch {which[1]}")
        if counter(cells):
            launch.readings.append(reading(counter(cells), value(cells), line))
    return (found[which] for which in sorted(found))


def reading(counter: str, value: str | float, line: int = 0) -> Reading:
    """Make a reading. A counter, named in capitals, gets a unit and so must be a number."""
    unit = "count" if re.match(r"[A-Z]+_", counter) else ""
    return Reading(counter, "KiB" if key(counter) in _IN_KIB else unit, value, line)


def duration(ns: float) -> list[Reading]:
    """Return a launch's time under both of its names. It is missing unless it is positive."""
    return [Reading(name, "ns", ns if ns > 0 else math.nan) for name in ("duration_ns", TIME)]


def shapes(threads: Shape, group: Shape) -> tuple[Shape | None, Shape | None]:
    """Return the grid in CTAs, which AMD gives in threads, and the block."""
    return (tuple(map(cdiv, threads, group)), group) if all(group) else (None, None)


def _sizes(grid: list[str], block: list[str], place: str) -> tuple[Shape | None, Shape | None]:
    if not all(grid + block):
        return None, None
    return shapes(_in_three_dimensions(grid, place), _in_three_dimensions(block, place))


def _in_three_dimensions(extents: list[str], place: str) -> Shape:
    return (*(count(extent, place) for extent in extents), 1, 1)[:3]


def _between(start: str, end: str) -> float:
    """Return the ns between timestamps, or NaN if absent or rounded, as in 8.1097E+14."""
    try:
        return count(end, "") - count(start, "")
    except InputError:
        return math.nan
