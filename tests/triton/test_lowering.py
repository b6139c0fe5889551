"""Traces against Triton's interpreter, its PTX and its machine code."""

import functools
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")

import zoo
from ptx import counted_in_ptx, counted_in_trace

import gpusim
from gpusim.diagnostics import errors
from gpusim.trace.stepper import Stepper, teams
from gpusim.triton.binary import read_cubin
from gpusim.triton.compiler import Call

pytestmark = pytest.mark.xdist_group("zoo")

ELSEWHERE = [
    *(
        ("b200", x)
        for x in ("matmul", "persistent, specialised", "attention", "scaled", "shuffles")
    ),
    *(("mi300x", x) for x in ("matmul", "described", "paged, pipelined", "window", "shuffles")),
]
CASES = [*(("h100", name) for name in zoo.LAUNCHES), *ELSEWHERE]
if os.environ.get("GPUSIM_WHOLE_ZOO"):
    CASES = [(arch, name) for arch in ("h100", "b200", "mi300x") for name in zoo.LAUNCHES]


def launch(name):
    return zoo.LAUNCHES[name](lambda shape, dtype, x=None: gpusim.TensorSpec(shape, dtype, None, x))


@functools.cache
def trace_of(name, arch):
    kernel, grid, args, options = launch(name)
    (trace,) = gpusim.from_triton(kernel, grid, *args, **options)(arch)
    return trace


def compiled(name, **more):
    kernel, grid, args, options = launch(name)
    named = dict(zip(kernel.arg_names, args, strict=True))
    return Call(kernel, grid, named | options | more).compile("cuda:90")


@pytest.fixture(scope="module")
def interpreted():
    command = [sys.executable, Path(__file__).with_name("interpreted.py"), *zoo.LAUNCHES]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize(("arch", "name"), CASES)
def test_addresses_equal_the_interpreters(arch, name, interpreted):
    trace, found = trace_of(name, arch), defaultdict(set)
    for who in teams(trace):
        for op in (stepper := Stepper(trace, *who)):
            direction = "write" if re.search("store|atomic|reduce", op.op) else "read"
            for start, size in stepper.accesses(op):
                if not trace.tensors[tensor := trace.tensor_of(op)].local:
                    found[f"{direction} {tensor}"].update(range(start, start + size))
    assert found.keys() == interpreted[name].keys()
    assert [x for x in found if found[x] != set(interpreted[name][x])] == []


@pytest.mark.parametrize(("arch", "name"), CASES)
def test_what_the_compiler_makes_runs_and_has_no_hang_or_race(arch, name):
    trace = trace_of(name, arch)
    assert errors(gpusim.check(trace, arch)) == []
    assert gpusim.simulate(trace, arch).time_us > 1


@pytest.mark.parametrize("name", list(zoo.LAUNCHES))
def test_barriers_fences_and_scratch_traffic_equal_the_ptx(name):
    theirs = counted_in_ptx(compiled(name).asm["ptx"])
    del theirs["global accesses"]
    assert +counted_in_trace(trace_of(name, "h100")) == +theirs


def test_registers_and_spills_equal_the_disassembly(tmp_path):
    cubin = compiled("matmul, fp32", maxnreg=40).asm["cubin"]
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
