"""Traces against Triton's interpreter, its PTX and its machine code."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")

import zoo
from ptx import counted_in_ptx, counted_in_trace
from stepped import touched, touched_on_numbers

import gpusim
from gpusim.checker import check_plan
from gpusim.frontends.triton.backend.binary import read_cubin
from gpusim.frontends.triton.launch.compiler import Call
from gpusim.support.diagnostics import errors

ELSEWHERE = [
    *(
        ("b200", x)
        for x in ("matmul", "persistent, specialised", "attention", "scaled", "shuffles")
    ),
    *(("mi300x", x) for x in ("matmul", "described", "paged, pipelined", "window", "shuffles")),
]
BEYOND_TRITON = [("h100", "attention, specialised"), ("mi300x", "described, two CTAs")]
if triton.__version__.startswith("3.6"):
    BEYOND_TRITON += [("b200", "persistent, specialised"), ("mi300x", "scaled")]
CASES = [*(("h100", name) for name in zoo.LAUNCHES), *ELSEWHERE]
if os.environ.get("GPUSIM_WHOLE_ZOO"):
    CASES = [(arch, name) for arch in ("h100", "b200", "mi300x") for name in zoo.LAUNCHES]
CASES = [case for case in CASES if case not in BEYOND_TRITON]
INEXACT = (
    "matmul, one stage",
    "persistent",
    "persistent, specialised",
    "described",
    "shuffles",
    "ragged rows",
    "offsets by scan",
)
"""Barriers outside the loops differ, and the rounds of some reductions."""
PEELED = ("persistent, flattened",)
"""LLVM copies a part of the loop, so the PTX holds it twice."""


def launch(name):
    return zoo.LAUNCHES[name](lambda shape, dtype, x=None: gpusim.TensorSpec(shape, dtype, None, x))


@functools.cache
def plan_of(name, arch):
    kernel, grid, args, options = launch(name)
    return gpusim.from_triton(kernel, grid, *args, **options).plan(arch)


@functools.cache
def trace_of(name, arch):
    (trace,) = plan_of(name, arch).timed(gpusim.load_arch(arch)).traces
    return trace


def compiled(name, **more):
    kernel, grid, args, options = launch(name)
    named = dict(zip(kernel.arg_names, args, strict=True))
    return Call(kernel, grid, named | options | more).compile("cuda:90")


def test_addresses_equal_the_interpreters():
    command = [sys.executable, Path(__file__).with_name("interpreted.py"), *zoo.LAUNCHES]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as interpreter:
        found = {(arch, name): touched(trace_of(name, arch)) for arch, name in CASES}
        printed, _ = interpreter.communicate()
    assert interpreter.returncode == 0
    expected = json.loads(printed)
    for arch, name in CASES:
        assert found[arch, name] == expected[name], (arch, name)
        assert touched_on_numbers(plan_of(name, arch).source) == expected[name], (arch, name)


@pytest.mark.parametrize(("arch", "name"), CASES)
def test_what_the_compiler_makes_runs_and_has_no_hang_or_race(arch, name):
    trace = trace_of(name, arch)
    found = check_plan(plan_of(name, arch), gpusim.load_arch(arch))
    assert errors(found) == []
    assert "coverage" not in [finding.rule for finding in found]
    assert gpusim.simulate(trace, arch).time_us > 1


@pytest.mark.parametrize("name", [x for arch, x in CASES if arch == "h100" and x not in PEELED])
def test_barriers_fences_and_scratch_traffic_follow_the_ptx(name):
    theirs = counted_in_ptx(compiled(name).asm["ptx"])
    ours = counted_in_trace(trace_of(name, "h100"))
    for key in theirs | ours:
        slack = {"rel": 0.2, "abs": 3 if key == "shuffles" else 1} if name in INEXACT else {}
        assert ours[key] == pytest.approx(theirs[key], **slack), key


def test_registers_and_spills_equal_the_disassembly(tmp_path):
    cubin = compiled("matmul, fp32", maxnreg=64).asm["cubin"]
    (path := tmp_path / "kernel.cubin").write_bytes(cubin)
    tool = triton.knobs.nvidia.cuobjdump.path
    text = subprocess.check_output([tool, "-sass", "-res-usage", path], text=True)
    resources = read_cubin(cubin)
    assert resources.registers == int(re.search(r"REG:(\d+)", text)[1])
    for kind, opcode in (("load", "LDL"), ("store", "STL")):
        widths = re.findall(rf"\b{opcode}(?:\.LU)?(?:\.(\d+))?", text)
        words = sum(count for (way, _), count in resources.spills.items() if way == kind)
        assert words == sum(int(bits or 32) // 32 for bits in widths) > 0


def test_a_compiled_trace_is_saved_whole(tmp_path):
    trace = trace_of("ragged rows", "h100")
    gpusim.save_trace(trace, tmp_path / "trace.json")
    loaded = gpusim.load_trace(tmp_path / "trace.json")
    assert gpusim.simulate(loaded).counters == gpusim.simulate(trace).counters
