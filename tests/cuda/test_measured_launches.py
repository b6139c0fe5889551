"""Other people's kernels against their counters on an H100, where ../shared has them."""

import json
import tarfile

import pytest
from support import shared_file

import gpusim

TIME = "gpu__time_duration.sum"
EXACT = (
    "smsp__inst_executed.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
)


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    """Each launch's description and measured counters, by its id."""
    folder = tmp_path_factory.mktemp("launches")
    with tarfile.open(shared_file("cuda", "launches.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    rows = map(json.loads, shared_file("cuda", "launches.jsonl").read_text().splitlines())
    return {row["id"]: (folder / row["id"] / "launch.toml", row["counters"]) for row in rows}


def simulated(path):
    return gpusim.simulate(gpusim.load_workload(path), "h100").counters


@pytest.mark.parametrize("name", ["cupy_cumsum.0.2", "paged_decode.1.1", "rms_norm.1.0"])
def test_instructions_and_sectors_equal_the_cards(launches, name):
    path, measured = launches[name]
    counters = simulated(path)
    assert [counters[x] for x in EXACT] == [measured[x] for x in EXACT]


@pytest.mark.slow
def test_every_launch_runs_within_the_bars():
    validation = gpusim.validate(shared_file("cuda"))
    score = validation.scores["h100"]["all"][TIME]
    assert not validation.failures
    assert score["tuned"]
    assert score["mean"] <= 0.09
    assert score["p90"] <= 0.18
