"""First runs of new launches against compiling them: python benchmarks/first_runs.py [SEED] [COUNT]

The launches are drawn as the measured ones were. Each is compiled once and simulated once, so
neither Triton nor gpusim has seen it before.
"""

import functools
import os
import random
import statistics
import sys
import tempfile
import time

from compiling import FAMILIES, launch_of, launchers, triton_version
from timing import report, side_by_side

import gpusim


def times(row, launch, arch):
    def simulate():
        return gpusim.simulate(gpusim.workload(row["family"], **row["params"]), arch)

    compile_ = functools.partial(launch_of(row, launch)[-1].compile, "cuda:90")
    (compiling, _), (simulating, result) = side_by_side(compile_, simulate, repeats=1)
    return compiling, simulating, result.lines


def main(seed=None, count=48):
    seed = random.randrange(1 << 30) if seed is None else int(seed)
    launch = launchers()
    import draw

    arch = gpusim.load_arch("h100")
    start = time.perf_counter()
    gpusim.simulate(gpusim.workload("copy", count=64), arch)
    report("Loading the engine, once in each process", f"{time.perf_counter() - start:.2f} s")
    drawn = (x for x in draw.random_cases(seed, 4 * int(count)) if x["family"] in FAMILIES)
    found = [times(row, launch, arch) for row in list(drawn)[: int(count)]]
    compiling, simulating, _ = (statistics.median(x) * 1e3 for x in zip(*found, strict=True))
    what = f"Triton {triton_version} compiles, median of {len(found)} from seed {seed}"
    report(what, f"{compiling:.0f} ms")
    ratio = statistics.median(a / b for a, b, _ in found)
    report("  exact mode", f"{simulating:.0f} ms, {ratio:.1f}x", "at least 5x as fast", ratio >= 5)
    found.sort(key=lambda x: x[2])
    for name, half in {
        "smaller": found[: len(found) // 2],
        "larger": found[len(found) // 2 :],
    }.items():
        lines = statistics.median(x for *_, x in half) / 1e6
        ratio = statistics.median(a / b for a, b, _ in half)
        report(f"  the {name} half, of {lines:.1f} M lines at the median", f"{ratio:.1f}x")


if __name__ == "__main__":
    os.environ["TRITON_ALWAYS_COMPILE"] = "1"
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        main(*sys.argv[1:])
