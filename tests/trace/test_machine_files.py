"""Traces of machine code are saved whole, and damaged ones are refused."""

import json

import pytest
from machine_kernels import launch

import gpusim


@pytest.fixture
def path(tmp_path):
    work = launch("gathered", contents=bytes([3, 0, 0, 0]) * 32)
    gpusim.save_trace(work("h100"), tmp_path / "t.json")
    return tmp_path / "t.json"


@pytest.mark.parametrize(
    ("name", "options"),
    [("gathered", {"contents": b"\3"}), ("filtered", {}), ("copied", {"size": 1024})],
)
def test_a_saved_trace_gives_the_same_result(tmp_path, name, options):
    traces = launch(name, 256, **options)("h100")
    gpusim.save_trace(traces, tmp_path / "t.json")
    loaded = gpusim.load_trace(tmp_path / "t.json")
    assert gpusim.simulate(loaded).to_dict() == gpusim.simulate(traces).to_dict()


def first(trace, kind):
    return next(op for op in trace["roles"]["main"]["program"] if op["op"] == kind)


def cut_contents(trace):
    tensor = trace["tensors"]["in"]
    tensor["contents"] = tensor["contents"][:8]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_contents, "cut short"),
        (lambda x: x["machine"].update(constants="???a"), "constants"),
        (lambda x: x.pop("machine"), "`machine` is not set"),
        (lambda x: x["machine"].update(block=[64, 1, 1]), "the warps of its block"),
        (lambda x: x["tensors"]["in"].pop("address"), "in has no address"),
        (lambda x: x["tensors"]["in"].update(local=True), "no other tensor"),
        (lambda x: first(x, "lane_load").update(targets=["R1", "R2"]), "2 targets"),
        (lambda x: first(x, "lane_store").update(op="lane_cp_async", space="local"), "global"),
        (lambda x: first(x, "block").update(instructions=[]), "instructions"),
        (lambda x: first(x, "block").update(values=[[999, "R0"]]), "values"),
        (lambda x: x["roles"]["main"]["program"].append({"op": "branch", "to": 999}), "beyond"),
        (lambda x: x["roles"]["main"]["program"].append({"op": "sync"}), "cannot have"),
    ],
)
def test_a_damaged_trace_is_refused(path, damage, message):
    document = json.loads(path.read_text())
    damage(document["launches"][0])
    path.write_text(json.dumps(document))
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.load_trace(path)
