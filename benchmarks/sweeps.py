"""A sweep's scaling and memory: python benchmarks/sweeps.py (Linux, two idle cores)"""

import functools
import os
import tempfile
from pathlib import Path

import numpy as np
from timing import report, side_by_side

import gpusim

WORK = gpusim.workload("gemm", m=1024, n=2048, k=2048)
SPACE = {
    "block_m": [64, 128],
    "block_n": [64, 128, 256],
    "stages": [2, 3, 4],
    "group_m": range(1, 9),
}
POINTS = 1000
PAIRS = 12
"""They are averaged: on a shared host, one core has a lucky run more often than two do."""


def scaling():
    gpusim.sweep(WORK, "h100", {}, progress=False)
    sweep = functools.partial(gpusim.sweep, WORK, "h100", SPACE, progress=False)
    times = []
    before = os.times()
    for _ in range(PAIRS):
        pair = side_by_side(lambda: sweep(jobs=1), lambda: sweep(jobs=2), repeats=1)
        (one, frame), (two, same) = pair
        assert frame.equals(same)
        times.append((one, two))
    worked = sum(os.times()[2:4]) - sum(before[2:4])
    each = np.divide(*np.transpose(times))
    (one, two) = np.mean(times, axis=0)
    figure = f"{one:.1f} / {two:.1f} s, {one / two:.2f}x"
    report(f"{len(frame)} points, on one core / on two", figure, "at least 1.8x", one >= 1.8 * two)
    report(f"  range over {PAIRS} pairs", f"{each.min():.2f}x to {each.max():.2f}x")
    report("  cores that the two workers kept busy", f"{worked / (two * PAIRS):.2f}")


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def memory():
    """In one process, which so holds both the engine and the rows."""
    readings = []

    @gpusim.kernel
    def watched(arch, m):
        readings.append(resident_mb())
        return gpusim.workload("gemm", m=m, n=1024, k=512)

    with tempfile.TemporaryDirectory() as folder:
        space = {"m": range(512, 512 + POINTS)}
        store = Path(folder, "sweep.jsonl")
        gpusim.sweep(watched(512), "h100", space, jobs=1, store=store, progress=False)
    early = max(readings[:100])
    late = max(readings)
    figure = f"{early:.0f} / {late:.0f} MB"
    report(f"Memory after 100 / {POINTS:,} points", figure, "flat, within 10%", late <= 1.1 * early)


if __name__ == "__main__":
    memory()
    scaling()
