"""`diff` of two kernels that share no source, which it compares by their machine code."""

from pathlib import Path

import pytest

import gpusim
from gpusim.cli import main

pytest.importorskip("cuda.bindings")

FILE = '''
import gpusim

@gpusim.kernel
def launch(arch, ctas=4):
    tensors = ((ctas * 256,), "fp32"), ((ctas * 256,), "fp32")
    return gpusim.from_cuda("""SOURCE""", "copy", ctas, THREADS, *tensors)
'''
PLAIN = """__global__ void copy(const float *from, float *to) {
    to[blockIdx.x * 128 + threadIdx.x] = from[blockIdx.x * 128 + threadIdx.x];
}"""
STAGED = """#include <cuda_pipeline.h>
__global__ void copy(const float *source, float *target) {
    __shared__ float stage[256];
    int at = blockIdx.x * 256 + threadIdx.x;
    __pipeline_memcpy_async(stage + threadIdx.x, source + at, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    target[at] = stage[threadIdx.x]; }"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source, threads in (("plain", PLAIN, "128"), ("staged", STAGED, "256")):
        Path(f"{name}.py").write_text(FILE.replace("SOURCE", source).replace("THREADS", threads))


def test_the_command_compares_two_workloads_by_their_code(capsys):
    with pytest.raises(SystemExit):
        main(["diff", "plain.py", "staged.py", "ctas=2"])
    printed = capsys.readouterr().out
    assert "It loads by cp.async, and the first by ordinary loads." in printed
    assert "An SM holds 8 CTAs of 8 warps, against 16 CTAs of 4 warps." in printed
    assert "Source lines" not in printed


def test_the_facts_agree_with_the_counters():
    plain, staged = (gpusim.simulate(gpusim.load_workload(x)) for x in ("plain.py", "staged.py"))
    found = gpusim.diff(plain, staged)
    executed = (x.counters["smsp__inst_executed.sum"] for x in (plain, staged))
    assert found.code[0] == ("instructions", *executed)
    assert ("STG", 4 * 4, 4 * 8) in found.opcodes
    assert not gpusim.diff(plain, plain).code
