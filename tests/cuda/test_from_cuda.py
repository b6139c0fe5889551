"""`from_cuda`: names, arguments, and what is said when they are wrong."""

import ctypes
import struct
import sys

import numpy as np
import pytest
from support import L2_READS

import gpusim
from gpusim.frontends.cuda import toolkit
from gpusim.trace.source_lines import code_at

pytest.importorskip("cuda.bindings")

STORED = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
FIRST_PARAMETER = 0x210
FLOATS = ((4096,), "fp32")

GATHER = """
__global__ void gather(const float *__restrict__ table, const int *index, /* rows */ float out[]) {
    out[blockIdx.x * 32 + threadIdx.x] = table[index[blockIdx.x] * 32 + threadIdx.x];
}
"""
KINDS = """
struct Rows { char tag; float *out; long long count; float scale; int2 steps; };
typedef double real;
extern "C" __global__ void numbers(float a, real b, long long c, bool d, short e, float *out) {
    out[0] = a + b + c + d + e;
}
__global__ void fill(Rows rows) {
    for (int i = 0; i < rows.count; i += rows.steps.y) rows.out[i * 32 + threadIdx.x] = rows.scale;
}
namespace own { __global__ void inner(int *out) { *out = 1; } }
template <class T, unsigned N> __global__ void spread(T *out) { out[threadIdx.x * N] = 1; }
"""
TMA = """
#include <cuda.h>
#include <stdint.h>

__global__ void load_box(MAP, int row) {
    __shared__ alignas(128) char tile[16 * 128];
    __shared__ uint64_t full;
    uint32_t to = __cvta_generic_to_shared(tile), bar = __cvta_generic_to_shared(&full), done = 0;
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(bar));
    asm volatile("fence.proxy.async;");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 2048;" ::"r"(bar));
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {0, %2}], [%3];" ::"r"(to), "l"(ADDRESS), "r"(row), "r"(bar));
    while (!done)
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0;"
                     " selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(bar));
}
"""
BY_VALUE = TMA.replace("MAP", "const __grid_constant__ CUtensorMap x").replace("ADDRESS", "&x")
BY_POINTER = TMA.replace("MAP", "const CUtensorMap *x").replace("ADDRESS", "x")
BOXES = gpusim.TensorMap("fp16", (64, 100), (128,), (64, 16))


def trace_of(source, name, *args, arch="h100"):
    (trace,) = gpusim.from_cuda(source, name, 1, 32, *args)(arch)
    return trace


def parameters(trace, layout):
    return struct.unpack_from(layout, trace.machine.constants, FIRST_PARAMETER)


def gather(index):
    return gpusim.from_cuda(GATHER, "gather", 4, 32, FLOATS, index, FLOATS)


def test_a_table_steers_the_loads():
    same, apart = (gpusim.simulate(gather(np.int32(x))) for x in ([7] * 4, [7, 99, 1, 12]))
    read = "dram__bytes_read.sum"
    assert apart.counters[read] - same.counters[read] == 3 * 128
    assert apart.counters[STORED] == 16


def test_missing_contents_are_named_after_the_parameter():
    with pytest.raises(gpusim.GpusimError, match="index, whose contents are missing") as caught:
        gpusim.simulate(gather(((4,), "int32")))
    assert caught.value.exit_status == 2


def test_lines_of_text_can_be_shown():
    (trace,) = gather(np.int32([0] * 4))("h100")
    assert any("= table[index" in code_at(op.source) for _, op in trace.all_ops() if op.source)


def test_views_share_a_buffer():
    both = np.arange(64, dtype="int32")
    trace = trace_of(GATHER, "gather", both[:8], both[32::2], None)
    address = trace.tensors["table"].address
    assert parameters(trace, "3Q") == (address, address + 128, 0)
    assert np.frombuffer(trace.tensors["table"].contents, "int32")[[7, 32, 62]].tolist() == [
        7,
        32,
        62,
    ]


def test_numbers_take_their_parameters_types():
    trace = trace_of(KINDS, "numbers", 3, 0.1, -5, 2, np.int64(-2), None)
    assert parameters(trace, "fdq?h") == (3.0, 0.1, -5, True, -2)


def test_a_tuple_fills_a_struct_by_its_members_types():
    work = gpusim.from_cuda(KINDS, "fill", 1, 32, (1, FLOATS, 10, 2, (0, 2)))
    (trace,) = work("h100")
    assert parameters(trace, "bQqf4xii") == (1, trace.tensors["rows.1"].address, 10, 2.0, 0, 2)
    assert gpusim.simulate(work).counters[STORED] == 5 * 4


def test_bytes_ctypes_and_records_are_structs():
    class Rows(ctypes.Structure):
        _fields_ = [("words", ctypes.c_int64 * 5)]

    raw = struct.pack("5q", *range(5))
    for given in (raw, Rows.from_buffer_copy(raw), np.frombuffer(raw, "q,q,q,q,q")[0]):
        assert parameters(trace_of(KINDS, "fill", given), "5q") == (0, 1, 2, 3, 4)


@pytest.mark.parametrize("name", ["own::inner", "inner", "_ZN3own5innerEPi"])
def test_a_kernel_has_several_names(name):
    trace = trace_of(KINDS, name, FLOATS)
    assert (trace.name, "out" in trace.tensors) == ("inner", True)


@pytest.mark.parametrize("arch", ["h100", "b200"])
def test_only_the_variables_in_use_become_tensors(arch):
    source = """
    __device__ int first = 3, second = 5;
    __global__ void a(float *out) { if (threadIdx.x < first) out[threadIdx.x * 8] = 1; }
    __global__ void b(float *out) { if (threadIdx.x < second) out[threadIdx.x * 8] = 1; }
    """
    for name, used, sectors in (("a", "first", 3), ("b", "second", 5)):
        work = gpusim.from_cuda(source, name, 1, 32, FLOATS)
        assert work(arch)[0].tensors.keys() & {"first", "second"} == {used}
        assert gpusim.simulate(work, arch).counters[STORED] == sectors


def test_a_template_is_instantiated():
    work = gpusim.from_cuda(KINDS, "spread<float, 8>", 1, 32, FLOATS)
    assert gpusim.simulate(work).counters[STORED] == 32
    assert gpusim.simulate(work.changed("h100", block=8, grid=(1, 2))).counters[STORED] == 16


def test_a_file_finds_its_headers_and_cudas(tmp_path):
    (tmp_path / "own.cuh").write_text("#define STEP 2\n")
    (tmp_path / "k.cu").write_text(
        '#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cstdint>\n#include "own.cuh"\n'
        "__global__ void k(__half a, __nv_bfloat16 b, uint32_t *out) { out[STEP] = 1 < INFINITY; }"
    )
    assert parameters(trace_of(tmp_path / "k.cu", "k", 2, 1.5, None), "eH") == (2.0, 0x3FC0)


@pytest.mark.parametrize(
    ("source", "given"), [(BY_VALUE, BOXES), (BY_POINTER, BOXES.over(((100, 64), "fp16")))]
)
def test_tma_reads_the_rows_that_the_map_has(source, given):
    whole, edge = (
        gpusim.simulate(gpusim.from_cuda(source, "load_box", 1, 1, given, row)) for row in (0, 96)
    )
    assert whole.counters[L2_READS] - edge.counters[L2_READS] == 12 * 4


def test_a_map_may_start_before_its_tensor_and_its_boxes_count_there():
    early = gpusim.TensorMap("fp16", (64, 200), (128,), (64, 16), address=-100 * 128)
    given = early.over(((100, 64), "fp16"))
    inside, beyond = (
        gpusim.simulate(gpusim.from_cuda(BY_VALUE, "load_box", 1, 1, given, row))
        for row in (100, 200)
    )
    assert inside.counters[L2_READS] - beyond.counters[L2_READS] == 16 * 4
    with pytest.raises(gpusim.KernelError, match="lies in no buffer"):
        gpusim.simulate(gpusim.from_cuda(BY_VALUE, "load_box", 1, 1, given, 0))


def test_an_illegal_map_is_refused_with_its_findings():
    crooked = gpusim.TensorMap("fp16", (64, 100), (130,), (64, 16))
    with pytest.raises(gpusim.KernelError, match="x: the stride") as caught:
        trace_of(BY_VALUE, "load_box", crooked, 0)
    assert [x.rule for x in caught.value.findings] == ["tma.stride"]


def test_a_saved_trace_gives_the_same_result(tmp_path):
    work = gather(np.int32([7, 99, 1, 12]))
    gpusim.save_trace(work("h100"), tmp_path / "saved.json")
    saved = gpusim.load_workload(tmp_path / "saved.json")
    before, after = gpusim.simulate(work), gpusim.simulate(saved)
    assert (before.cycles, before.counters) == (after.cycles, after.counters)
    assert "stall counts" not in gpusim.simulate(saved, "h200").accuracy
    assert "stall counts are those of sm_90" in gpusim.simulate(saved, "b200").accuracy


@pytest.mark.parametrize(("arch", "code"), [("b200", "sm_100"), ("rtx5090", "sm_120")])
def test_each_gpu_gets_its_own_code(arch, code):
    work = gather(np.int32([0] * 4))
    assert work(arch)[0].machine.architecture == code
    assert gpusim.simulate(work, arch).counters[STORED] == 16


@pytest.mark.parametrize(
    ("source", "name", "args", "message"),
    [
        ("__global__ void k() {\n  oops; }", "k", (), r'\.cu\(2\): error: identifier "oops"'),
        (GATHER, "gahter", (), "unknown kernel 'gahter'; did you mean 'gather'"),
        ("__global__ void k(int) {} __global__ void k() {}", "k", (), "name one of _Z1ki, _Z1kv"),
        (KINDS, "spread<void, 1>", (FLOATS,), "does not compile for sm_90a:\n.*error"),
        (KINDS, "spread", (FLOATS,), "a template needs its arguments"),
        (GATHER, "gather", (FLOATS,), "takes 3 arguments .*; missing: index, out"),
        (GATHER, "gather", (None,) * 4, "takes 3 arguments .*, not 4"),
        (GATHER, "gather", (1.5, None, None), "table .* must be a tensor or None"),
        (GATHER, "gather", ("x", None, None), "argument 1 of gather: .* not str"),
        (KINDS, "numbers", (FLOATS, 0, 0, 0, 0, None), r"a \(float\) must be a number"),
        (KINDS, "numbers", (0, 0, 0.5, 0, 0, None), "c .* must be a whole number"),
        (KINDS, "numbers", (0, 0, 0, 0, 1 << 16, None), "e takes 2 B, which cannot hold 65536"),
        (KINDS, "fill", (b"1234",), r"rows \(Rows\) takes 40 B, not 4"),
        (KINDS, "fill", ((1, None),), "a tuple does not match its struct"),
        ("absent.cu", "k", (), "cannot read absent.cu"),
        ("kernel.c", "k", (), "neither CUDA C.. text nor"),
    ],
    ids=lambda value: str(value)[:20].strip(),
)
def test_a_mistake_is_named(source, name, args, message):
    with pytest.raises(gpusim.InputError, match=message):
        trace_of(source, name, *args)


def test_a_missing_extra_gives_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    with pytest.raises(gpusim.InputError, match=r'NVRTC: pip install "gpusim\[cuda\]"'):
        toolkit.compile_source("", "k.cu", "sm_90", ())
