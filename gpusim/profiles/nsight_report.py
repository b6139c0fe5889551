"""Nsight Compute's binary reports, through NVIDIA's own reader."""

import importlib
import math
import os
from collections.abc import Iterator
from typing import Any

from gpusim.profiles.launches import NSIGHT_COMPUTE, Launch, Reading
from gpusim.support.diagnostics import InputError
from gpusim.support.files.text import read_bytes

SUFFIXES = (".ncu-rep", ".ncu-repz", ".nsight-cuprof-report")


def launches(path: str) -> Iterator[Launch]:
    read_bytes(path)  # for the same limit and messages as any other file
    try:
        library = importlib.import_module("ncu_report")
    except ImportError:
        raise InputError(
            f"reading {path} needs `pip install 'gpusim[ncu]'`; or export it with "
            "`ncu --import FILE --page raw --csv`"
        ) from None
    try:
        report = library.load_report(os.path.abspath(path))
        actions = [action for stream in report for action in stream]
        found = [_launch(index, action) for index, action in enumerate(actions)]
    except Exception as error:  # the library documents no exceptions of its own
        raise InputError(f"{path} is not a readable Nsight Compute report: {error}") from None
    if not found:
        raise InputError(f"{path} holds no launches: it is damaged, or nothing was profiled")
    yield from found


def _launch(index: int, action: Any) -> Launch:
    kinds = {action.WorkloadType_KERNEL: "kernel", action.WorkloadType_GRAPH: "graph"}
    kind = kinds.get(action.workload_type(), "range")
    launch = Launch(index, action.name(action.NameBase_DEMANGLED), NSIGHT_COMPUTE, kind=kind)
    for name in action.metric_names():
        if not name.startswith(("breakdown:", "group:")):  # lists of other metrics' names
            metric = action.metric_by_name(name)
            value = metric.value() if metric.has_value() else None
            launch.readings.append(
                Reading(name, metric.unit(), math.nan if value is None else value, 0)
            )
    return launch
