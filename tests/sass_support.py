"""Compiles the kernels in `sass/kernels` with NVRTC, and launches them on given arrays."""

import functools
import struct
from pathlib import Path

import numpy as np
import pytest

import gpusim
from gpusim.frontends.sass.constants import Shapes
from gpusim.frontends.sass.launch import Buffer, plan_launch, program_of

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs the extra `cuda`")

GPUS = {"h100": "sm_90a", "b200": "sm_100a", "rtx5090": "sm_120a"}
on_each_gpu = pytest.mark.parametrize("gpu", GPUS)
_KERNELS = Path(__file__).parent / "sass" / "kernels"
_arch = functools.cache(lambda gpu: gpusim.load_arch(gpu, {"clock.pinned_mhz": 1000}))


def source(name):
    return (_KERNELS / f"{name}.cu").read_text()


@functools.cache
def cubin(text, gpu):
    _, program = nvrtc.nvrtcCreateProgram((source("common") + text).encode(), b"test.cu", 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={GPUS[gpu]}".encode()])
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert not failed, log.decode()
    code = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, code)
    return code


def unknown(size_bytes):
    """Stands for a buffer whose contents are not given."""
    return range(size_bytes)


def launch(code, name, gpu, *arguments, grid=1, block=32, cluster=1, smem_bytes=0):
    """Simulate a launch. An argument is an array, `unknown(...)`, or a 32-bit integer."""
    buffers = []
    parameters = []
    for number, argument in enumerate(arguments):
        if isinstance(argument, int):
            parameters.append(struct.pack("<i", argument))
            continue
        contents = argument.tobytes() if isinstance(argument, np.ndarray) else None
        address = (number + 1) << 32
        buffers.append(Buffer(f"argument {number}", address, len(contents or argument), contents))
        parameters.append(struct.pack("<Q", address))
    dimensions = [(*np.atleast_1d(x).tolist(), 1, 1)[:3] for x in (grid, block, cluster)]
    arch = _arch(gpu)
    plan = plan_launch(code, name, Shapes(*dimensions, smem_bytes), parameters, buffers, arch)
    return gpusim.simulate(gpusim.Workload("test", lambda _: plan), arch, max_trips=20_000)


def op_counts(result, name):
    """Return one count of each op that ran."""
    return [op.counts[name] for op in result._launches[0].ops if op.counts["executions"]]


def assumptions(result):
    return sum(op_counts(result, "assumed"))


def check(code, name, gpu, inputs, expected, *more, **shapes):
    """Run a kernel that traps unless each of its checks gives that check's row of `expected`."""

    program_of(code, name)  # What cannot be translated fails here, once.

    def problem(rows, only):
        try:
            result = launch(code, name, gpu, inputs, rows, only, *more, **shapes)
        except gpusim.GpusimError as error:
            return str(error)
        return "a branch was assumed" if assumptions(result) else None

    rows = np.array([np.asarray(row).astype(np.uint64) for row in expected.values()])
    if problem(rows, -1):
        each = {label: problem(rows, number) for number, label in enumerate(expected)}
        pytest.fail("\n".join(f"{label}: {why}" for label, why in each.items() if why))
    rows[-1, -1] ^= 1
    assert "traps" in problem(rows, -1)
