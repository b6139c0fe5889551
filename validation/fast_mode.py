"""Remakes fast_mode.json and its table in the docs: how far fast mode is from exact mode.

On the fresh launches, which fast mode was not tuned on, and some large ones. Other GPUs run the
same problems with their own default kernels. The Triton kernels are those of validation/triton.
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
KINDS["thinned"] = "CTAs or tiles left out too"
LARGE = [
    *(
        ("gemm", {"m": m, "n": n, "k": k})
        for m, n, k in ((24576, 16384, 1024), (16384, 32768, 2048))
    ),
    ("gemm", {"m": 16384, "n": 16384, "k": 4096, "block_m": 128, "block_n": 128, "stages": 3}),
    ("grouped_gemm", {"lengths": [300 * (1 + x % 13) for x in range(64)], "n": 4096, "k": 2048}),
    ("ragged_attention", {"lengths": [8192] * 6}),
    ("ragged_attention", {"lengths": [16384, 500, 9000, 3000, 12000], "head_dim": 64}),
    ("ragged_attention", {"lengths": [300 + 170 * x for x in range(40)], "causal": False}),
    ("paged_attention", {"lengths": [16384] * 192}),
    (
        "paged_attention",
        {"lengths": [500 + 9973 * x % 20000 for x in range(256)], "split_len": 512},
    ),
    ("transpose", {"rows": 32768, "cols": 32768}),
]
"""Launches that are long enough to be thinned, which few of the measured ones are."""


def workload_of(row, arch):
    if isinstance(row, tuple):
        return gpusim.workload(row[0], **row[1])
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
            gpusim.simulate(work, arch, getattr(row, "cache", "cold"), fast=x, timing="ttgir")
            for x in (False, True)
        )
    except gpusim.InputError:
        return None  # such as TMA on AMD
    kind = "shortened" if fast.shortcuts.skipped else "sampled" if fast.shortcuts.taken else "whole"
    kind = "thinned" if fast.shortcuts.thinned else kind
    return kind, fast.time_us / exact.time_us


def score(ratios):
    errors = np.abs(np.array(ratios) - 1)
    figures = {"mean": errors.mean(), "worst": errors.max(), "bound": bound_of(ratios)}
    return {"count": len(ratios)} | {name: x and round(x, 4) for name, x in figures.items()}


def main():
    rows = read_measurements(bundled_file("h100", "fresh"))
    scores = {}
    sets = {arch: [(row, arch) for row in (*LARGE, *rows)] for arch in GPUS}
    sets["h100 Triton"] = [(row, "h100") for label, row in compiled_rows() if "tiled" not in label]
    with Workers(compared) as workers:
        for label, tasks in sets.items():
            found = [x for x in workers.map(tasks) if x]
            ratios = {name: [x for kind, x in found if name in (kind, "all")] for name in KINDS}
            scores[label] = {name: score(x) for name, x in ratios.items() if x}
    document = json.dumps({"archs": scores}, indent=2)
    write_atomically(ROOT / "validation" / "fast_mode.json", document + "\n")
    cell = "{mean:.1%} / {worst:.1%} ({count})".format_map
    lines = (
        [arch, *(cell(kinds[x]) if x in kinds else "" for x in KINDS)]
        for arch, kinds in scores.items()
    )
    fill_in(DOCS / "speed.md", {"fast": table(["GPU", *KINDS.values()], lines)})


if __name__ == "__main__":
    main()
