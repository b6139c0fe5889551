"""Every file that a release wrote still opens whole. The files in files/ are never rewritten."""

import json
import shutil

import pytest
from released.contents import FILES, FULL_ARCH, READERS, RECORDED, contents, restricted

import gpusim

TRACES = [name for name in READERS if name.startswith("trace")]
OPS_OF_VERSION_2 = {
    *("arith", "lookup", "jump", "compute", "shuffle", "delay", "shared"),
    *("load", "store", "atomic", "cp_async", "lds_load", "bulk_load", "bulk_store", "bulk_send"),
    *("tma_load", "tma_store", "tma_reduce", "tma_gather"),
    *("wgmma", "mma_sync", "mfma", "tcgen05", "tcgen05_commit"),
    *("tmem_alloc", "tmem_free", "tmem_load", "tmem_store", "tmem_copy"),
    *("await", "commit", "wait_group", "waitcnt", "arrive", "init", "wait"),
    *("sync", "cluster_arrive", "cluster_wait", "fence"),
}


def launches(path):
    return json.loads(path.read_text())["launches"]


@pytest.mark.parametrize("name", READERS)
def test_a_file_gives_what_it_gave_when_it_was_written(name):
    then = json.loads(RECORDED.read_text())[name]
    assert restricted(contents(name), then) == then


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_that_is_saved_again_keeps_every_field(name, tmp_path):
    gpusim.save_trace(gpusim.load_trace(FILES / name), tmp_path / name)
    written = launches(FILES / name)
    assert restricted(launches(tmp_path / name), written) == written


def test_the_traces_hold_every_op_of_version_2():
    paths = FILES.glob("trace*.v2.json")
    roles = [role for path in paths for x in launches(path) for role in x["roles"].values()]
    assert {op["op"] for role in roles for op in role["program"]} == OPS_OF_VERSION_2


def test_a_sweep_goes_on_in_a_released_store(tmp_path):
    released = FILES / "sweep_store.jsonl"
    store = tmp_path / "store.jsonl"
    shutil.copy(released, store)
    space = {"width": [16, 3, 8], "hbm.latency_ns": ["2x"]}
    work = gpusim.workload("copy", count=4096)
    frame = gpusim.sweep(work, FULL_ARCH, space, store=store, jobs=1)
    assert list(frame["time_us"].notna()) == [True, False, True]
    assert store.read_text().startswith(released.read_text())
    assert gpusim.sweep(work, FULL_ARCH, space, store=store, jobs=1).attrs["reused"] == 3
