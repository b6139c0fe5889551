"""A sweep's scaling and memory: python benchmarks/sweeps.py (Linux, two idle cores)"""

import functools
import tempfile
from pathlib import Path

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


def scaling():
    gpusim.sweep(WORK, "h100", {}, progress=False)
    sweep = functools.partial(gpusim.sweep, WORK, "h100", SPACE, progress=False)
    (one, frame), (two, same) = side_by_side(
        lambda: sweep(jobs=1), lambda: sweep(jobs=2), repeats=3
    )
    assert frame.equals(same)
    figure = f"{one:.1f} / {two:.1f} s, {one / two:.2f}x"
    report(f"{len(frame)} points, on one core / on two", figure, "at least 1.8x", one >= 1.8 * two)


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
        space, store = {"m": range(512, 512 + POINTS)}, Path(folder, "sweep.jsonl")
        gpusim.sweep(watched(512), "h100", space, jobs=1, store=store, progress=False)
    early, late = max(readings[:100]), max(readings)
    figure = f"{early:.0f} / {late:.0f} MB"
    report(f"Memory after 100 / {POINTS:,} points", figure, "flat, within 10%", late <= 1.1 * early)


if __name__ == "__main__":
    memory()
    scaling()
