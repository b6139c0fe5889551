"""A profiled launch, as the reader of every format hands it over."""

import re
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from gpusim.support.files.numbers import whole_number

NSIGHT_COMPUTE = "Nsight Compute"
NSIGHT_SYSTEMS = "Nsight Systems"
PYTORCH = "PyTorch's profiler"
ROCPROF = "rocprof"
TRACERS = (NSIGHT_SYSTEMS, PYTORCH)
"""The profilers that time a launch in its place, with the caches as the program left them."""

Shape = tuple[int, ...]


class Reading(NamedTuple):
    """A value as the file has it. Text stays text until the whole file has shown its locale."""

    metric: str
    unit: str
    value: str | float
    line: int = 0
    """Where a value that is still text stands, for errors."""


@dataclass
class Launch:
    """One profiled launch. Every field but `readings` is a column, and None means unknown."""

    id: int
    kernel: str
    profiler: str
    grid: Shape | None = None
    """The grid in CTAs, even where the profiler counts threads."""
    block: Shape | None = None
    device: str | None = None
    compute_capability: str | None = None
    kind: str = "kernel"
    """"kernel"; or "range" or "graph", which hold any number of kernels."""
    readings: list[Reading] = field(default_factory=list)


IDENTITY = tuple(column.name for column in fields(Launch) if column.name != "readings")


def count(text: str, place: str) -> int:
    """Parse an id or an extent. It is whole, so `1,600` and `1.600` both mean 1600."""
    return whole_number(re.sub(r"^([1-9]\d{0,2})[.,](\d{3})$", r"\1\2", text), place)


def shape(text: str) -> Shape | None:
    """Parse `(8, 64, 64)` or the GUI's `8,   64,   64`. An extent's digits may be grouped."""
    extents = re.split(r"[,;] +" if re.search(r"[,;] ", text) else "[,;]", text.strip("() "))
    digits = [re.sub(r"[\s.,'\u2019](?=\d{3})", "", extent.strip()) for extent in extents]
    if len(digits) == 3 and all(re.fullmatch(r"\d{1,12}", extent) for extent in digits):
        return tuple(map(int, digits))
    return None


def compute_capability(text: str) -> str | None:
    """Return a version such as "9.0", which a spreadsheet may have made 9 or 9,0."""
    found = re.fullmatch(r"(\d{1,2})(?:[.,](\d)0*)?", text)
    return f"{found[1]}.{found[2] or 0}" if found else None


def kind_of(name: str) -> str:
    """Return what was profiled, which Nsight Compute writes in place of a kernel's name."""
    return name if name in ("range", "graph", "cmdlist") else "kernel"
