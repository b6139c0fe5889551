import importlib
import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import gpusim
from gpusim import InputError, TensorSpec
from gpusim.frontends.languages.cutile import call_of
from gpusim.frontends.languages.cutile.arguments import arguments_of, arrays_in, passed
from gpusim.frontends.languages.cutile.packing import packed
from gpusim.frontends.languages.cutile.signature import signature_of
from gpusim.record import saving

ct = pytest.importorskip("cuda.tile")
cutile_launcher = importlib.import_module("cutile_launcher")

SMALL = {"m": 256, "n": 256, "k": 256, "BM": 128, "BN": 64}
ROWS = ((64, 128), "fp32")
SQUARE = ((64, 64), "fp16")


@ct.kernel
def double(x, y):
    ct.store(y, (ct.bid(0), 0), 2 * ct.load(x, (ct.bid(0), 0), (16, 64)))


@ct.kernel
def gather(table, index, out):
    row = ct.load(index, (ct.bid(0),), ())
    ct.store(out, (ct.bid(0), 0), ct.load(table, (row, 0), (1, 128)))


@ct.kernel
def multiply_each(lefts, right, outs):
    left, out = lefts[ct.bid(0)], outs[ct.bid(0)]
    acc = ct.zeros((64, 64), ct.float32)
    for step in range(ct.cdiv(left.shape[1], 64)):
        acc = ct.mma(ct.load(left, (0, step), (64, 64)), ct.load(right, (step, 0), (64, 64)), acc)
    ct.store(out, (0, 0), acc.astype(ct.float16))


@ct.kernel
def misshapen(x):
    ct.load(x, (0, 0), (3, 5))


def tensors_of(result):
    return {tensor.name: tensor for tensor in result.tensors}


def token_errors(work):
    return [x for x in gpusim.check(work) if x.rule.startswith("tokens.")]


def test_arguments_are_specialised_and_packed_as_by_cutiles_own_launcher():
    ours = []
    for annotation, value in cutile_launcher.cases():
        kernel = cutile_launcher.kernel_of(annotation)
        arguments = arguments_of(kernel, [value], lambda array: array.spec)
        values = list(passed(arguments))
        arrays = (array for value in values for array in arrays_in(value))
        addresses = {x.name: cutile_launcher.ADDRESS + x.tensor.data_ptr() for x in arrays}
        ours.append((signature_of("kernel", arguments).symbol, *packed(values, addresses)))
    counts = json.dumps([len(parameters) for _, parameters, _ in ours])
    printed = subprocess.check_output([sys.executable, cutile_launcher.__file__, counts], text=True)
    for (symbol, parameters, tables), line in zip(ours, printed.splitlines(), strict=True):
        their_symbol, words, table = json.loads(line)
        assert symbol == their_symbol
        assert "".join(x.contents.hex() for x in tables) == table
        pairs = list(zip(parameters, words, strict=True))[len(tables) :]
        assert all(word.startswith(parameter.hex()) for parameter, word in pairs), symbol


@pytest.mark.parametrize(("gpu", "mma"), [("h100", "HGMMA"), ("b200", "UTCHMMA")])
def test_the_example_uses_tma_and_the_tensor_cores_of_each_gpu(gpu, mma):
    result = gpusim.simulate(gpusim.load_workload("cutile_gemm.py", **SMALL), gpu)
    code = {line.source: line.code for line in result.source_lines}
    for opcode, call in ((mma, "ct.mma"), ("UTMALDG", "ct.load")):
        lines = {code[x.source] for x in result.listing if opcode in x.text}
        assert any(call in line for line in lines)
        assert all("ct.mma" in line or "ct.load" in line for line in lines)
    tensors = tensors_of(result)
    assert tensors["a"].delivered_bytes == 4 * 256 * 256 * 2
    assert tensors["c"].stored_bytes == 256 * 256 * 2


def test_each_tile_block_becomes_a_cluster_of_num_ctas():
    work = gpusim.load_workload("cutile_gemm.py", **SMALL, num_ctas=2)
    result = gpusim.simulate(work)
    assert (result.traces[0].grid, result.traces[0].cluster) == ((4, 4, 1), 2)
    assert tensors_of(result)["c"].stored_bytes == 256 * 256 * 2


def test_an_index_table_steers_the_loads():
    def read(index):
        work = gpusim.from_cutile(gather, 4, ROWS, np.array(index, "int32"), ROWS)
        return tensors_of(gpusim.simulate(work))["table"].hbm_read_bytes

    assert read([1, 9, 20, 40]) == 4 * read([9, 9, 9, 9]) == 4 * 512


def test_a_kernel_builds_the_tensor_maps_of_listed_arrays_itself():
    lefts = [((64, width), "fp16") for width in (128, 256)]
    outs = [SQUARE] * 2
    work = gpusim.from_cutile(multiply_each, 2, lefts, ((256, 64), "fp16"), outs)
    tensors = tensors_of(gpusim.simulate(work))
    assert sum(tensors[f"lefts[{at}]"].delivered_bytes for at in (0, 1)) == 64 * (128 + 256) * 2
    assert tensors["tensor maps"].stored_bytes
    assert not token_errors(work)


def test_a_recording_gains_what_the_driver_adds(tmp_path):
    call = call_of(multiply_each, 2, ([SQUARE] * 2, SQUARE, [SQUARE] * 2))
    (built,), _ = call.placed(gpusim.load_arch("h100"))
    (tmp_path / "code").write_bytes(built.cubin)
    event = {"event": "launched", "key": "k", "gpu": "H100", "cubin": "code", "is_in_graph": False}
    event |= {"kernel": built.symbol, "parameters": [x.hex() for x in built.parameters[:-1]]}
    event |= {
        "grid": [2, 1, 1],
        "block": [1, 1, 1],
        "cluster": None,
        "smem_bytes": 0,
        "buffers": [],
    }
    (tmp_path / "1.jsonl").write_text(f'{{"event": "started"}}\n{json.dumps(event)}\n')
    saving.save(tmp_path, tmp_path / "saved")
    path = tmp_path / "saved" / "001_multiply_each.toml"
    assert tomllib.loads(path.read_text())["parameters"] == [x.hex() for x in built.parameters]
    (trace,) = gpusim.load_workload(path)("h100")
    assert trace.machine.block == built.shapes.block
    assert [x.known for x in trace.tensors.values()].count(()) == 1


def test_a_check_gives_the_verdict_on_tokens_and_the_time():
    work = gpusim.from_cutile(double, 4, ROWS, ROWS)
    found, result = gpusim.check(work), gpusim.simulate(work)
    assert not found
    assert "double: its tokens allow no race" in found.coverage[0]
    assert found.time_us == result.time_us
    assert "Tile IR: its tokens allow no race" in str(result)


def test_arguments_that_share_memory_race_at_the_users_lines():
    x = TensorSpec(*ROWS)
    work = gpusim.from_cutile(double, 4, x, x)
    (race,) = token_errors(work)
    line = f"test_cutile.py:{double._pyfunc.__code__.co_firstlineno + 2}"
    assert f"the load from x at {line} before the store to y at {line}" in race.message
    assert "1 possible race" in str(gpusim.simulate(work))


def test_the_halves_of_each_row_share_no_memory():
    whole = np.zeros((64, 128), "float32")
    assert not token_errors(gpusim.from_cutile(double, 4, whole[:, :64], whole[:, 64:]))
    assert token_errors(gpusim.from_cutile(double, 4, whole[:, :64], whole[:, 60:124]))


def test_a_store_through_a_stride_of_0_overlaps_itself():
    work = gpusim.from_cutile(double, 4, ROWS, TensorSpec((64, 64), "fp32", (0, 1)))
    assert [x.rule for x in token_errors(work)] == ["tokens.self-overlap"]


def test_a_compile_error_names_the_users_line():
    line = misshapen._pyfunc.__code__.co_firstlineno + 2
    with pytest.raises(
        InputError, match=rf"(?s)cannot compile misshapen.*cutile.py\", line {line}"
    ):
        gpusim.simulate(gpusim.from_cutile(misshapen, 1, ROWS))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((print, 1), "decorated with ct.kernel"),
        ((double, 0, ROWS, ROWS), "the grid has 1 to 3 sizes"),
        ((double, 1, ROWS), r"takes 2 arguments \(x, y\), not 1"),
        ((double, 1, ROWS, None), "y must be a tensor, .* not NoneType"),
        ((double, 1, ROWS, 1 << 40), "does not fit int32"),
        ((double, 1, ROWS, (1 << 32, "int8")), "ct.IndexedWithInt64"),
        ((double, 1, ROWS, []), "at least one"),
        ((double, 1, ROWS, [ROWS, ((4,), "fp32")]), "differ in their type or their rank"),
    ],
)
def test_a_wrong_launch_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        gpusim.from_cutile(*given)
