"""A saved program opens without PyTorch, and what is made of it holds its launches."""

import json

import pytest

import gpusim
from gpusim.cli import main


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main(["profile", *map(str, arguments)])
    printed = capsys.readouterr()
    return caught.value.code, printed.out + printed.err


def test_saving_a_file_of_version_1_loses_nothing(layer_file, tmp_path):
    gpusim.load_workload(layer_file).save(tmp_path / "again.json")
    again, first = (json.loads(x.read_text()) for x in (tmp_path / "again.json", layer_file))
    assert again == first | {"version": 3, "cubins": {}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "version"),
        ({"kernels": []}, "names a kernel beyond"),
        ({"binaries": {}}, "lacks the binary of gate"),
        ({"calls": [{"kernel": 0, "op": "x", "addresses": {"in0": -1}}]}, "addresses.in0"),
    ],
)
def test_a_damaged_file_is_refused(layer_file, tmp_path, change, message):
    damaged = tmp_path / "damaged.json"
    damaged.write_text(json.dumps(json.loads(layer_file.read_text()) | change))
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.load_workload(damaged)


def test_the_text_gives_the_time_by_kernel_op_and_module(layer):
    text = str(layer)
    for expected in (
        "cudnn_sdpa_flash_bprop",
        "aten::addmm",
        "TransformerEncoderLayer.self_attn",
        "from real code",
    ):
        assert expected in text
    modules = {share.name: share.time_us for share in layer.time_by("module")}
    assert modules["TransformerEncoderLayer"] + modules["(no module)"] == pytest.approx(
        layer.time_us
    )


def test_the_timeline_has_each_launch_within_its_module(layer, tmp_path):
    layer.save_timeline(tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    launches = [x for x in events if x.get("cat") in ("compiled", "stand-in")]
    assert [x["name"] for x in launches] == [x["kernel"] for x in layer.launches]
    modules = [x for x in events if x.get("cat") == "module"]
    for launch in (x for x in launches if x["args"]["module"]):
        own = (x for x in modules if x["name"] == launch["args"]["module"])
        assert any(x["ts"] <= launch["ts"] < x["ts"] + x["dur"] for x in own)


def test_names_stay_text_in_the_report(layer_file, tmp_path):
    hostile = tmp_path / "hostile.json"
    hostile.write_text(layer_file.read_text().replace("self_attn", '<script>\\"'))
    result = gpusim.simulate(gpusim.load_workload(hostile))
    for page in (result.to_html(), result._repr_html_()):
        assert "<script>" not in page
        assert "elementwise_kernel&lt;copy&gt;" in page


def test_a_launch_opens_with_its_machine_code_and_advice(layer_file, layer, capsys):
    status, printed = run(capsys, layer_file, "--launch", "gate", "--json", "--cache", "warm")
    opened = json.loads(printed)
    (launch,) = (x for x in layer.launches if x["kernel"] == "gate")
    assert (status, opened["time_us"]) == (0, launch["time_us"])
    assert opened["listing"]
    assert opened["advice"]["verdict"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--launch", "99"], "has 58 launches"),
        (["--launch", "gaet"], "did you mean 'gate'"),
        (["--steps", "2"], "takes no --steps"),
        (["--save", "program.txt"], "end its name in .json"),
        (["--timeline", "same.json", "--save", "same.json"], "different files"),
    ],
)
def test_bad_arguments_are_refused(layer_file, capsys, arguments, message):
    status, printed = run(capsys, layer_file, *arguments)
    assert status == 2
    assert message in printed
