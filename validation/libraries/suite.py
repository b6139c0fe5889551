"""Draws and measures launches of other people's Triton kernels, for `measure.py libraries`.

It needs Hopper, Triton 3.6 and the libraries that the `calls_` files name. It writes a folder that
`gpusim validate` scores: launches.jsonl, and launches.tar.xz with a folder for each launch. The
archive holds those libraries' compiled code, so it is not part of this repository.
"""

import contextlib
import importlib
import json
import multiprocessing
import os
import random
import re
import shutil
import tarfile
import tempfile
import traceback
from pathlib import Path

import nsight
import numpy as np
import torch
from drawing import PROGRAMS
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner

LIBRARIES = ("inductor", "fla", "sglang", "liger", "conch", "awkward")
"""Those that take longest to compile come first."""
MOST_LAUNCHES = 6
"""Of a program with more distinct launches, so many are drawn."""
MOST_VALUES = 1 << 20
PROCESSES = 15

for library in LIBRARIES:
    importlib.import_module(f"calls_{library}")


def measure(folder, seed, only):
    """Profile the programs whose names match `only`, with sizes that follow from the seed."""
    scratch = Path(tempfile.mkdtemp())
    os.environ.update(nsight.WATCHABLE_INDUCTOR, TRITON_CACHE_DIR=str(scratch / "triton"))
    names = [name for name in PROGRAMS if re.search(only, name)]
    work = {"scratch": str(scratch), "seed": seed, "names": names}
    found = nsight.profile("libraries", work, [*nsight.COLD, *nsight.INSIDE_SM])
    with (
        (folder / "launches.jsonl").open("w") as out,
        tarfile.open(folder / "launches.tar.xz", "w:xz") as archive,
    ):
        for label, [launch] in sorted(found.items()):
            out.write(nsight.json_line({"id": label, "arch": nsight.gpu_name(), **launch}))
            archive.add(scratch / label, label)
    print(len(found), "launches measured")


def under_profiler(work):
    """Compile in many processes at once. They then profile in turn, on an otherwise idle GPU."""
    context = multiprocessing.get_context("spawn")
    taken = context.Value("i")
    shared = (work, taken, context.Barrier(PROCESSES), context.Lock())
    workers = [context.Process(target=worker, args=shared) for _ in range(PROCESSES)]
    for process in workers:
        process.start()
    for process in workers:
        process.join()


def worker(work, taken, all_compiled, turn):
    watcher = Watcher()
    shorten_autotuning(work["seed"])
    ready = {}
    while True:
        with taken.get_lock():
            number = taken.value
            taken.value += 1
        if number >= len(work["names"]):
            break
        name = work["names"][number]
        with reporting(name):
            ready[name] = prepared(name, work["seed"], watcher)
    all_compiled.wait()
    with turn:
        for name, (run, chosen) in ready.items():
            labels = {key: f"{name}.{number}" for number, key in enumerate(chosen)}
            with reporting(name):
                watcher.profile(run, labels, Path(work["scratch"]))


@contextlib.contextmanager
def reporting(name):
    try:
        yield
    except Exception:
        print("not measured:", name, traceback.format_exc()[-300:], flush=True)


def prepared(name, seed, watcher):
    """Draw a program's sizes and compile it. Returns its function, and the launches to profile."""
    chance = random.Random(f"{seed} {name}")
    torch.manual_seed(chance.getrandbits(32))
    torch.compiler.reset()
    run = PROGRAMS[name](lambda *choices: chance.choice(choices))
    run()
    watcher.seen.clear()
    run()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    distinct = list(dict.fromkeys(watcher.seen))
    chosen = chance.sample(distinct, min(len(distinct), MOST_LAUNCHES))
    return run, sorted(chosen, key=distinct.index)


def shorten_autotuning(seed):
    """Let each autotuner choose between two of its configurations."""
    prune = Autotuner.prune_configs

    def two(tuner, arguments):
        configs = prune(tuner, arguments)
        chance = random.Random(f"{seed} {tuner.base_fn.__name__}")
        return chance.sample(configs, min(len(configs), 2))

    Autotuner.prune_configs = two


class Watcher:
    """Sees every Triton launch of this process, and knows it by its code and its grid."""

    def __init__(self):
        self.seen = []
        self._labels = {}
        self._scratch = None
        launcher = CompiledKernel.run.fget
        CompiledKernel.run = property(lambda kernel: self._watched(kernel, launcher(kernel)))

    def profile(self, run, labels, scratch):
        self._labels = labels
        self._scratch = scratch
        run()
        torch.cuda.synchronize()

    def _watched(self, kernel, start):
        def launch(*args):
            # The grid, six arguments of the launcher's own, then the kernel's.
            key = kernel.hash, args[:3]
            self.seen.append(key)
            if label := self._labels.pop(key, None):
                write_launch(self._scratch / label, kernel, args[:3], args[9:])
            with nsight.marked(label) if label else contextlib.nullcontext():
                start(*args)

        return launch


def write_launch(folder, kernel, grid, values):
    """Write what `gpusim run launch.toml` needs."""
    folder.mkdir()
    for path in map(Path, kernel.metadata_group.values()):
        if path.suffix in (".ttgir", ".json", ".cubin"):
            shutil.copyfile(path, folder / f"kernel{path.suffix}")
    lines = ["version = 1", 'workload = "kernel.ttgir"', f"grid = {list(map(int, grid))}"]
    owners = {}
    for name, value in zip(kernel.src.fn.arg_names, values, strict=True):
        if kernel.src.signature.get(name, "constexpr") == "constexpr":
            continue
        if not torch.is_tensor(value):
            lines.append(f"{name} = {str(value).lower()}")
            continue
        fields = {
            "shape": list(value.shape),
            "strides": list(value.stride()),
            "dtype": str(value.dtype).removeprefix("torch."),
            "offset": value.storage_offset(),
            "storage": owners.setdefault(value.untyped_storage().data_ptr(), name),
        }
        if value.dtype in (torch.int32, torch.int64, torch.bool) and value.numel() <= MOST_VALUES:
            fields["values"] = f"{name}.npy"
            np.save(folder / f"{name}.npy", value.cpu().numpy())
        table = ", ".join(f"{key} = {json.dumps(x)}" for key, x in fields.items())
        lines.append(f"{name} = {{ {table} }}")
    (folder / "launch.toml").write_text("\n".join(lines) + "\n")
