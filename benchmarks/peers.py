"""Accuracy and picks beside a roofline and NVIDIA's nvMatmulHeuristics: python benchmarks/peers.py

On GEMMs that were measured on an H100 with cold caches, and that gpusim was not tuned on.
"""

import ctypes
import itertools
import os
import time

import numpy as np
import nvMatmulHeuristics as nvidia
from timing import measured

import gpusim

TIME = "gpu__time_duration.sum"
PEAK_FLOPS = {"bf16": 989.4e12, "fp8": 1978.9e12}  # the H100's data sheet
PEAK_BYTES = 3.35e12
WARP_EDGES = (8, 16, 32, 64, 128, 256)
H100 = gpusim.load_arch("h100")


def roofline(p):
    """With the launch overhead, without which it would be far worse on short kernels."""
    size = 1 if p["dtype"] == "fp8" else 2
    moved = (p["m"] + p["n"]) * p["k"] * size + 2 * p["m"] * p["n"]
    seconds = max(2 * p["m"] * p["n"] * p["k"] / PEAK_FLOPS[p["dtype"]], moved / PEAK_BYTES)
    return seconds * 1e9 + H100.launch.start_ns + H100.launch.end_ns


def heuristics(target):
    """Its estimate of the measured configuration."""
    layout = nvidia.NvMatmulHeuristicsMatmulLayout.NT_ROW_MAJOR
    models = {}
    for dtype, precision in {"bf16": "TST", "fp8": "QST"}.items():
        model = nvidia.NvMatmulHeuristicsInterface(target, precision)
        gpu = model.createHardwareDescriptor()
        model.setHardwarePredefinedGpu(gpu, nvidia.NvMatmulHeuristicsNvidiaGpu.H100_SXM)
        model.loadInternalDiscoverySet(layout, gpu)
        models[dtype] = model, gpu

    def estimate(p):
        """With whichever warp tile it finds fastest, since the measured kernels name none."""
        model, gpu = models[p["dtype"]]
        tile = (p["block_m"], p["block_n"], p["block_k"])
        problem = model.makeNvMatmulHeuristicsProblem(p["m"], p["n"], p["k"], layout)
        instruction = (64, 8, 32 if p["dtype"] == "fp8" else 16)
        rest = (
            1,
            p["stages"],
            p.get("group_m", 1),
            0,
            (p.get("cluster_m", 1), p.get("cluster_n", 1)),
        )
        seconds = [
            model.nvMatmulHeuristicsEstimateRuntime(
                model.handle,
                model.precision.encode(),
                ctypes.c_int(target),
                ctypes.byref(problem),
                ctypes.byref(model.nvmmhKernelConfiguration(tile, warp, instruction, *rest)),
                gpu,
            )
            for warp in itertools.product(*([x for x in WARP_EDGES if x <= edge] for edge in tile))
        ]
        return min((x * 1e9 for x in seconds if x), default=np.nan)

    return estimate


def simulated(fast):
    return lambda p: gpusim.simulate(gpusim.workload("gemm", **p), H100, fast=fast).time_us * 1e3


def losses(rows, estimates):
    """For each problem, how much slower than the best the pick is. Ties share the pick."""
    for _, group in itertools.groupby(zip(rows, estimates, strict=True), lambda x: x[0]["study"]):
        real, ours = np.array([(row["counters"][TIME], x) for row, x in group]).T
        yield real[np.isclose(ours, np.nanmin(ours), rtol=1e-6)].mean() / real.min() - 1


def main():
    studies = measured("studies")
    fresh = [x for x in measured("fresh") if x["workload"] == "gemm" and x["cache"] == "cold"]
    rows = [*studies, *fresh]
    targets = nvidia.NvMatmulHeuristicsTarget
    real = np.array([row["counters"][TIME] for row in rows])
    print(f"{len(rows)} GEMMs; picks in {len({x['study'] for x in studies})} problems")
    print(f"{'':36}  mean error    median  90th pct  pick, mean   worst        each  refused")
    models = {
        "gpusim": simulated(False),
        "gpusim, fast mode": simulated(True),
        "nvMatmulHeuristics, CUTLASS 3 target": heuristics(targets.CUTLASS3),
        "nvMatmulHeuristics, generic target": heuristics(targets.GENERIC),
        "roofline": roofline,
    }
    for name, model in models.items():
        start = time.perf_counter()
        estimates = np.array([model(row["params"]) for row in rows])
        each = (time.perf_counter() - start) / len(rows) * 1e3
        errors = abs(estimates / real - 1)
        lost = list(losses(studies, estimates[: len(studies)]))
        print(
            f"{name:36}{np.nanmean(errors):12.1%}{np.nanmedian(errors):10.1%}"
            f"{np.nanquantile(errors, 0.9):10.1%}"
            f"{np.mean(lost):12.1%}{max(lost):8.1%}{each:9.3g} ms{np.isnan(errors).sum():9}",
            flush=True,
        )
    os._exit(0)  # the library's destructor crashes


if __name__ == "__main__":
    main()
