import json

import pytest
from support import DELIVERED, HBM_READ, ROOT, run

import gpusim
from gpusim.results.accuracy import TIME


def test_every_measured_launch_runs_within_the_bars_and_as_the_results_claim():
    validation = gpusim.validate(jobs=None)
    scores, everything = validation.scores, validation.scores["h100"]["all"]
    assert validation.failures == []
    assert everything[TIME]["count"] == 295
    assert everything[TIME]["mean"] <= 0.15
    assert everything[DELIVERED]["mean"] <= 0.03
    assert everything[HBM_READ]["mean"] <= 0.08

    claimed = json.loads((ROOT / "validation" / "accuracy.json").read_text())["archs"]
    for arch, families in scores.items():
        for family, counters in families.items():
            expected = pytest.approx(claimed[arch][family][TIME]["mean"], abs=0.002)
            assert counters[TIME]["mean"] == expected, "run `make validation`"


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_scores_are_statistics_of_the_relative_error_and_no_row_is_dropped(tmp_path):
    time = run("copy", count=64).counters[TIME]
    row = {"arch": "h100", "workload": "copy", "params": {"count": 64}}
    rows = [row | {"counters": {TIME: time / f, HBM_READ: None}} for f in (1.1, 0.7, 1.0)]
    rows.append(row | {"id": "bad", "params": {"count": -1}, "counters": {TIME: 1}})
    validation = gpusim.validate(write(tmp_path / "mine.jsonl", rows))
    assert validation.scores["h100"]["copy"] == {
        TIME: {
            "count": 3,
            "mean": 0.13333,
            "p90": 0.26,
            "worst": 0.3,
            "worst_id": "line 2",
            "tuned": False,
        }
    }
    assert [failure["id"] for failure in validation.to_dict()["failures"]] == ["bad"]
    assert list(validation.to_frame()["error"]) == pytest.approx([0.1, -0.3, 0])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no measurements"),
        ([[1]], "line 1: expected an object"),
        ([{"workload": "copy", "counters": {}}], "params is required"),
        ([{"workload": "copy", "params": {}, "counters": {}}], "names no GPU"),
    ],
)
def test_a_bad_file_names_its_line(tmp_path, rows, message):
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.validate(write(tmp_path / "mine.jsonl", rows))
