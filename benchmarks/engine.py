"""The engine's speed, scaling, memory and start-up, on one core: python benchmarks/engine.py"""

import functools
import os
import platform
import subprocess
import sys
import tempfile
import time

from timing import REPEATS, VALIDATION, report, side_by_side

import gpusim

TILE = {"block_m": 128, "block_n": 256, "block_k": 64}


def gemm(m=4096, n=4096, k=4096):
    return gpusim.workload("gemm", m=m, n=n, k=k, **TILE)


def command(*arguments, **environment):
    """A fresh process: its time, its peak memory in MB, and what it said on stderr."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "gpusim", *arguments],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    said = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, said
    kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return time.perf_counter() - start, kilobytes * 1024 / 1e6, said


def processes():
    """Run first: a child's peak memory starts from its parent's."""
    small = ("run", "copy", "count=1024")
    with tempfile.TemporaryDirectory() as cache:
        first, _, said = command(*small, GPUSIM_CACHE_DIR=cache)
        met = first < 60 and "compiling" in said
        report("First run, compiling", f"{first:.1f} s", "under 60 s, and says so", met)
        later = min(command(*small, GPUSIM_CACHE_DIR=cache)[0] for _ in range(REPEATS))
        report("Later runs, start to finish", f"{later:.2f} s", "about 2 s", later < 2.5)
        large = [f"{key}={value}" for key, value in (dict.fromkeys("mnk", 8192) | TILE).items()]
        _, peak, _ = command("run", "gemm", *large, GPUSIM_CACHE_DIR=cache)
        report("8192^3 GEMM, peak memory", f"{peak:.0f} MB", "under 500 MB", peak < 500)
    helped = min(command("--help")[0] for _ in range(REPEATS))
    report("gpusim --help", f"{helped:.2f} s", "at once", helped < 0.5)


def answers():
    """With an empty cache folder, where any use of the engine would show."""
    blocked = "sizePerThread=[1,8], threadsPerWarp=[4,8], warpsPerCTA=[4,1], order=[1,0]"
    mma = "versionMajor=3, versionMinor=0, warpsPerCTA=[4,1], instrShape=[16,256,16]"
    sides = ("--reader", f"#ttg.blocked<{{{blocked}}}>", "--writer", f"#ttg.nvidia_mma<{{{mma}}}>")
    for what, arguments in {
        "A pasted layout": ("layout", "Sw<3,4,3> o smem_ptr[16b](unset) o (_128,_64):(_64,_1)"),
        "A descriptor": ("check", "tensor_map", "dtype=bf16", "dims=512", "box=64"),
        "A swizzle search, 128x256": (
            "layout",
            "banks",
            "(128,256):(256,1)",
            "--dtype=f16",
            *sides,
        ),
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            best = min(command(*arguments, GPUSIM_CACHE_DIR=cache)[0] for _ in range(REPEATS))
            report(
                what, f"{best:.2f} s", "about 1 s, no compile", best < 1.3 and not os.listdir(cache)
            )


def loop():
    arch = gpusim.load_arch("h100")
    gpusim.simulate(gemm(256, 256, 256), arch)
    (build, _), (fast, result), (slow, stepped), (tenfold, _) = side_by_side(
        lambda: gemm()(arch),
        lambda: gpusim.simulate(gemm(), arch),
        lambda: gpusim.simulate(gemm(), arch, stepping=True),
        lambda: gpusim.simulate(gemm(m=40960), arch),
    )
    rate = result.lines / fast / 1e6
    same = result.counters == stepped.counters
    report("4096^3 GEMM, 128x256x64 tiles", f"{fast:.2f} s", "under 1 s", fast < 1)
    report("  cache lines a second", f"{rate:.1f} M", "aim: 20 M", rate >= 20)
    report(
        "  building its trace", f"{build * 1e3:.0f} ms", "less than the run", build < fast - build
    )
    report("  stepping mode", f"{slow:.2f} s, {slow / fast:.1f}x", "at least 3x", slow >= 3 * fast)
    report(
        "  cycles, compiled and stepping", f"{result.cycles}, {stepped.cycles}", "identical", same
    )
    ratio = tenfold / fast
    report("  ten times the rows", f"{tenfold:.2f} s, {ratio:.1f}x", "at most 12x", ratio <= 12)


def checking():
    for arch in ("h100", "b200", "mi300x"):
        work = gpusim.workload("gemm", m=4096, n=4096, k=4096)
        actions = (functools.partial(x, work, arch) for x in (gpusim.check, gpusim.simulate))
        (checked, _), (simulated, _) = side_by_side(*actions)
        figure = f"{checked:.2f} s, {checked / simulated:.1f}x"
        met = checked <= 2.2 * simulated
        report(f"Checking the 4096^3 GEMM on {arch}", figure, "about 2x its simulation", met)


def measured_launches():
    ((seconds, validation),) = side_by_side(lambda: gpusim.validate(VALIDATION / "h100"), repeats=1)
    what = f"All {len(validation.outcomes)} measured H100 launches"
    report(what, f"{seconds:.0f} s", "aim: about 120 s", seconds < 150)


if __name__ == "__main__":
    print(f"{platform.machine()}, Python {platform.python_version()}; best of {REPEATS} runs")
    processes()
    answers()
    loop()
    checking()
    measured_launches()
