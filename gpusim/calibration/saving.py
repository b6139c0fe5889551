"""Adds a profiled workload to a file of measurements."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpusim.calibration.measurements import FILE_NAME, read_measurements
from gpusim.calibration.metrics import METRICS
from gpusim.kernels import workload
from gpusim.results import Result
from gpusim.support.diagnostics import GpusimError, InputError
from gpusim.support.files import PathLike, read_text, write_atomically
from gpusim.trace.workload import Plan

_LOCAL_EVIDENCE = ("spilling", "stack_size", "local_loads", "local_stores")


def save_measurement(
    path: PathLike,
    result: Result,
    plan: Plan,
    kernels: Sequence[str],
    measured: Mapping[str, float],
) -> str:
    """Append a row and return its id, a hash of its content: saving twice adds one row."""
    if not _can_be_rebuilt(result, plan):
        raise InputError(
            f"cannot save {result.workload}: a measurement is simulated again from a name and "
            "parameters, so it must be a built-in workload, without a page table of its own"
        )
    row = {
        "arch": result.arch.name,
        "family": plan.family or f"{result.workload}_variant",
        "workload": result.workload,
        "params": result.parameters,
        "cache": result.cache,
        "kernel": "; ".join(kernels),
        "counters": {
            name: int(value) if value == int(value) else value
            for name, value in measured.items()
            if name in METRICS or name in result.counters or any(x in name for x in _LOCAL_EVIDENCE)
        },
    }
    row_id = f"{result.workload}-{hashlib.sha256(json.dumps(row).encode()).hexdigest()[:8]}"
    path = Path(path) / FILE_NAME if os.path.isdir(path) else path
    old = read_text(path).rstrip() if os.path.isfile(path) else ""
    # Reading it first also keeps a row from being added to some other kind of file.
    if not (old and any(saved.id == row_id for saved in read_measurements(path))):
        line = json.dumps({"id": row_id} | row, separators=(",", ":"))
        write_atomically(path, f"{old}\n{line}\n" if old else f"{line}\n")
    return row_id


def _can_be_rebuilt(result: Result, plan: Plan) -> bool:
    """Say whether the workload's name and parameters alone give the same traces again."""
    try:
        again = workload(result.workload, **result.parameters)(result.arch)
    except GpusimError:
        return False
    return [x.model_dump_json() for x in again] == [x.model_dump_json() for x in plan.traces]
