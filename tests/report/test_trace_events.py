import itertools
import json
from collections import defaultdict

import pytest
from support import run

from gpusim.report.lanes import slots


@pytest.fixture(params=["h100", "b200", "mi300x", "buckets", "conflicted"])
def result(request, gemm):
    if request.param in ("buckets", "conflicted"):
        return request.getfixturevalue(request.param)
    return gemm(request.param)


def saved(result, folder):
    result.save_timeline(folder / "out.json")
    events = defaultdict(list)
    for event in json.loads((folder / "out.json").read_text())["traceEvents"]:
        events[event["name"] if event["ph"] == "M" else event["ph"]].append(event)
    return events


def test_tracks_are_named_and_their_slices_never_overlap(result, tmp_path):
    events, tracks = saved(result, tmp_path), defaultdict(list)
    for x in events["X"]:
        start = round(x["ts"] * 1e3)
        tracks[x["pid"], x["tid"]].append((start, start + round(x["dur"] * 1e3)))
    assert sorted(tracks) == sorted((x["pid"], x["tid"]) for x in events["thread_name"])
    assert {pid for pid, _ in tracks} == {x["pid"] for x in events["process_name"]}
    assert len({tid for _, tid in tracks}) == len(tracks)
    for slices in tracks.values():
        assert all(a[0] <= a[1] <= b[0] for a, b in itertools.pairwise(slices))


def test_every_span_and_sample_is_there(result, tmp_path):
    events = saved(result, tmp_path)
    sources = [x["args"]["source"] for x in events["X"] if x["args"]]
    assert sorted(sources) == sorted(x.source for each in result.timeline for x in each.spans)
    clock = [x["args"]["MHz"] for x in events["C"] if x["name"] == "SM clock"]
    assert clock == [round(x.sm_mhz, 2) for each in result.timeline for x in each.load]


def test_no_more_slots_than_resident_ctas(result):
    for timeline, launch in zip(result.timeline, result.launches, strict=True):
        assert 1 <= len(slots(timeline)) <= launch["ctas_per_sm"]


def test_the_load_stays_under_the_peak_and_adds_up_to_the_utilisation():
    result = run("copy", count=1 << 20)
    (timeline,) = result.timeline
    assert max(x.hbm for x in timeline.load) == 1
    busy = sum(x.hbm * (x.end_us - x.start_us) for x in timeline.load)
    assert busy / result.time_us == pytest.approx(result.units[-1].utilisation, rel=0.01)
