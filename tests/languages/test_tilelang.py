"""TileLang kernels: their forms, their launches, their errors and their capture."""

import json
import struct

import numpy as np
import pytest
from support import ROOT

import gpusim
from gpusim import InputError, TensorSpec

tilelang = pytest.importorskip("tilelang")
T = tilelang.language
torch = pytest.importorskip("torch")
driver = pytest.importorskip("tilelang.carver.arch.driver")

from gpusim.frontends.languages.tilelang import arguments, compiling, forms, launches  # noqa: E402

ROWS = ((64, 256), "fp32")
RECORDED = (ROOT / "validation/h100/languages_tilelang.jsonl").read_text().splitlines()
RECORDED = {row["id"]: row["recorded"] for row in map(json.loads, RECORDED)}
ONE_OF_EACH_KIND = (
    "gemm-1000x5120x1024x128x3",
    "attention-16x1024x128x1",
    "rms_norm-4000x1024",
    "gather-32000x2048x4096",
    "transpose-1024x3072",
)


def scaling(width=256, threads=128):
    rows, pitch = T.dynamic("rows"), T.dynamic("pitch")

    @T.prim_func
    def scale(
        X: T.StridedTensor((rows, width), (pitch, 1), T.float32),
        factor: T.float32,
        Y: T.Tensor((rows, width), T.float32),
    ):
        with T.Kernel(rows, threads=threads) as row:
            for i in T.Parallel(width):
                Y[row, i] = X[row, i] / factor

    return scale


@tilelang.jit(out_idx=[-1])
def factory(width=256, threads=128):
    return scaling(width, threads)


@tilelang.jit
def gather(Table, Index, threads=32):
    rows, width, count = T.const("rows, width, count")
    Table: T.Tensor((rows, width), T.float32)
    Index: T.Tensor((count,), T.int32)
    Out = T.empty((count, width), T.float32)
    with T.Kernel(count, threads=threads) as row:
        for i in T.Parallel(width):
            Out[row, i] = Table[Index[row], i]
    return Out


@tilelang.jit(out_idx=[-1])
def persistent():
    ctas = driver.get_num_sms()

    @T.prim_func
    def number(Out: T.Tensor((ctas,), T.int32)):
        with T.Kernel(ctas, threads=32) as cta:
            Out[cta] = cta * 3

    return number


def launches_of(kernel, *args, **kwargs):
    gpu = gpusim.load_arch("h100")
    request = forms.request_of(kernel, args, kwargs)
    program = request.program(gpu)
    given = arguments.bind(program, request.args, request.kwargs)
    return launches.call_of(program, given, gpu).placed(gpu)


def simulated(*args, **kwargs):
    return gpusim.simulate(gpusim.from_tilelang(*args, **kwargs))


@pytest.mark.parametrize("case", ONE_OF_EACH_KIND)
def test_the_launch_is_the_one_that_an_h100_was_given(case, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "validation/languages")
    from comparing import captured, differences

    assert differences(captured("tilelang", case), RECORDED[case]) == []


@pytest.mark.parametrize("arch", ["b200", "h100"])
def test_the_example_loads_its_tiles_at_the_users_lines(arch):
    work = gpusim.load_workload("tilelang_gemm.py", m=256, n=512, k=2048)
    result = gpusim.simulate(work, arch)
    lines = result.to_frame("source_lines")
    assert result.flops == 2 * 256 * 512 * 2048
    copies = lines[lines.code.str.startswith(("T.copy(A[", "T.copy(B["))]
    assert copies.delivered_bytes.sum() == 4 * (128 + 256) * 2048 * 2  # Each of 4 CTAs has a tile.


def test_every_form_gives_the_same_launch():
    expected, _ = launches_of(scaling(), ROWS, 2.0, ROWS)
    assert expected[0].shapes.grid == (64, 1, 1)
    assert launches_of(scaling(), rows=64, factor=2)[0] == expected
    assert launches_of(factory, 256, ROWS, 2.0)[0] == expected
    assert launches_of(factory, X=T.Tensor((64, 256), T.float32), factor=2.0)[0] == expected
    assert launches_of(factory, torch.empty(64, 256, device="meta"), np.float32(2))[0] == expected


def test_a_view_passes_its_start_and_its_pitch():
    (launch,), (whole, _) = launches_of(factory, np.zeros((8, 512), "float32")[:, 256:], 0.5)
    assert struct.pack("<Q", whole.address + 1024) in launch.parameters
    assert {struct.pack("<i", 512), struct.pack("<f", 0.5)} <= set(launch.parameters)


def test_an_index_table_steers_the_loads():
    def read(index):
        tensors = simulated(gather, ROWS, np.array(index, "int32")).tensors
        return next(x.hbm_read_bytes for x in tensors if x.name == "Table")

    assert (read([5, 5, 5, 5]), read([1, 9, 20, 63])) == (1024, 4096)


def test_the_host_code_loops_allocates_and_launches_clusters():
    count = T.dynamic("count")

    @T.prim_func
    def twice(Starts: T.Tensor((count + 1,), T.int32), out: T.ptr, passes: T.int32):
        Out = T.make_tensor(out, (count,), T.int32)
        Sizes = T.alloc_global((count,), T.int32)
        with T.Kernel(count, threads=32) as i:
            Sizes[i] = Starts[i + 1] - Starts[i]
        for step in T.serial(passes):
            with T.ClusterKernel(count, threads=64, cluster_dims=2) as i:
                Out[i] = Sizes[i] + step

    (first, *rest), buffers = launches_of(twice, (7, "int32"), passes=2)
    assert {x.name: x.size_bytes for x in buffers} == {"Starts": 28, "out": 24, "Sizes": 24}
    assert (first.shapes.grid, first.shapes.block) == ((6, 1, 1), (32, 1, 1))
    assert [x.shapes.cluster for x in rest] == [(2, 1, 1)] * 2
    assert [struct.pack("<i", 1) in x.parameters for x in rest] == [False, True]


def test_a_factory_sees_each_gpu_and_keeps_nothing_of_it():
    @gpusim.kernel
    def launch(arch):
        return gpusim.from_tilelang(persistent())

    for arch in map(gpusim.load_arch, ("h100", "rtx5090")):
        assert launch()(arch)[0].ctas == arch.sm.count
    assert not persistent._kernel_cache and not persistent.func.p1_cache


def test_the_options_of_a_kernel_change_its_code():
    @gpusim.kernel
    def launch(arch, **options):
        return gpusim.from_tilelang(tilelang.compile(scaling(), [2], **options), ROWS, 3.0)

    fast_math = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    exact, by_flag, by_config = (
        gpusim.simulate(launch(**options)).cycles
        for options in ({}, {"compile_flags": "--use_fast_math"}, {"pass_configs": fast_math})
    )
    assert by_flag == by_config < exact


def test_another_target_is_replaced_with_a_caveat():
    @gpusim.kernel
    def launch(arch):
        kernel = tilelang.compile(scaling(), target={"kind": "cuda", "arch": "sm_80"})
        return gpusim.from_tilelang(kernel, ROWS, 3.0)

    assert "target is sm_80" in "".join(launch().plan("h100").caveats)


@pytest.mark.skipif(not compiling.HAS_NVRTC, reason="this release compiles only with nvcc")
def test_nvrtc_stands_in_for_a_missing_nvcc(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(compiling.cc, "get_cplus_compiler", lambda: None)
    (launch,), _ = launches_of(factory, 32, 32, rows=4, factor=1.0)
    assert "NVRTC compiled" in launch.caveats[0]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((((64, 128), "fp32"), 1.0), {}, r"X shape\[1\] does not match: it takes float32\[rows, "),
        ((((64, 256), "fp16"), 1.0), {}, "X dtype mismatch, expected float32"),
        ((TensorSpec((64, 256), "fp32", (1, 64)), 1.0), {}, r"X strides\[1\] does not match"),
        ((ROWS,), {}, "the argument factor is missing"),
        ((ROWS, ROWS), {}, "factor takes a number"),
        ((ROWS, 1.0, ROWS, 1), {}, r"takes 2 arguments \(X, factor\), not 4"),
        ((), {"factor": 1.0}, "no argument gives rows"),
        ((ROWS,), {"facter": 1.0}, "did you mean 'factor'"),
        ((((0, 256), "fp32"), 1.0), {}, "the empty grid"),
    ],
)
def test_a_wrong_argument_is_refused(args, kwargs, cause):
    with pytest.raises(InputError, match=rf"test_tilelang.py, line \d+: scale: .*{cause}"):
        simulated(factory, *args, **kwargs)


def test_a_mistake_in_a_kernel_names_its_line():
    @tilelang.jit
    def misspelt(X):
        X: T.Tensor((32,), T.float32)
        with T.Kernel(1):
            T.claer(X)

    line = misspelt.func.__code__.co_firstlineno + 4
    with pytest.raises(InputError, match=rf"test_tilelang.py, line {line}: misspelt .*claer"):
        simulated(misspelt)


def test_an_error_of_nvcc_is_shown_without_the_source():
    @T.prim_func
    def unlinked(X: T.Tensor((32,), T.float32)):
        with T.Kernel(1):
            X[0] = T.call_extern("float32", "nowhere")

    with pytest.raises(InputError, match='identifier "nowhere" is undefined') as raised:
        simulated(unlinked)
    assert "#include" not in str(raised.value)


def test_other_things_and_other_releases_are_refused(monkeypatch):
    with pytest.raises(InputError, match=r"takes a T\.prim_func"):
        gpusim.from_tilelang(scaling)
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0.1.6")
    with pytest.raises(InputError, match=r"0\.1\.6 is not supported; .*0\.1\.16"):
        gpusim.from_tilelang(factory)


@pytest.mark.skipif(torch.cuda.is_available(), reason="TileLang finds this machine's GPU")
def test_a_file_that_compiles_too_early_is_told_what_to_do(tmp_path):
    path = tmp_path / "early.py"
    path.write_text("import tilelang.backend.target as t\nt.determine_target()\n")
    with pytest.raises(InputError, match=r"inside the @gpusim\.kernel function"):
        gpusim.load_workload(path)


def test_a_program_reads_what_its_kernels_wrote():
    with gpusim.virtual_gpu("h100"):
        index = persistent()()
        assert index[:3].tolist() == [0, 3, 6]
        table = torch.randn(400, 256, device="cuda")
        program = gpusim.capture(lambda: factory()(gather(table, index), 2.0))
    result = gpusim.simulate(program, "h100")
    assert [x["kernel"] for x in result.launches] == ["gather_kernel", "scale_kernel"]
    assert result.origins["compiled"] == 1


def test_the_autotuner_chooses_by_simulated_time(tmp_path, monkeypatch):
    @tilelang.autotune(configs=[{"threads": 32}, {"threads": 512}], ref_prog=lambda x: -x)
    @tilelang.jit(out_idx=[-1])
    def tuned(count, threads=64):
        @T.prim_func
        def exponential(X: T.Tensor((count,), T.float32), Y: T.Tensor((count,), T.float32)):
            with T.Kernel(1, threads=threads):
                for i in T.Parallel(count):
                    Y[i] = T.exp(X[i])

        return exponential

    monkeypatch.chdir(tmp_path)
    with gpusim.virtual_gpu("h100"):
        assert tuned(8192).config["threads"] == 512
    assert not tuned._tuner_cache and not list(tmp_path.iterdir())
    (launch,), _ = launches_of(tuned, 8192)
    assert launch.shapes.block == (32, 1, 1) and "threads=32" in launch.caveats[0]
    assert launches_of(tuned, 8192, threads=512)[0][0].caveats == ()


def test_elements_of_four_bits_are_packed_in_their_tensor():
    rows = T.dynamic("rows")

    @T.prim_func
    def narrow(X: T.Tensor((rows, 256), T.float32), Y: T.Tensor((rows, 256), T.float4_e2m1fn)):
        with T.Kernel(rows, threads=32) as row:
            for i in T.Parallel(256):
                Y[row, i] = X[row, i]

    for given in ((ROWS,), (ROWS, ((64, 128), "uint8"))):
        assert [x.size_bytes for x in launches_of(narrow, *given)[1]] == [64 * 1024, 64 * 128]
