"""Remakes fast_mode.json and its table in the docs: how far fast mode is from exact mode.

On the fresh launches, which fast mode was not tuned on. Other GPUs run the same problems with
their own default kernels. The Triton kernels are those of validation/triton.
"""

import json

import numpy as np
from report import DOCS, ROOT, fill_in, table

import gpusim
from gpusim.calibration.compiled import WORKLOAD, compiled_rows, compiled_workload
from gpusim.calibration.measurements import bundled_file, read_measurements
from gpusim.kernels.registry import WORKLOADS
from gpusim.results.accuracy import bound_of
from gpusim.support.files import write_atomically
from gpusim.support.workers import Workers

GPUS = ("h100", "b200", "mi300x")
KINDS = {"all": "All", "sampled": "Lines sampled", "shortened": "Loop shortened too"}


def workload_of(row, arch):
    if row.workload == WORKLOAD:
        return compiled_workload(row)
    tuning = {"registers", "smem_bytes", *WORKLOADS[row.workload].choices(gpusim.load_arch(arch))}
    given = {k: x for k, x in row.params.items() if arch == row.arch or k not in tuning}
    return gpusim.workload(row.workload, **given)


def compared(task):
    row, arch = task
    try:
        work = workload_of(row, arch)
        exact, fast = (
            gpusim.simulate(work, arch, row.cache, fast=x, timing="ttgir") for x in (False, True)
        )
    except gpusim.InputError:
        return None  # such as TMA on AMD
    kind = "shortened" if fast.shortcuts.skipped else "sampled" if fast.shortcuts.taken else "whole"
    return kind, fast.time_us / exact.time_us


def score(ratios):
    errors = np.abs(np.array(ratios) - 1)
    figures = {"mean": errors.mean(), "worst": errors.max(), "bound": bound_of(ratios)}
    return {"count": len(ratios)} | {name: x and round(x, 4) for name, x in figures.items()}


def main():
    rows = read_measurements(bundled_file("h100", "fresh"))
    scores = {}
    sets = {arch: [(row, arch) for row in rows] for arch in GPUS}
    sets["h100 Triton"] = [(row, "h100") for label, row in compiled_rows() if "tiled" not in label]
    with Workers(compared) as workers:
        for label, tasks in sets.items():
            found = [x for x in workers.map(tasks) if x]
            scores[label] = {
                name: score([x for kind, x in found if name in (kind, "all")]) for name in KINDS
            }
    document = json.dumps({"archs": scores}, indent=2)
    write_atomically(ROOT / "validation" / "fast_mode.json", document + "\n")
    cell = "{mean:.1%} / {worst:.1%} ({count})".format_map
    lines = ([arch, *map(cell, kinds.values())] for arch, kinds in scores.items())
    fill_in(DOCS / "speed.md", {"fast": table(["GPU", *KINDS.values()], lines)})


if __name__ == "__main__":
    main()
