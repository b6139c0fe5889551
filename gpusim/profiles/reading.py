"""Tells a profile's format from its content, and makes the table."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from gpusim.profiles import (
    nsight_csv,
    nsight_report,
    nsight_systems,
    nsight_text,
    pytorch_trace,
    rocprof,
    rocprof_json,
    values,
)
from gpusim.profiles.launches import Launch
from gpusim.profiles.numbers import MARKS, decimal_mark
from gpusim.profiles.sheets import Sheet, key, sheets
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.files import PathLike, parse_json, read_text
from gpusim.support.files.text import read_gzipped_text

if TYPE_CHECKING:
    import pandas as pd

MAX_VALUES = 5_000_000
_JSON_READERS = {pytorch_trace.KEY: pytorch_trace.launches, rocprof_json.KEY: rocprof_json.launches}
"""The reader of each JSON format, by a key that only that format has."""


def read_profile(path: PathLike, *, decimal: str | None = None) -> "pd.DataFrame":
    """Read a file from Nsight Compute, Nsight Systems, PyTorch's profiler or rocprof.

    Args:
        path: The file. Its content tells its format.
        decimal: "." or ",", for the rare file whose numbers do not show which mark it uses.

    Returns:
        A row for each launch and a column for each metric, in ns, bytes and hertz. The first
            columns say what ran and where: `id`, `kernel`, `profiler`, `grid`, `block`, `device`,
            `compute_capability` and `kind`. A missing metric is NaN, or has no column.

    Raises:
        InputError: The file is no profile, is damaged, or has ambiguous numbers.
    """
    import pandas as pd

    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a profile, not {type(path).__name__}")
    if decimal not in (None, *MARKS):
        raise unknown("decimal mark", decimal, map(repr, MARKS))
    name = os.fspath(path)
    launches = list[Launch]()
    metrics = set[str]()
    for launch in _launches(name):
        launches.append(launch)
        metrics.update(reading.metric for reading in launch.readings)
        if len(launches) * len(metrics) > MAX_VALUES:
            raise InputError(f"{name} is above the limit of {MAX_VALUES:,} launches times metrics")
    if not metrics:
        raise InputError(f"{name} holds no measured kernel launches")
    readings = (values.bare(reading) for launch in launches for reading in launch.readings)
    mark = decimal or decimal_mark(filter(None, readings), name)
    return pd.DataFrame([values.row(launch, mark, name) for launch in launches])


def _launches(path: str) -> Iterator[Launch]:
    if path.lower().endswith(nsight_report.SUFFIXES):
        yield from nsight_report.launches(path)
        return
    if path.lower().endswith((".nsys-rep", ".qdrep", ".sqlite")):
        raise InputError(f"export {path} first: nsys stats --report cuda_gpu_trace --format csv")
    text = read_gzipped_text(path) if path.lower().endswith(".gz") else read_text(path)
    for marker, reader in _JSON_READERS.items():
        if re.match(r"\s*\{", text) and f'"{marker}"' in text:
            yield from reader(parse_json(text, path), path)
            return
    yield from _printed_launches(text, path)


def _printed_launches(text: str, path: str) -> Iterator[Launch]:
    """Yield the launches of a CSV file or a page of text, among whatever else was printed."""
    text = re.sub(r"\x1b\[[\d;]*m", "", text)  # a terminal's colours
    lines = text.split("\n")
    if found := sheets(lines, path, _reader):
        for sheet in found:
            if reader := _reader(sheet):
                yield from reader(sheet)
    elif printed := list(nsight_text.launches(lines)):
        yield from printed
    else:
        raise InputError(f"{path} is no profile that gpusim reads: {_diagnosis(text)}")


def _reader(sheet: Sheet) -> Callable[[Sheet], Iterable[Launch]] | None:
    """Return the reader for a sheet with this header, or None if it is of no known format."""

    def has(*names: str) -> bool:
        return sheet.column(*names) is not None

    if has("ID") and has(*nsight_csv.NAMES):
        return nsight_csv.details if has("Metric Name") else nsight_csv.raw
    if len(sheet.header) > 1 and key(sheet.header[0]) == "id":
        return nsight_csv.transposed if all(x.isdecimal() for x in sheet.header[1:]) else None
    if has("GrdX") and has("Duration"):
        return nsight_systems.launches
    return rocprof.launches if has(*rocprof.IDS) and has("Kernel_Name") else None


def _diagnosis(text: str) -> str:
    """Return the likeliest reason why a text holds no launches."""
    if complaint := re.search(r"==ERROR== .{1,200}|==WARNING== No kernels.{1,100}", text):
        return f"the profiler said: {complaint[0]}"
    if "Invocations" in text:
        return "it is a summary; export it again without --print-summary"
    return (
        "expected Nsight Compute's details or raw page, Nsight Systems' cuda_gpu_trace as CSV, "
        "PyTorch's Chrome trace, rocprofv3's JSON, "
        "or a CSV file of rocprof's with a row for each dispatch"
    )
