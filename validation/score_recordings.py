"""Replays recorded cuBLAS GEMMs, and remakes the table of docs/recording.md.

    python score_recordings.py FOLDER...

Each folder is one that `measure.py languages cublas` wrote on an H100. Together they must have the
shapes of all the sets below.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from report import DOCS, ROOT, fill_in, table

import gpusim
from gpusim.arch.counters import TIME

SETS = {
    "Replay on the H100, in view": ("h100", "cublas_tuned"),
    "Replay on the H100, held out": ("h100", "cublas"),
    "What-if on the H200, held out": ("h200", "cublas"),
}


def error(row, recordings):
    files = sorted((recordings / row["id"]).glob("*.toml"))
    time_us = sum(gpusim.simulate(gpusim.load_workload(x), row["arch"]).time_us for x in files)
    found = time_us * 1e3 / sum(launch["counters"][TIME] for launch in row["launches"]) - 1
    print(row["arch"], row["id"], f"{found:+.1%}", flush=True)
    return abs(found)


def line(title, arch, name, recordings):
    text = (ROOT / "validation" / arch / f"{name}.jsonl").read_text()
    errors = np.array([error(json.loads(row), recordings) for row in text.splitlines()])
    figures = errors.mean(), np.quantile(errors, 0.9), errors.max()
    return [title, len(errors), *(f"{x:.1%}" for x in figures)]


def main(folders):
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            with tarfile.open(Path(folder, "recordings_cublas.tar.xz")) as archive:
                archive.extractall(scratch, filter="data")
        rows = [line(title, *names, Path(scratch)) for title, names in SETS.items()]
    header = ["Set", "Shapes", "Mean error", "90th percentile", "Worst"]
    fill_in(DOCS / "recording.md", {"cublas": table(header, rows)})


if __name__ == "__main__":
    main(sys.argv[1:])
