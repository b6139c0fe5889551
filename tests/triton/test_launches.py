"""`from_triton`, cached kernels and the pruner, as a user meets them."""

import importlib.util
import json
import pickle
import runpy

import numpy as np
import pytest

triton = pytest.importorskip("triton")

import zoo
from support import DELIVERED, ROOT
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier, tcgen05_commit

import gpusim
from gpusim.cli import main
from gpusim.frontends.triton.launch.compiler import Call
from gpusim.study.points import Point
from gpusim.study.trials import Task, Trial
from gpusim.support.diagnostics import errors

N = 1 << 18
VECTOR = (N,), "float32"
CACHED = ["matmul.ttgir", "grid=2,2", "a=256x512", "b=512x256", "c=256x256", "m=256", "n=256"]


def added(*tensors, kernel=zoo.add, **options):
    def grid(meta):
        return (triton.cdiv(meta["n"], meta["BLOCK"]),)

    return gpusim.from_triton(kernel, grid, *tensors or [VECTOR] * 3, N, **options)


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main([str(x) for x in arguments])
    printed = capsys.readouterr()
    return caught.value.code, printed.out + printed.err


def test_every_form_of_tensor_gives_the_same_launch():
    expected = gpusim.simulate(added(BLOCK=1024)).counters
    assert expected[DELIVERED] == 2 * 4 * N
    spec = [gpusim.TensorSpec(N, "fp32") for _ in range(3)]
    for tensors in ([np.zeros(N, np.float32) for _ in range(3)], spec):
        assert gpusim.simulate(added(*tensors, BLOCK=1024)).counters == expected


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_pytorch_tensors(device):
    torch = pytest.importorskip("torch", reason="PyTorch is no dependency")
    work = added(*(torch.empty(N, device=device) for _ in range(3)), BLOCK=1024)
    assert gpusim.simulate(work).counters == gpusim.simulate(added(BLOCK=1024)).counters


def test_views_of_one_array_share_their_memory():
    x = np.zeros(N, np.float32)
    result = gpusim.simulate(added(x, x[:], x, BLOCK=1024))
    assert result.counters["dram__bytes_read.sum"] == 4 * N


def test_the_error_names_the_tensor_that_needs_values():
    kernel, grid, args, _ = zoo.LAUNCHES["paged"](
        lambda shape, dtype, x=None: gpusim.TensorSpec(
            shape, dtype, None, x if shape == 3 else None
        )
    )
    with pytest.raises(gpusim.InputError, match=r"zoo.py:\d+.*values of table"):
        gpusim.simulate(gpusim.from_triton(kernel, grid, *args))


@pytest.mark.parametrize(
    ("grid", "x", "message"),
    [
        (1 << 40, VECTOR, "must fit 31 bits"),
        (lambda meta: (meta["missing"],), VECTOR, "the grid's function raised KeyError"),
        (1, {"shape": 2, "dtype": "int32", "values": [[1], [2, 3]]}, "x: its rows"),
        (1, {"shape": 2, "dtype": "int8", "values": [1, 300]}, "x: its values do not fit int8"),
    ],
)
def test_a_bad_launch_is_named(grid, x, message):
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.from_triton(zoo.add, grid, x, VECTOR, VECTOR, N, 1024)("h100")


def test_a_grids_function_sees_tensors():
    def grid(meta):
        return (meta["x"].size(0) // meta["BLOCK"],)

    work = gpusim.from_triton(zoo.add, grid, (N, np.float32), VECTOR, VECTOR, N, 1024)
    assert work("h100")[0].grid == (N // 1024, 1, 1)


def test_a_load_beyond_its_tensor_is_found_at_its_line():
    (finding,) = errors(gpusim.check(added(((N - 4,), "float32"), VECTOR, VECTOR, BLOCK=1024)))
    assert finding.rule == "out-of-bounds"
    assert "zoo.py:16" in finding.message


def test_tensors_behind_a_table_of_addresses():
    addresses = np.array([7 << 30, 9 << 30])
    sizes = np.array([64, 96], np.int32)
    work = gpusim.from_triton(zoo.pointers, (2,), addresses, sizes, (2, "float32"), 128)
    lines = {x.code: x for x in gpusim.simulate(work).source_lines}
    (load,) = (x for code, x in lines.items() if code.startswith("values ="))
    assert load.delivered_bytes == 4 * (64 + 96) + 2 * 32


def test_lines_account_for_all_time_and_traffic():
    result = gpusim.simulate(added(BLOCK=1024))
    lines = {x.code.split("(")[0]: x for x in result.source_lines}
    assert sum(x.share for x in result.source_lines) == pytest.approx(1)
    assert lines["a = tl.load"].hbm_read_bytes == lines["tl.store"].stored_bytes == 4 * N
    assert "tl.store(out + at" in str(result)


def test_triton_is_left_as_it_was_found():
    before = triton.runtime.driver._active, dict(zoo.add.device_caches)
    gpusim.simulate(added(BLOCK=1024), "mi300x")
    assert (triton.runtime.driver._active, dict(zoo.add.device_caches)) == before


def test_heuristics_choose_their_values():
    kernel = triton.heuristics({"BLOCK": lambda args: args["n"] // 256})(zoo.add)
    assert gpusim.simulate(added(kernel=kernel)).parameters["BLOCK"] == 1024


CONFIGS = [triton.Config({"BLOCK": size}) for size in (32, 1024, 1 << 15)]


def test_an_autotuned_kernel_runs_its_fastest_configuration():
    kernel = triton.autotune(CONFIGS, key=["n"])(zoo.add)
    assert gpusim.simulate(added(kernel=kernel)).parameters["BLOCK"] == 1024


def test_the_pruner_keeps_the_fastest():
    tuner = triton.autotune(CONFIGS, key=["n"], prune_configs_by=gpusim.pruner(keep=1))(zoo.add)
    tuner.nargs = {"x": VECTOR, "y": VECTOR, "out": VECTOR, "n": N}
    kept = tuner.prune_configs({"grid": lambda meta: (N // meta["BLOCK"],), "warmup": False})
    assert kept == CONFIGS[1:2]


@gluon.jit
def transposing(x, out, LAYOUT: gl.constexpr, SHARED: gl.constexpr):
    rows = gl.arange(0, 32, gl.SliceLayout(1, LAYOUT))
    cols = gl.arange(0, 32, gl.SliceLayout(0, LAYOUT))
    at = rows[:, None] * 32 + cols[None, :]
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], SHARED, gl.load(x + at))
    gl.store(out + at, tile.permute((1, 0)).load(LAYOUT))


@pytest.mark.parametrize("arch", ["h100", "b200"])
@pytest.mark.parametrize(("phases", "conflicts"), [(1, 32 * 31), (32, 0)])
def test_a_gluon_kernels_conflicts_are_at_its_line(arch, phases, conflicts):
    layouts = (
        gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]),
        gl.SwizzledSharedLayout(1, 1, phases, [1, 0]),
    )
    work = gpusim.from_triton(transposing, (1,), VECTOR, VECTOR, *layouts)
    found = {x.code[:8]: x.conflicts for x in gpusim.simulate(work, arch).source_lines}
    assert (found.pop("gl.store"), sum(found.values())) == (conflicts, 0)


@gluon.jit
def filling(full, empty, steps):
    for step in range(steps):
        mbarrier.wait(empty, step & 1 ^ 1)
        mbarrier.arrive(full)


@gluon.jit
def draining(full, empty, steps):
    for step in range(steps):
        mbarrier.wait(full, step & 1)
        tcgen05_commit(empty)


@gluon.jit
def handing_over(steps):
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=1)
    mbarrier.init(empty, count=1)
    shared = full, empty, steps
    gl.warp_specialize([(draining, shared), (filling, shared)], [1], [24])


@pytest.mark.skipif(triton.__version__.startswith("3.6"), reason="it puts no barrier there")
def test_all_warps_meet_before_one_of_them_commits():
    assert errors(gpusim.check(gpusim.from_triton(handing_over, (1,), 4), "b200")) == []


@pytest.mark.parametrize("arch", ["b200", "mi300x"])
def test_the_measured_kernels_run_on_other_gpus(arch):
    spec = importlib.util.spec_from_file_location("tiled", ROOT / "validation/kernels/tiled.py")
    spec.loader.exec_module(tiled := importlib.util.module_from_spec(spec))
    packed = (300, 2, 64), "bf16"
    starts = np.array([0, 200, 300], np.int32)
    tensors = packed, packed, packed, starts, packed
    work = gpusim.from_triton(
        tiled.ragged_attention, (4, 2, 2), *tensors, 2, 2, 64, 64, 64, True, False, num_stages=2
    )
    assert errors(gpusim.check(work, arch)) == []
    stored = {x.name: x.stored_bytes for x in gpusim.simulate(work, arch).tensors}
    halves = 2 if arch == "mi300x" else 1  # an MFMA's rows leave in half sectors
    assert stored["out"] == 300 * 2 * 64 * 2 * halves


def test_a_file_of_the_cache_equals_the_launch(capsys):
    matmul = runpy.run_path(ROOT / "workloads/triton_matmul.py")["matmul"]
    shapes = {"a": (256, 512), "b": (512, 256), "c": (256, 256)}
    given = {name: (shape, "fp16") for name, shape in shapes.items()} | {
        "m": 256,
        "n": 256,
        "k": 512,
    }
    files = Call(matmul, (2, 2), given).compile("cuda:90").metadata_group
    path = files["matmul.ttgir"]
    status, printed = command(capsys, "run", path, *CACHED[1:], "k=512", "--json")
    expected = gpusim.simulate(gpusim.from_triton(matmul, (2, 2), **given))
    assert (status, json.loads(printed)["counters"]) == (0, expected.counters)
    assert command(capsys, "check", path, *CACHED[1:], "k=512")[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "arguments", "message"),
    [
        ("", "", [], "also needs k=N"),
        ("", "", ["k=512", "kk=1"], "did you mean 'k'"),
        ("", "", ["k=511"], "multiple of 16"),
        ("", "", ["k=512", "--arch", "b200"], "compiled for cuda:90"),
        ("arith.truncf", "arith.mystery", ["k=512"], "matmul.py:19: cannot simulate arith.mystery"),
        ("ttg.target", "target", ["k=512"], "is no TTGIR"),
        ("%c0_i32 =", "%other =", ["k=512"], "matmul.ttgir, line"),
    ],
)
def test_bad_input_is_named(old, new, arguments, message, tmp_path, capsys):
    text = (ROOT / "workloads" / CACHED[0]).read_text()
    (tmp_path / CACHED[0]).write_text(text.replace(old, new) if old else text)
    status, printed = command(capsys, "run", tmp_path / CACHED[0], *CACHED[1:], *arguments)
    assert status == 2
    assert message in printed


def test_a_file_without_its_binary_says_so():
    given = {"a": "256x512", "b": "512x256", "c": "256x256", "m": 256, "n": 256, "k": 512}
    result = gpusim.simulate(gpusim.load_workload("matmul.ttgir", grid=[2, 2], **given))
    assert "registers are estimated" in result.accuracy


def test_a_launch_is_swept_and_its_points_can_travel():
    from workloads.triton_matmul import matmul

    work = gpusim.from_triton(matmul, (1, 1), *[((128, 128), "fp16")] * 3, 128, 128, 128)
    frame = gpusim.sweep(work, "h100", {"num_stages": [2, 3]}, jobs=2)
    task = Task(Point(gpusim.load_arch("h100"), {"num_stages": 2}, "cold"))
    elsewhere = pickle.loads(pickle.dumps(Trial(work).prepared(task)))
    assert elsewhere().figures["time_us"] == frame["time_us"][0] != frame["time_us"][1]
    with pytest.raises(gpusim.InputError, match="did you mean 'num_stages'"):
        gpusim.sweep(work, "h100", {"stages": [2]})
