"""Remakes machine_code.json, and the table of docs/cuda.md: make machine-code DATA=FOLDER

The folder has `launches.tar.xz`, with a `launch.toml` in a folder for each launch, and
`launches.jsonl`, with each launch's `id` and the `counters` that were measured on an H100.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from report import DOCS, ROOT, fill_in, table

import gpusim
from gpusim.arch.counters import TIME
from gpusim.engine import compile_engine
from gpusim.support.files import write_atomically
from gpusim.support.workers import Workers

ARCH = "h100"
HBM_READ = "dram__bytes_read.sum"
LEAST_HBM_BYTES = 1e6
FIGURES = {
    TIME: "Time",
    HBM_READ: "HBM bytes read, where above 1 MB",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": "Global load sectors",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": "Global store sectors",
    "smsp__inst_executed.sum": "Executed instructions",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum": "Shared load wavefronts",
}


@contextlib.contextmanager
def measured_launches(folder):
    """Unpack the launches, and give each one's id, description and measured counters."""
    with tempfile.TemporaryDirectory() as unpacked:
        with tarfile.open(Path(folder, "launches.tar.xz")) as archive:
            archive.extractall(unpacked, filter="data")
        rows = map(json.loads, Path(folder, "launches.jsonl").read_text().splitlines())
        yield [(x["id"], Path(unpacked, x["id"], "launch.toml"), x["counters"]) for x in rows]


def simulated(path):
    return gpusim.simulate(gpusim.load_workload(path), ARCH).counters


def score(errors):
    sizes = np.abs(list(errors.values()))
    return {
        "count": len(sizes),
        "mean": round(sizes.mean(), 5),
        "p90": round(np.quantile(sizes, 0.9), 5),
        "worst": round(sizes.max(), 5),
        "worst_id": list(errors)[sizes.argmax()],
        "within 1%": int((sizes <= 0.01).sum()),
        "tuned": True,
    }


def main(folder):
    compile_engine()
    with measured_launches(folder) as launches, Workers(simulated) as workers:
        results = list(workers.map([path for _, path, _ in launches]))
    scores = {}
    for figure in FIGURES:
        least = LEAST_HBM_BYTES if figure == HBM_READ else 0
        scores[figure] = score(
            {
                name: counters[figure] / measured[figure] - 1
                for (name, _, measured), counters in zip(launches, results, strict=True)
                if measured[figure] > least
            }
        )
    text = json.dumps({"archs": {ARCH: scores}}, indent=2) + "\n"
    write_atomically(ROOT / "validation" / "machine_code.json", text)
    header = ["Figure", "Launches", "Within 1%", "Mean error", "90th percentile", "Worst"]
    rows = [
        [
            FIGURES[figure],
            x["count"],
            x["within 1%"],
            *(f"{x[key]:.1%}" for key in ("mean", "p90", "worst")),
        ]
        for figure, x in scores.items()
    ]
    fill_in(DOCS / "cuda.md", {"machine code": table(header, rows)})


if __name__ == "__main__":
    main(sys.argv[1])
