"""Remakes the table of docs/cuda.md from a folder of launches: make machine-code DATA=FOLDER"""

import sys

from report import DOCS, fill_in, table
from score_libraries import LEAST_HBM_BYTES

import gpusim
from gpusim.arch.counters import TIME
from gpusim.calibration.metrics import HBM_READ

FIGURES = {
    TIME: "Time",
    HBM_READ: "HBM bytes read, where above 1 MB",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": "Global load sectors",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": "Global store sectors",
    "smsp__inst_executed.sum": "Executed instructions",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum": "Shared load wavefronts",
}


def main(folder):
    validation = gpusim.validate(folder, jobs=None)
    assert not validation.failures, validation.failures
    frame = validation.to_frame()
    rows = []
    for name, label in FIGURES.items():
        least = LEAST_HBM_BYTES if name == HBM_READ else 0
        errors = frame[(frame.counter == name) & (frame.measured > least)].error.abs()
        figures = (errors.mean(), errors.quantile(0.9), errors.max())
        rows.append([label, len(errors), (errors <= 0.01).sum(), *(f"{x:.1%}" for x in figures)])
    header = ["Figure", "Launches", "Within 1%", "Mean error", "90th percentile", "Worst"]
    fill_in(DOCS / "cuda.md", {"machine code": table(header, rows)})
    print(validation.intervals)


if __name__ == "__main__":
    main(sys.argv[1])
