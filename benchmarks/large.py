"""Very large launches in fast mode, and the pruner: python benchmarks/large.py [--no-exact]

Exact mode takes some minutes for each launch of attention.
"""

import functools
import sys

import triton
from timing import VALIDATION, report, side_by_side

import gpusim

ATTENTION = [
    ("ragged_attention", "h100", [32768] * 8),
    ("ragged_attention", "b200", [32768] * 8),
    ("paged_attention", "b200", [131072] * 256),
]
SIDE = 8192
TILINGS = [
    (128, 256, 64, 3, 8),
    (64, 256, 32, 4, 4),
    (128, 128, 32, 4, 4),
    (128, 64, 32, 4, 4),
    (64, 128, 32, 4, 4),
    (128, 32, 32, 4, 4),
    (64, 32, 32, 5, 2),
    (32, 64, 32, 5, 2),
]
"""The tiles, stages and warps that Triton's tutorial tunes its matrix product over."""


def attention(name, arch, lengths, with_exact):
    work = gpusim.workload(name, lengths=lengths)
    modes = (True, False) if with_exact else (True,)
    runs = (functools.partial(gpusim.simulate, work, arch, fast=x) for x in modes)
    (seconds, fast), *exact_run = side_by_side(*runs, repeats=1)
    what = f"{name} of {len(lengths)} x {lengths[0] // 1024}K on {arch}, fast mode"
    report(what, f"{seconds:.1f} s", "under 5 s", seconds < 5)
    for seconds, exact in exact_run:
        error = fast.time_us / exact.time_us - 1
        report(
            f"  against exact mode's {seconds:.0f} s",
            f"{error:+.1%}",
            "within 3%",
            abs(error) < 0.03,
        )
        bounds = f"{fast.bound_by} / {exact.bound_by}"
        report("  their bottlenecks", bounds, "the same", fast.bound_by == exact.bound_by)


def pruning():
    sys.path.insert(0, str(VALIDATION / "advice"))
    from triton_kernels import matmul

    configs = [
        triton.Config({"BM": m, "BN": n, "BK": k, "GROUP": 8}, num_stages=stages, num_warps=warps)
        for m, n, k, stages, warps in TILINGS
    ]
    tuner = triton.autotune(configs, key=[], prune_configs_by=gpusim.pruner(keep=3))(matmul)
    matrix = gpusim.TensorSpec((SIDE, SIDE), "fp16")
    tuner.nargs = dict(zip(matmul.arg_names, [matrix] * 3 + [SIDE] * 5, strict=False))

    def prune():
        return tuner.prune_configs({"grid": lambda x: (SIDE // x["BM"] * (SIDE // x["BN"]),)})

    prune()  # compiles them
    ((seconds, _),) = side_by_side(prune, repeats=1)
    what = f"The pruner, {len(configs)} compiled configurations at {SIDE}^3"
    report(what, f"{seconds:.1f} s", "under 10 s", seconds < 10)


if __name__ == "__main__":
    gpusim.simulate(gpusim.workload("copy", count=64))
    pruning()
    for case in ATTENTION:
        attention(*case, with_exact="--no-exact" not in sys.argv)
