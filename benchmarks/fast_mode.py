"""Fast mode against exact mode, over the measured H100 launches: python benchmarks/fast_mode.py"""

import functools

import numpy as np
from timing import measured, report, side_by_side

import gpusim

LARGEST = 10


def compared(row, arch):
    """The lines, each mode's seconds, and fast mode's error."""
    work = gpusim.workload(row["workload"], **row["params"])
    modes = (functools.partial(gpusim.simulate, work, arch, fast=x) for x in (False, True))
    (slow, exact), (quick, fast) = side_by_side(*modes, repeats=1)
    return exact.lines, slow, quick, abs(fast.time_us / exact.time_us - 1)


def main():
    arch = gpusim.load_arch("h100")
    gpusim.simulate(gpusim.workload("copy", count=64), arch)
    _, slow, quick, errors = np.array(sorted(compared(x, arch) for x in measured()))[::-1].T
    ratio = slow[:LARGEST].sum() / quick[:LARGEST].sum()
    each = (slow / quick)[:LARGEST]
    figure = f"{slow[:LARGEST].sum():.1f} / {quick[:LARGEST].sum():.1f} s, {ratio:.1f}x"
    report(f"The {LARGEST} largest launches, exact / fast", figure, "at least 8x", ratio >= 8)
    report("  each", " ".join(f"{x:.0f}" for x in sorted(each)))
    report("  their mean error", f"{errors[:LARGEST].mean():.1%}")
    report(f"All {len(errors)} launches", f"{slow.sum():.0f} / {quick.sum():.0f} s")
    figure = f"{errors.mean():.1%}, worst {errors.max():.0%}"
    report("  fast mode's mean error", figure, "within 3%", errors.mean() <= 0.03)


if __name__ == "__main__":
    main()
