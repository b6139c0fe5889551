"""The launches that draw.py drew, for `measure.py kernels`.

A cold launch is replayed with flushed caches, and a warm one is the second of two. A case is not
measured if its kernel does not compile or fit, or if cuBLAS chose another kind of kernel.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import nsight

HERE = Path(__file__).parent
TRITON = ("gemm", "grouped_gemm", "paged_attention", "ragged_attention")
NVCC = "nvcc -std=c++17 -O3 -gencode=arch=compute_90a,code=sm_90a -shared -Xcompiler -fPIC"
CUBLAS_KERNEL = re.compile(
    r"nvjet_(?:sm90_)?tst_(\d+)x(\d+)_(\d+)x(\d+)_(\d+)x(\d+)_[hv]_bz_(coop[AB]_)?TN[NT]"
)


def measure(cases, target):
    """Profile the cases in one file, and write a line to `target` for each that was measured."""
    drawn = [json.loads(line) for line in cases.read_text().splitlines()]
    launches = {}
    with tempfile.TemporaryDirectory() as scratch:
        built = build(drawn, Path(scratch))
        for cache, metrics in (("cold", nsight.COLD), ("warm", nsight.WARM)):
            if chosen := [x for x in built if x["cache"] == cache and "dropped" not in x]:
                launches |= nsight.profile("kernels", chosen, metrics, cache)
    with target.open("w") as out:
        for case in built:
            found = launches.get(case["id"], [])
            if row := measured_row(case, found, nsight.gpu_name()):
                out.write(nsight.json_line(row))
            else:
                reason = case.get("dropped", [launch["kernel"] for launch in found])
                print("not measured:", case["id"], reason)


def under_profiler(cases):
    for case in cases:
        start = prepared(case)
        start()
        with nsight.marked(case["id"]):
            start()


def build(cases, scratch):
    """Compile the CUDA and the Triton kernels side by side. Returns the cases, as `compiled`."""
    compilers = []
    for name in ("micro", "ladder"):
        library = scratch / f"{name}.so"
        os.environ[f"{name.upper()}_SO"] = str(library)  # launch.py looks here
        compilers.append(subprocess.Popen([*NVCC.split(), HERE / f"{name}.cu", "-o", library]))
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count(), 12)) as pool:
        cases = pool.map(compiled, cases, 1)
    if any(compiler.wait() for compiler in compilers):
        sys.exit("nvcc could not build the CUDA kernels")
    return cases


def prepared(case):
    """Allocate a case's tensors, and return the function that launches its kernel."""
    import launch

    return getattr(launch, case["family"])(**case["params"])[0]


def compiled(case):
    """Fill Triton's cache, and return the case with the compiler's figures or its failure."""
    if case["family"] not in TRITON:
        return case
    try:
        kernel = prepared(case)()
    except Exception as error:
        return case | {"dropped": type(error).__name__}
    return case | {"compiled": {"registers": kernel.n_regs, "smem_bytes": kernel.metadata.shared}}


def measured_row(case, launches, arch):
    """Return a case's line of measurements, or None unless it was one launch of a known kind."""
    if len(launches) != 1:
        return None
    [launch] = launches
    workload = case["family"]
    params = case["params"] | case.get("compiled", {})
    if workload == "cublas":
        workload = "gemm"
        params = cublas_params(params, launch["kernel"])
    elif workload == "default_gemm":
        workload = "gemm"
    if not params:
        return None
    row = {"id": case["id"], "arch": arch, "family": case["family"], "cache": case["cache"]}
    row |= {"workload": workload, "params": params}
    if "study" in case:
        row["study"] = case["study"]
    return row | launch


def cublas_params(problem, kernel):
    """Read a GEMM's tiling from the name of cuBLAS's kernel, or return None for another kind."""
    found = CUBLAS_KERNEL.fullmatch(kernel)
    if not found:
        return None
    # cuBLAS's first dimension is our n, unless its second does not suit wgmma.
    n, m, k, stages, cluster_n, cluster_m = map(int, found.groups()[:6])
    if m % 64:
        m, n = n, m
        cluster_m, cluster_n = cluster_n, cluster_m
        problem = problem | {"m": problem["n"], "n": problem["m"]}
    return problem | {
        "dtype": "bf16",
        "block_m": m,
        "block_n": n,
        "block_k": k,
        "stages": stages,
        "warps": 8 if found[7] else 4,
        "load": "tma",
        "schedule": "persistent",
        "cluster_m": cluster_m,
        "cluster_n": cluster_n,
    }
