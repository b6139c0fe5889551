"""Every case of cases.py and compiled.py, for `measure.py triton`. Needs an H100 and Triton 3.6.0.

It writes triton.jsonl, a line for each cold launch, and triton.tar.xz, a folder for each launch
with Triton's files and the integer tables. Those files name their sources, so run a copy of
validation/ from a neutral folder.
"""

import contextlib
import json
import multiprocessing
import os
import re
import shutil
import tarfile
import tempfile
import traceback
from pathlib import Path

import cases
import compiled
import nsight
import torch
from archives import anonymous, described
from triton.compiler import CompiledKernel

LAUNCHES = "launches.jsonl"
JOBS = {
    family: {"family": family, "batch": batch} for family, (batch, _) in compiled.PROGRAMS.items()
} | {case["id"]: case for case in cases.CASES}


def prepared(name):
    """Return a job's function to run, its inputs, and the function that gives its error."""
    family = JOBS[name]["family"]
    if family in compiled.PROGRAMS:
        return compiled.PROGRAMS[family][1]("cuda")
    kernel, grid, args, kwargs, check = cases.KINDS[family]("cuda", **JOBS[name]["params"])
    return lambda: kernel[grid](*args, **kwargs), args, check


def failure(name):
    """Return why a job cannot be measured, or None. This also fills the compilers' caches."""
    try:
        torch.cuda.empty_cache()
        run, _, check = prepared(name)
        run()
        error = check()
    except Exception:
        return traceback.format_exc()[-1000:]
    return None if error < cases.TOLERANCE else f"relative error {error}"


def under_profiler(work):
    """Run each job twice. Profile and write down every Triton launch of the second run."""
    scratch = work["scratch"]
    launcher = CompiledKernel.run.fget
    watcher = []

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
        with Path(scratch, LAUNCHES).open("a") as out:
            print(json.dumps(row), file=out)
        with nsight.marked(label):
            yield

    CompiledKernel.run = property(watched)
    for name in work["names"]:
        run, inputs, _ = prepared(name)
        run()
        torch.cuda.empty_cache()
        watcher.append(profiled)
        run()
        watcher.clear()


def failures_of(names, scratch):
    """Run each job once outside the profiler. Returns why it cannot be measured, or None."""
    os.environ.update(nsight.WATCHABLE_INDUCTOR, TRITON_CACHE_DIR=str(scratch / "triton"))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "trial")
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count(), 14)) as pool:
        failures = dict(zip(names, pool.map(failure, names, 1), strict=True))
    # Inductor timed its choices on a busy card: keep Triton's cache, and let it choose again.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "inductor")
    tuned = [name for name in names if name in compiled.PROGRAMS]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return failures | dict(zip(tuned, pool.map(failure, tuned), strict=True))


def measure(folder, only):
    """Profile the jobs whose names match `only`, and write both files to `folder`."""
    names = [name for name in JOBS if re.search(only, name)]
    scratch = Path(tempfile.mkdtemp())
    (scratch / LAUNCHES).touch()
    failures = failures_of(names, scratch)
    work = {"scratch": str(scratch), "names": [name for name in names if not failures[name]]}
    found = nsight.profile("triton", work, [*nsight.COLD, *nsight.SHARED_MEMORY])
    with (
        (folder / "triton.jsonl").open("w") as out,
        tarfile.open(folder / "triton.tar.xz", "w:xz", preset=9) as archive,
    ):
        for row in map(json.loads, (scratch / LAUNCHES).read_text().splitlines()):
            label = row["id"]
            if label not in found:
                print("not measured:", label, "the profiler did not report it")
                continue
            [launch] = found[label]
            out.write(nsight.json_line(row | {"counters": launch["counters"]}))
            archive.add(scratch / label, label, filter=anonymous)
    for name in names:
        if name not in found and f"{name}-0" not in found:
            print("not measured:", name, failures[name] or "no Triton launch was profiled")
    print(len(found), "launches measured")
