"""Times whole programs with PyTorch's profiler, for `measure.py programs`.

A row holds every kernel of one call, in order, as its name, its time in microseconds, its grid
and its block. A time is the median of five calls back to back, after a warm-up. `graph_us` is the
time of one replay among several of the call as a CUDA graph, where it can be one.
"""

import gc
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import traceback

import catalogue
import nsight
import torch

CALLS = 5
PROCESSES = 14
KINDS = ("kernel", "gpu_memset", "gpu_memcpy")
LONGEST_NAME = 160
EAGER = ("op_", "model_")


def measure(target, seed, only):
    """Compile in many processes at once. They then tune and measure in turn, on an idle GPU."""
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", FLA_CACHE_RESULTS="0")
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()
    names = [name for name in catalogue.programs(seed) if re.search(only, name)]
    compiled = [name for name in names if not name.startswith(EAGER)]
    context = multiprocessing.get_context("spawn")
    with context.Pool(PROCESSES) as pool:
        pool.starmap(compile_only, [(seed, name) for name in compiled], chunksize=1)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()  # The pool's tuning was disturbed.
    with target.open("w") as out, catalogue.short_autotuning():
        for name in names:
            try:
                out.write(nsight.json_line(measured(seed, name)))
                out.flush()
            except Exception:
                print("not measured:", name, traceback.format_exc()[-300:], flush=True)
            torch.compiler.reset()
            gc.collect()
            torch.cuda.empty_cache()


def compile_only(seed, name):
    """Fill Triton's cache. A program that fails here fails again when it is measured."""
    with catalogue.short_autotuning():
        try:
            catalogue.programs(seed)[name]()()
        except Exception:
            print("not compiled:", name, flush=True)
    torch.compiler.reset()
    torch.cuda.empty_cache()


def measured(seed, name):
    run = catalogue.programs(seed)[name]()
    run()
    run()
    torch.cuda.synchronize()
    row = {"program": name, "seed": seed, "arch": nsight.gpu_name(), "kernels": kernels(run)}
    if re.search("^op_(tiny|linear_decode|halves|power)|^model_.*decode", name):
        row["graph_us"] = graph_time(run)
    return row


def kernels(run):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            run()
        torch.cuda.synchronize()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        with open(file.name) as written:
            events = [x for x in json.load(written)["traceEvents"] if x.get("cat") in KINDS]
    events.sort(key=lambda event: event["ts"])
    count, rest = divmod(len(events), CALLS)
    if rest:
        raise ValueError("its calls differ in their launches")
    return [
        [
            re.sub(r"void |at::native::|\(anonymous namespace\)::", "", x["name"])[:LONGEST_NAME],
            round(statistics.median(each["dur"] for each in events[at::count]), 2),
            x["args"].get("grid"),
            x["args"].get("block"),
        ]
        for at, x in enumerate(events[:count])
    ]


def graph_time(run):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(CALLS):
        graph.replay()
    start.record()
    for _ in range(CALLS):
        graph.replay()
    end.record()
    end.synchronize()
    return round(start.elapsed_time(end) * 1e3 / CALLS, 2)
