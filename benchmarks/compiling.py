"""Simulating a configuration against compiling it: python benchmarks/compiling.py [STRIDE]

Over the measured launches of validation/kernels/tiled.py. Triton compiles each for an H100 with its
cache off, down to the cubin. Every simulation starts from the workload's parameters.
"""

import functools
import os
import statistics
import sys
import tempfile

import torch
from timing import VALIDATION, measured, report, side_by_side
from triton import __version__ as triton_version
from triton.runtime import JITFunction

import gpusim
from gpusim.frontends.triton.launch.compiler import Call

FAMILIES = ("gemm", "grouped_gemm", "paged_attention", "ragged_attention")


def launchers():
    """The measured kernels' own launch code, made to return its call."""
    os.environ["KERNEL_DEVICE"] = "cpu"
    sys.path.insert(0, str(VALIDATION / "kernels"))
    import launch

    launch.random = lambda *shape, dtype=torch.bfloat16: torch.empty(shape, dtype=dtype)
    JITFunction.__getitem__ = lambda self, grid: lambda *args, **kwargs: (self, grid, args, kwargs)
    return launch


def launch_of(row, launch):
    """A row's Triton function, grid, arguments and options, and the Call that compiles them."""
    given = {k: x for k, x in row["params"].items() if k not in ("registers", "smem_bytes")}
    function, grid, args, options = getattr(launch, row["family"])(**given)[0]()
    call = Call(function, grid, dict(zip(function.arg_names, args, strict=True)) | options)
    return function, grid, args, options, call


def times(row, launch, arch):
    """Seconds to compile; to simulate the built-in, exact and fast; and the kernel, both ways."""
    function, grid, args, options, call = launch_of(row, launch)

    def built_in(fast):
        return gpusim.simulate(gpusim.workload(row["workload"], **row["params"]), arch, fast=fast)

    os.environ["TRITON_ALWAYS_COMPILE"] = "1"
    found = side_by_side(
        lambda: call.compile("cuda:90"),
        *(functools.partial(built_in, x) for x in (False, True)),
        repeats=2,
    )
    del os.environ["TRITON_ALWAYS_COMPILE"]
    work = gpusim.from_triton(function, grid, *args, **options)
    timings = ("ttgir", "machine-code")
    found += side_by_side(
        *(functools.partial(gpusim.simulate, work, arch, timing=x) for x in timings), repeats=1
    )
    return [seconds for seconds, _ in found]


def main(stride=1):
    launch = launchers()
    arch = gpusim.load_arch("h100")
    rows = [row for row in measured() if row["family"] in FAMILIES][:: int(stride)]
    compiling, *simulating = zip(*(times(row, launch, arch) for row in rows), strict=True)
    what = f"Triton {triton_version} compiles, median of {len(rows)} launches"
    report(what, f"{statistics.median(compiling) * 1e3:.0f} ms")
    names = {"the built-in workload": 5, "the same in fast mode": 20}
    names |= {"the kernel, by its TTGIR": 1, "the kernel, by its machine code": 1}
    for (name, goal), seconds in zip(names.items(), simulating, strict=True):
        ratio = statistics.median(a / b for a, b in zip(compiling, seconds, strict=True))
        figure = f"{statistics.median(seconds) * 1e3:.0f} ms, {ratio:.1f}x"
        report(f"  {name}", figure, f"at least {goal}x as fast", ratio >= goal)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        main(*sys.argv[1:])
