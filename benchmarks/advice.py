"""Advice against slow kernels whose fixes were measured: python benchmarks/advice.py [CASE...]

Each kernel is compiled afresh. The times of both versions are in validation/advice/measured.jsonl.
"""

import json
import os
import statistics
import sys
import tempfile
import time

from timing import VALIDATION, report

import gpusim

FOLDER = VALIDATION / "advice"
sys.path.insert(0, str(FOLDER))


def scored(name, measured):
    """Whether the first rule is right, its error, the fixed version's promise, and the seconds."""
    import cases

    rule, _, make = cases.CASES[name]
    start = time.perf_counter()
    slow = gpusim.advise(cases.workload_of(make(False)), measured["arch"])
    seconds = time.perf_counter() - start
    fixed = gpusim.advise(cases.workload_of(make(True)), measured["arch"])
    real = measured["slow_us"] / measured["fixed_us"]
    first, said = (slow[0].rule, slow[0].speedup) if slow else ("nothing", 1.0)
    promised = max((x.speedup for x in fixed if x.rule == rule), default=1.0)
    figures = f"{said:.2f}x for {real:.2f}x"
    print(
        f"  {name:24}{rule:19}{first:19}{figures:>18}{promised:7.2f}x{seconds:6.1f} s", flush=True
    )
    return first == rule, abs(said / real - 1), promised, seconds


def main(*only):
    import cases

    gpusim.simulate(gpusim.workload("copy", count=64))
    rows = map(json.loads, (FOLDER / "measured.jsonl").open())
    rows = [row for row in rows if row["case"] in only or not only]
    for group in ("first", "second"):
        found = [scored(x["case"], x) for x in rows if cases.CASES[x["case"]][1] == group]
        if not found:
            continue
        right, errors, promised, seconds = zip(*found, strict=True)
        figure = f"{sum(right)} of {len(right)}"
        report(f"The {group} set: right rule", figure, "5 in 6", 6 * sum(right) >= 5 * len(right))
        error = statistics.median(errors)
        report("  median error of the speed-up", f"{error:.0%}", "within 25%", error <= 0.25)
        figure = f"{sum(x > 1.5 for x in promised)}, at most {max(promised):.2f}x"
        report("  fixed versions promised over 1.5x", figure, "none", max(promised) <= 1.5)
        figure = f"{statistics.median(seconds):.1f} / {max(seconds):.1f} s"
        report("  median / longest time to advise", figure, "under 30 s", max(seconds) < 30)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        main(*sys.argv[1:])
