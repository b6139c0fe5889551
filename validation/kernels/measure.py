"""Profiles the launches that draw.py drew. Needs a Hopper GPU, nvcc, ncu, PyTorch and Triton.

    python measure.py cases.jsonl measured.jsonl [GPU's name in gpusim]

A cold launch is replayed with flushed caches. A warm one is the second of two, and has only the
counters that fit in one pass, since a replay would disturb L2. Cases that cannot be measured are
printed with the reason: the kernel does not compile or fit, or cuBLAS chose another kind of kernel.
"""

import csv
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
WARM = ["gpu__time_duration.sum", "sm__cycles_elapsed.max", "sm__cycles_elapsed.avg.per_second", "dram__bytes_read.sum",
        "dram__bytes_write.sum", "lts__t_sectors_srcunit_tex_op_read.sum", "profiler__replayer_passes", "launch__registers_per_thread",
        "launch__stack_size", "launch__shared_mem_per_block_dynamic",
        *(f"launch__occupancy_limit_{x}" for x in ("registers", "shared_mem", "warps", "blocks"))]
COLD = [*WARM, "lts__t_sectors.sum", "lts__t_sectors_srcunit_tex_op_write.sum", "lts__t_sector_hit_rate.pct",
        "l1tex__m_xbar2l1tex_read_bytes.sum", "smsp__inst_executed.sum",
        *(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{x}.sum" for x in ("ld", "st"))]
TRITON = ("gemm", "grouped_gemm", "paged_attention", "ragged_attention")


def prepared(case):
    import launch

    return getattr(launch, case["family"])(**case["params"])[0]


def compiled(case):
    """Fills Triton's cache, and adds the compiler's figures to the case."""
    try:
        kernel = prepared(case)()
    except Exception as error:
        return case | {"dropped": type(error).__name__}
    return case | {"compiled": {"registers": kernel.n_regs, "smem_bytes": kernel.metadata.shared}}


def under_profiler(cases):
    import torch

    for case in cases:
        start = prepared(case)
        start(), torch.cuda.synchronize()
        torch.cuda.profiler.start()
        with torch.cuda.nvtx.range(f"<case {case['id']} >"):
            start()
        torch.cuda.synchronize(), torch.cuda.profiler.stop()


def profiled(cases, cache, scratch):
    """Each case's launches, as rows of the profiler's raw page."""
    metrics = WARM if cache == "warm" else COLD
    log, todo = scratch / f"{cache}.csv", scratch / f"{cache}.json"
    todo.write_text(json.dumps(cases))
    subprocess.run(["ncu", "--clock-control", "none", "--cache-control", "none" if cache == "warm" else "all", "--nvtx",
                    "--profile-from-start", "off", "--metrics", ",".join(metrics), "--csv", "--page", "raw", "--print-units", "base",
                    "--log-file", log, sys.executable, __file__, "--run", todo])
    launches = {}
    for row in csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"')):
        for name in re.findall(r"<case (\S+) >", " ".join(map(str, row.values())))[:1]:
            values = {x: re.match(r"[\d,.]*", row.get(x) or "")[0].replace(",", "") for x in metrics}
            counters = {x: float(text) if text else None for x, text in values.items()}
            launches.setdefault(name, []).append({"kernel": row["Kernel Name"].split("(")[0], "grid": row["Grid Size"],
                                                  "block": row["Block Size"], "counters": counters})
    return launches


def cublas_params(problem, kernel):
    """cuBLAS's first dimension is our n; where its second does not suit wgmma, m and n change places."""
    found = re.fullmatch(r"nvjet_(?:sm90_)?tst_(\d+)x(\d+)_(\d+)x(\d+)_(\d+)x(\d+)_[hv]_bz_(coop[AB]_)?TN[NT]", kernel)
    if not found:
        return None
    n, m, k, stages, cluster_n, cluster_m = map(int, found.groups()[:6])
    if m % 64:
        m, n, cluster_m, cluster_n, problem = n, m, cluster_n, cluster_m, problem | {"m": problem["n"], "n": problem["m"]}
    return problem | {"dtype": "bf16", "block_m": m, "block_n": n, "block_k": k, "stages": stages, "warps": 8 if found[7] else 4,
                      "load": "tma", "schedule": "persistent", "cluster_m": cluster_m, "cluster_n": cluster_n}


def measure(source, target, arch="h100"):
    cases, scratch = [json.loads(line) for line in Path(source).read_text().splitlines()], Path(tempfile.mkdtemp())
    builds = [subprocess.Popen(["nvcc", "-std=c++17", "-O3", "-gencode=arch=compute_90a,code=sm_90a", "-shared", "-Xcompiler", "-fPIC",
                                HERE / f"{name}.cu", "-o", scratch / f"{name}.so"]) for name in ("micro", "ladder")]
    os.environ.update(MICRO_SO=str(scratch / "micro.so"), LADDER_SO=str(scratch / "ladder.so"))
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count(), 12)) as pool:
        done = {x["id"]: x for x in pool.map(compiled, [x for x in cases if x["family"] in TRITON], 1)}
    assert not any(build.wait() for build in builds)
    cases, launches = [done.get(case["id"], case) for case in cases], {}
    for cache in {case["cache"] for case in cases}:
        launches |= profiled([x for x in cases if x["cache"] == cache and "dropped" not in x], cache, scratch)
    with open(target, "w") as out:
        for case in cases:
            found, family, params = launches.get(case["id"], []), case["family"], case["params"] | case.get("compiled", {})
            params = cublas_params(params, found[0]["kernel"]) if found and family == "cublas" else params
            if len(found) != 1 or not params:
                print("not measured:", case["id"], case.get("dropped", [x["kernel"] for x in found]))
                continue
            row = {"id": case["id"], "arch": arch, "family": family, "cache": case["cache"],
                   "workload": "gemm" if family == "cublas" else family, "params": params}
            row |= {"study": case["study"]} if "study" in case else {}
            print(json.dumps(row | found[0], separators=(",", ":")), file=out)


if __name__ == "__main__":
    under_profiler(json.loads(Path(sys.argv[2]).read_text())) if sys.argv[1] == "--run" else measure(*sys.argv[1:])
