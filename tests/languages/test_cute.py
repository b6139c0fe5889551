"""CuTe DSL's functions give the launches that their host code would make on a GPU."""

import ctypes
import dataclasses
import importlib.metadata
import os
import struct
from typing import NamedTuple

import numpy as np
import pytest
from support import ROOT

import gpusim
from gpusim.rules.tma import encoding

cutlass = pytest.importorskip("cutlass")

from cuda.bindings.driver import CUstream  # noqa: E402
from cutlass import Float32, Int32, cute  # noqa: E402
from cutlass.cute import runtime  # noqa: E402
from cutlass.cute.nvgpu import cpasync  # noqa: E402

from gpusim.frontends.languages.cute import host  # noqa: E402
from gpusim.frontends.languages.cute import runtime as stand_ins  # noqa: E402

FLOATS = ((64,), "fp32")
ROWS = ((100, 32), "fp32")
ONE_WARP = {"grid": (1, 1, 1), "block": (32, 1, 1)}


@cute.kernel
def fill(out, value):
    out[cute.arch.thread_idx()[0]] = value


@cute.jit
def fill_often(out: cute.Tensor, value: Float32, times: cutlass.Constexpr, stream: CUstream):
    for number in cutlass.range_constexpr(times):
        fill(out, value + number).launch(**ONE_WARP, stream=stream)


@cute.jit
def fill_grid(out, ctas: Int32):
    fill(out, 1.0).launch(grid=(ctas, 1, 1), block=(32, 1, 1), cluster=(2, 1, 1), smem=ctas * 16)


@cute.jit
def fill_pointer(out: cute.Pointer):
    fill(cute.make_tensor(out, cute.make_layout(32)), 1.0).launch(**ONE_WARP)


@cute.jit
def fill_members(given):
    fill(given.outs[1], given.value).launch(**ONE_WARP)


@cute.kernel
def gather_rows(table, index, out):
    thread, row = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
    out[row, thread] = table[index[row], thread]


@cute.jit
def gather(table, index, out):
    gather_rows(table, index, out).launch(grid=(index.shape[0], 1, 1), block=(32, 1, 1))


@cute.jit
def fill_as_told(out, ctas):
    fill(out, 1.0).launch(grid=(ctas[1], 1, 1), block=(32, 1, 1))


class Prefetch:
    @cute.jit
    def __call__(self, rows):
        load, box = cpasync.CopyBulkTensorTileG2SOp(), cute.make_layout((8, 16), stride=(16, 1))
        self.kernel(cpasync.make_tiled_tma_atom(load, rows, box, (8, 16))[0]).launch(**ONE_WARP)

    @cute.kernel
    def kernel(self, tma):
        cpasync.prefetch_descriptor(tma)


@cute.jit
def misspelt(out):
    fill(out.iterater, 1.0).launch(**ONE_WARP)


class Members(NamedTuple):
    outs: list
    value: Float32


@dataclasses.dataclass(frozen=True)
class Record:
    outs: list
    value: Float32


def placed(function, *args, arch="h100", **kwargs):
    return host.call_of(function, args, kwargs).placed(gpusim.load_arch(arch))


def bytes_read(index):
    work = gpusim.from_cute(gather, ROWS, index, ROWS)
    return gpusim.simulate(work).counters["dram__bytes_read.sum"]


@pytest.mark.parametrize("stream", [None, CUstream(0), runtime.make_fake_stream()])
def test_each_launch_gets_the_scalars_that_the_host_computes(stream):
    launches, (out,) = placed(fill_often, FLOATS, 1.5, times=2, stream=stream)
    address = struct.pack("Q", out.address)
    assert [x.parameters for x in launches] == [(address, struct.pack("f", x)) for x in (1.5, 2.5)]
    assert [x.name for x in launches] == ["fill", "fill"]


def test_the_grid_and_the_shared_size_may_be_dynamic():
    (launch,), _ = placed(fill_grid, FLOATS, 6, options="--enable-tvm-ffi --gpu-arch sm_80")
    assert dataclasses.astuple(launch.shapes) == ((6, 1, 1), (32, 1, 1), (2, 1, 1), 96)


@pytest.mark.parametrize("wrap", [np.asarray, runtime.from_dlpack])
def test_a_table_steers_the_loads(wrap):
    same, apart = (bytes_read(wrap(np.int32(x))) for x in ([7] * 4, [7, 99, 1, 12]))
    assert apart - same == 3 * 128


def test_the_host_code_may_read_a_table():
    (launch,), _ = placed(fill_as_told, FLOATS, runtime.from_dlpack(np.int32([3, 5])))
    assert launch.shapes.grid == (5, 1, 1)


def test_the_hosts_tensors_are_compiled_as_global_memory():
    rows = np.zeros((100, 32), "float32")
    index = runtime.make_fake_compact_tensor(Int32, (4,))
    (launch,), _ = placed(gather, runtime.from_dlpack(rows), index, ROWS)
    assert "gmem" in launch.symbol
    assert "generic" not in launch.symbol


@pytest.mark.parametrize(("narrow", "layout"), [(False, "Q2iq"), (True, "Q3i")])
def test_dynamic_views_share_a_buffer_and_pass_their_sizes(narrow, layout):
    both = np.zeros((100, 64), "float32")
    views = [runtime.from_dlpack(x, 16, narrow) for x in (both[:, :32], both[:50, 32:])]
    left, right = (x.mark_layout_dynamic() for x in views)
    (launch,), buffers = placed(gather, left, np.int32([0]), right)
    (start,) = (x.address for x in buffers if x.name == "table")
    assert len(buffers) == 2
    assert struct.unpack_from(layout, launch.parameters[0]) == (start, 100, 32, 64)
    assert struct.unpack_from(layout, launch.parameters[2]) == (start + 128, 50, 32, 64)


@pytest.mark.parametrize("kind", [Members, Record])
def test_tensors_are_found_within_other_arguments(kind):
    (launch,), buffers = placed(fill_members, kind([FLOATS, FLOATS], Float32(2)))
    assert [x.name for x in buffers] == ["given.outs[0]", "given.outs[1]"]
    assert launch.parameters[0] == struct.pack("Q", buffers[1].address)


def test_a_tensor_of_four_bits_takes_half_a_byte_for_each():
    narrow = runtime.make_fake_compact_tensor(cutlass.Float4E2M1FN, (64, 32), assumed_align=16)
    _, buffers = placed(fill_members, Members([narrow, FLOATS], Float32(2)))
    assert {x.name: x.size_bytes for x in buffers}["given.outs[0]"] == 64 * 32 // 2


def test_a_bare_pointer_is_an_assumption_and_a_tensor_in_its_place_is_none():
    bare = runtime.make_ptr(Float32, 0, cutlass.AddressSpace.gmem, 16)
    assumed, known = (gpusim.from_cute(fill_pointer, x).plan("h100") for x in (bare, FLOATS))
    assert "The pointer out is taken to lead to 4 GiB" in assumed.caveats[0]
    assert not known.caveats


def test_a_tensor_map_has_the_drivers_fields_and_nothing_from_the_stack():
    (launch,), (rows,) = placed(Prefetch(), ROWS)
    (built,) = launch.parameters
    described = gpusim.TensorMap("fp32", (32, 100), (128,), (16, 8), l2_promotion="128B")
    expected = bytearray(encoding.encode(described, rows.address)[:64])
    expected[8] |= 2
    assert built == expected + bytes([stand_ins.UNWRITTEN]) * 64
    assert launch.name == "Prefetch.kernel"


def test_each_gpu_gets_its_own_code_once_and_nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(host, "_compiled", {})
    environment = dict(os.environ)
    gpus = {"b200": "sm_100", "h100": "sm_90", "rtx5090": "sm_120", "h200": "sm_90"}
    for gpu, code in gpus.items():
        (trace,) = gpusim.from_cute(fill_often, FLOATS, 1.0, 1, None)(gpu)
        assert trace.machine.architecture == code
    assert len(host._compiled) == 3
    assert dict(os.environ) == environment
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_the_example_multiplies_and_has_lines_of_its_python(gpu):
    work = gpusim.load_workload(ROOT / "workloads" / "cute_gemm.py", m=256, n=512, k=512)
    result = gpusim.simulate(work, gpu)
    delivered = {x.name: x.delivered_bytes for x in result.tensors}
    assert (delivered["a"], delivered["b"]) == (2 * 256 * 512 * 2, 2 * 512 * 512 * 2)
    assert result.flops == 2 * 256 * 512 * 512
    assert result.to_frame("source_lines")["source"].str.startswith("cute_gemm.py:").sum() > 10


SYMBOLIC = runtime.make_fake_compact_tensor(Float32, (cute.sym_int(),))


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (misspelt, (FLOATS,), r"misspelt: test_cute.py:\d+: .*no attribute 'iterater'"),
        (fill_grid, (FLOATS,), "missing a required argument: 'ctas'"),
        (fill_grid, (FLOATS, 0), r"the grid has .* not \(0, 1, 1\)"),
        (fill_grid, (SYMBOLIC, 2), "argument out has symbolic sizes"),
        (fill_grid, (((4,), "fp4"), 2), "argument out: unknown CuTe DSL element type"),
        (fill_often, (FLOATS, 1.0, 0, None), "launches no kernel"),
        (print, (), "takes a @cute.jit function"),
    ],
)
def test_a_mistake_is_named(function, args, message):
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.from_cute(function, *args)("h100")


def test_a_cuda_function_that_is_not_provided_is_refused_by_name(h100):
    function = ctypes.CFUNCTYPE(ctypes.c_int)(stand_ins.address_of("_cudaMemsetAsync"))
    with (
        pytest.raises(gpusim.InputError, match="calls cudaMemsetAsync"),
        stand_ins.device(h100, print),
    ):
        raise RuntimeError(f"CUDA error {function()}")


def test_an_unsupported_release_is_told_the_supported_ones(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "4.1.0")
    with pytest.raises(gpusim.InputError, match=r"4.1.0 is not supported; .* 4\.9"):
        gpusim.from_cute(fill_grid, FLOATS, 2)


def launches_of(program):
    recording = program._recording
    return [recording.kernels[call.kernel] for call in recording.calls]


@pytest.mark.parametrize("way", ["direct", "compiled", "executor", "tvm_ffi", "object file"])
def test_a_program_is_captured_however_it_calls(way, tmp_path):
    torch = pytest.importorskip("torch")
    uses_ffi = way in ("tvm_ffi", "object file")
    if uses_ffi:
        pytest.importorskip("tvm_ffi")
    with gpusim.virtual_gpu("h100"):
        table = torch.arange(3200.0, device="cuda").view(100, 32)
        tensors = table, torch.tensor([7, 99], device="cuda"), torch.empty(4, 32).cuda()[2:]
        arguments = [runtime.from_dlpack(x, enable_tvm_ffi=uses_ffi) for x in tensors]
        function = gather
        if way != "direct":
            function = cute.compile(gather, *arguments, options="--enable-tvm-ffi" * uses_ffi)
        if way == "executor":
            function = function.to(0)
        if way == "object file":
            function.export_to_c(str(tmp_path / "gather.o"), "gather")
            function = cute.runtime.load_module(str(tmp_path / "gather.o"), enable_tvm_ffi=True)
            function = function.gather
        program = gpusim.capture(function, *(tensors if uses_ffi else arguments))
        assert tensors[2][:, 1].tolist() == [7 * 32 + 1, 99 * 32 + 1]
    (launch,) = launches_of(program)
    assert (launch.name, launch.grid) == ("gather_rows", (2, 1, 1))
    assert gpusim.simulate(program).counters["l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"] == 8


def test_equal_launches_on_other_tensors_are_one_kernel():
    torch = pytest.importorskip("torch")
    with gpusim.virtual_gpu("b200"):
        layers = [runtime.from_dlpack(torch.empty(100, 32, device="cuda"), 16) for _ in range(3)]
        compiled = cute.compile(Prefetch(), layers[0])
        program = gpusim.capture(lambda: [compiled(x) for x in layers])
        assert cutlass.utils.HardwareInfo().get_max_active_clusters(2) == 148 // 2
    assert len(launches_of(program)) == 3
    assert len(program._recording.kernels) == 1


def test_the_compilers_benchmark_and_tuner_are_given_simulated_times():
    torch = pytest.importorskip("torch")
    from cutlass import testing

    with gpusim.virtual_gpu("h100"):
        cutlass.cuda.initialize_cuda_context()
        out = runtime.from_dlpack(torch.empty(32, device="cuda"))
        few, many = (
            testing.benchmark(fill_grid, kernel_arguments=testing.JitArguments(out, ctas))
            for ctas in (2, 2000)
        )

        def candidate(out, ctas):
            return lambda: fill_grid(out, ctas)

        best = testing.tune(candidate, {"ctas": [2000, 2]}, testing.JitArguments(out))
    assert 0 < few < many
    assert best == {"ctas": 2}


@cute.jit
def prefetch_ragged(rows):
    early = cute.domain_offset((-100, 0), rows).iterator
    ragged = cute.make_layout((100, 32, 101), stride=(32, 1, 32))
    Prefetch()(cute.make_tensor(early, ragged))


def test_a_ragged_map_belongs_to_its_tensor_and_not_to_the_one_before():
    torch = pytest.importorskip("torch")
    with gpusim.virtual_gpu("h100"):
        before, rows = (torch.empty(count, 32, device="cuda") for count in (200, 100))
        assert before.data_ptr() + before.nbytes == rows.data_ptr()
        (launch,) = launches_of(gpusim.capture(prefetch_ragged, runtime.from_dlpack(rows, 16)))
    ((address, buffer),) = launch.buffers
    assert buffer.size_bytes == 100 * 128
    assert struct.unpack_from("Q", launch.parameters[0]) == (address - 100 * 128,)
