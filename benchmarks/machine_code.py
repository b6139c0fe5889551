"""CPU time and memory of launches of machine code: python benchmarks/machine_code.py FOLDER

The folder holds a folder with a `launch.toml` for each launch, of a CUDA or a Triton kernel. Each
is timed once, from reading its description to its counters. The disassembler's time is included,
and no work is reused.
"""

import os
import resource
import statistics
import sys
from pathlib import Path

from timing import report

import gpusim
from gpusim.engine import compile_engine
from gpusim.frontends.sass.launch import _listing, program_of


def cpu_seconds():
    """Return the CPU time of this process and of its children."""
    return sum(os.times()[:4])


def main(folder):
    compile_engine()
    seconds = []
    instructions = 0
    for path in sorted(Path(folder).glob("*/launch.toml")):
        program_of.cache_clear()
        _listing.cache_clear()
        start = cpu_seconds()
        result = gpusim.simulate(gpusim.load_workload(path), "h100")
        instructions += result.counters["smsp__inst_executed.sum"]
        seconds.append(cpu_seconds() - start)
    report(f"The median of {len(seconds)} launches", f"{statistics.median(seconds):.1f} s")
    report("The 90th percentile", f"{statistics.quantiles(seconds, n=10)[-1]:.1f} s")
    report("The slowest", f"{max(seconds):.1f} s", "at most 40 s", max(seconds) <= 40)
    report("Warp instructions a second", f"{instructions / sum(seconds) / 1e6:.1f} M")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    report("Peak memory", f"{peak:.0f} MB", "under 2 GB", peak < 2000)


if __name__ == "__main__":
    main(sys.argv[1])
