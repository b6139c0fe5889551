"""Profiles every case of cases.py and compiled.py. Needs an H100, ncu, PyTorch and Triton 3.6.0.

    python measure.py folder [pattern of ids]

Writes triton.jsonl, a line per cold launch, and triton.tar.xz, a folder per launch with Triton's
files and the integer tables. Those files name the sources, so run a copy from a neutral folder.
Cases that cannot be measured are printed with the reason.
"""

import contextlib
import csv
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import traceback
from pathlib import Path

import cases
import compiled
import numpy as np
import torch
from triton.compiler import CompiledKernel

COLD = [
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
    "lts__t_sectors.sum",
    "lts__t_sectors_srcunit_tex_op_write.sum",
    "lts__t_sector_hit_rate.pct",
    "l1tex__m_xbar2l1tex_read_bytes.sum",
    "smsp__inst_executed.sum",
    *(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{x}.sum" for x in ("ld", "st")),
    *(f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{x}.sum" for x in ("ld", "st")),
]
# Inductor starts no processes, and launches through Triton, where it can be watched.
INDUCTOR = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0"}
JOBS = {
    family: {"family": family, "batch": batch} for family, (batch, _) in compiled.PROGRAMS.items()
} | {case["id"]: case for case in cases.CASES}


def prepared(name):
    """A job's (run, inputs, check)."""
    family = JOBS[name]["family"]
    if family in compiled.PROGRAMS:
        return compiled.PROGRAMS[family][1]("cuda")
    kernel, grid, args, kwargs, check = cases.KINDS[family]("cuda", **JOBS[name]["params"])
    return lambda: kernel[grid](*args, **kwargs), args, check


def failure(name):
    """Why a job cannot be measured, if it cannot. Fills the compilers' caches on the way."""
    try:
        torch.cuda.empty_cache()
        run, _, check = prepared(name)
        run()
        error = check()
    except Exception:
        return traceback.format_exc()[-1000:]
    return None if error < cases.TOLERANCE else f"relative error {error}"


def described(kernel, values, inputs, folder):
    """A launch's arguments by name. Tables are the 32- and 64-bit integer inputs."""
    tables = {
        x.data_ptr() for x in inputs if getattr(x, "dtype", None) in (torch.int32, torch.int64)
    }
    arguments, owners = {}, {}
    for parameter, value in zip(kernel.src.fn.params, values, strict=True):
        name, is_descriptor = parameter.name, hasattr(value, "block_shape")
        tensor = value.base if is_descriptor else value
        if parameter.is_constexpr:
            continue
        if not torch.is_tensor(tensor):
            arguments[name] = value
            continue
        arguments[name] = {
            "shape": list(value.shape),
            "strides": list(value.strides if is_descriptor else value.stride()),
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "storage": owners.setdefault(tensor.untyped_storage().data_ptr(), name),
            "offset": tensor.storage_offset(),
        }
        if is_descriptor:
            arguments[name]["block_shape"] = list(value.block_shape)
        if tensor.data_ptr() in tables:
            arguments[name]["values"] = f"{name}.npy"
            np.save(folder / f"{name}.npy", tensor.cpu().numpy())
    return arguments


def under_profiler(scratch, *names):
    """Runs each job twice. Every Triton launch of the second run is profiled and written down."""
    launcher, watcher = CompiledKernel.run.fget, []

    def watched(kernel):
        start = launcher(kernel)

        def launch(*args):
            # The grid, six arguments of the launcher's own, then the kernel's.
            with watcher[0](kernel, args[:3], args[9:]) if watcher else contextlib.nullcontext():
                start(*args)

        return launch

    @contextlib.contextmanager
    def profiled(kernel, grid, values):
        job = JOBS[name]
        label = job.get("id", f"{name}-{len(list(Path(scratch).glob(f'{name}-*')))}")
        folder = Path(scratch, label)
        folder.mkdir()
        for suffix in ("ttgir", "json", "cubin"):
            [path] = [x for key, x in kernel.metadata_group.items() if key.endswith(f".{suffix}")]
            shutil.copyfile(path, folder / f"kernel.{suffix}")
        row = {"id": label, "arch": "h100", "family": job["family"], "batch": job["batch"]}
        row |= {"cache": "cold", "grid": grid, "registers": kernel.n_regs}
        row |= {"spills": kernel.n_spills, "arguments": described(kernel, values, inputs, folder)}
        with Path(scratch, "launches.jsonl").open("a") as out:
            print(json.dumps(row), file=out)
        torch.cuda.synchronize(), torch.cuda.profiler.start()
        with torch.cuda.nvtx.range(f"<case {label} >"):
            yield
        torch.cuda.synchronize(), torch.cuda.profiler.stop()

    CompiledKernel.run = property(watched)
    for name in names:
        run, inputs, _ = prepared(name)
        run()
        torch.cuda.empty_cache()
        watcher.append(profiled)
        run()
        watcher.clear()


def counters(names, scratch):
    """Each launch's counters, by id."""
    log, found = scratch / "profile.csv", {}
    options = (
        "--replay-mode kernel --cache-control all --clock-control none --nvtx --csv --page raw "
        f"--print-units base --profile-from-start off --metrics {','.join(COLD)} --log-file"
    )
    subprocess.run(
        ["ncu", *options.split(), log, sys.executable, __file__, "--run", scratch, *names]
    )
    for row in csv.DictReader(x for x in log.read_text().splitlines() if x.startswith('"')):
        for label in re.findall(r"<case (\S+) >", " ".join(map(str, row.values())))[:1]:
            assert label not in found, label
            texts = {x: re.match(r"[\d,.]*", row.get(x) or "")[0].replace(",", "") for x in COLD}
            found[label] = {x: float(text) if text else None for x, text in texts.items()}
    return found


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def measure(target, pattern=""):
    names, scratch = [x for x in JOBS if re.search(pattern, x)], Path(tempfile.mkdtemp())
    os.environ.update(INDUCTOR, TRITON_CACHE_DIR=str(scratch / "triton"))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "trial")
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count(), 14)) as pool:
        failures = dict(zip(names, pool.map(failure, names, 1), strict=True))
    # Inductor timed its choices on a busy card: keep Triton's cache, and let it choose again.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "inductor")
    tuned = [x for x in names if x in compiled.PROGRAMS]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        failures |= zip(tuned, pool.map(failure, tuned), strict=True)
    found = counters([x for x in names if not failures[x]], scratch)
    rows = map(json.loads, (scratch / "launches.jsonl").read_text().splitlines())
    with (
        Path(target, "triton.jsonl").open("w") as out,
        tarfile.open(Path(target, "triton.tar.xz"), "w:xz", preset=9) as archive,
    ):
        for row in rows:
            label = row["id"]
            if label not in found:
                print("not measured:", label, "the profiler did not report it")
                continue
            print(json.dumps(row | {"counters": found[label]}, separators=(",", ":")), file=out)
            archive.add(scratch / label, label, filter=anonymous)
    for name in names:
        if name not in found and f"{name}-0" not in found:
            print("not measured:", name, failures[name] or "no Triton launch was profiled")
    print(len(found), "launches measured")


if __name__ == "__main__":
    under_profiler(*sys.argv[2:]) if sys.argv[1] == "--run" else measure(*sys.argv[1:])
