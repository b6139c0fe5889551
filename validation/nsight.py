"""Runs launches under Nsight Compute, and reads back their counters.

It needs only the standard library and PyTorch, so gpusim need not be installed beside the GPU.
"""

import contextlib
import csv
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

WARM = [
    "gpu__time_duration.sum",
    "sm__cycles_elapsed.max",
    "sm__cycles_elapsed.avg.per_second",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "lts__t_sectors_srcunit_tex_op_read.sum",
    "profiler__replayer_passes",
    "launch__registers_per_thread",
    "launch__stack_size",
    "launch__shared_mem_per_block_dynamic",
    *(f"launch__occupancy_limit_{x}" for x in ("registers", "shared_mem", "warps", "blocks")),
]
"""The counters that fit in one pass. A warm launch has no others: a replay would disturb L2."""
COLD = [
    *WARM,
    "lts__t_sectors.sum",
    "lts__t_sectors_srcunit_tex_op_write.sum",
    "lts__t_sector_hit_rate.pct",
    "l1tex__m_xbar2l1tex_read_bytes.sum",
    "smsp__inst_executed.sum",
    *(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{x}.sum" for x in ("ld", "st")),
]
SHARED_MEMORY = [f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{x}.sum" for x in ("ld", "st")]
_STALLS = (
    "barrier branch_resolving dispatch_stall drain gmma imc_miss lg_throttle long_scoreboard "
    "math_pipe_throttle membar mio_throttle no_instruction not_selected short_scoreboard wait"
)
INSIDE_SM = [
    *SHARED_MEMORY,
    *(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{x}.sum" for x in ("ld", "st")),
    "l1tex__data_pipe_lsu_wavefronts.sum",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "sm__cycles_active.avg",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    *(f"smsp__average_warps_issue_stalled_{x}_per_issue_active.ratio" for x in _STALLS.split()),
]
"""What tells why a time is wrong: the load on L1 and shared memory, and why warps wait."""
WATCHABLE_INDUCTOR = {
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",
}
"""With these, Inductor starts no processes, and launches through Triton."""

_DRIVER = Path(__file__).with_name("measure.py")
_OPTIONS = (
    "--clock-control none --profile-from-start off --nvtx --csv --page raw --print-units base"
)


def profile(suite, work, metrics, cache="cold"):
    """Call the suite's `under_profiler(work)` in a process under ncu. `work` must suit JSON.

    Returns the launches that it made inside `marked`, as a list for each label.
    """
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "profile.csv")
        todo = Path(scratch, "work.json")
        todo.write_text(json.dumps(work))
        command = ["ncu", *_OPTIONS.split(), "--metrics", ",".join(metrics), "--log-file", log]
        command += ["--cache-control", "none" if cache == "warm" else "all"]
        status = subprocess.run([*command, sys.executable, _DRIVER, "launch", suite, todo])
        lines = log.read_text().splitlines() if log.exists() else []
    if status.returncode:  # what was profiled before the failure still counts
        complaints = [line for line in lines if line.startswith("==ERROR==")]
        print(f"ncu ended with status {status.returncode}", *complaints, sep="\n", file=sys.stderr)
    launches = {}
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        if label := re.search(r"<case (\S+) >", " ".join(map(str, row.values()))):
            launches.setdefault(label[1], []).append(_launch(row, metrics))
    return launches


@contextlib.contextmanager
def marked(label):
    """Profile the launches of this block, under a label without spaces."""
    import torch

    torch.cuda.synchronize()
    torch.cuda.profiler.start()
    with torch.cuda.nvtx.range(f"<case {label} >"):
        yield
    torch.cuda.synchronize()
    torch.cuda.profiler.stop()


def gpu_name():
    """Return gpusim's name for the GPU of this machine, such as `h100`."""
    import torch

    return re.search(r"[A-Z]\d{3}", torch.cuda.get_device_name())[0].lower()


def json_line(row):
    return json.dumps(row, separators=(",", ":")) + "\n"


def _launch(row, metrics):
    return {
        "kernel": row["Kernel Name"].split("(")[0],
        "grid": row["Grid Size"],
        "block": row["Block Size"],
        "counters": {metric: _number(row.get(metric) or "") for metric in metrics},
    }


def _number(cell):
    """Return the number that a cell starts with, or None for `n/a`."""
    digits = re.match(r"[\d,.]*", cell)[0].replace(",", "")
    return float(digits) if digits else None
