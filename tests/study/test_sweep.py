import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import HBM_READ, ROOT

import gpusim
from gpusim.study.cluster import Cluster

SMALL = {"m": 256, "n": 256, "k": 512}
GEMM = gpusim.workload("gemm", **SMALL)


def lines(path):
    return path.read_text().splitlines()[1:] if path.exists() else []


def test_each_row_is_that_points_own_simulation():
    space = {"block_n": np.array([64, 128]), "stages": range(2, 4), "hbm.latency_ns": ["1x", 500]}
    frame = gpusim.sweep(GEMM, ["h100", "b200"], space, jobs=2)
    assert list(frame.columns[:5]) == [*space, "arch", "time_us"] and frame.columns[-1] == "error"
    assert len(frame) == 16 and list(frame["error"]) == [None] * 16
    for row in frame.to_dict("records"):
        work = gpusim.workload("gemm", **SMALL, block_n=row["block_n"], stages=row["stages"])
        changed = {"hbm.latency_ns": 500} if row["hbm.latency_ns"] == 500 else {}
        result = gpusim.simulate(work, gpusim.load_arch(row["arch"], changed))
        assert (row["time_us"], row[HBM_READ]) == (result.time_us, result.counters[HBM_READ])


def test_an_illegal_point_is_a_row_with_its_reason():
    frame = gpusim.sweep(GEMM, ["h100", "mi300x"], [{"block_k": [0, 64, 4096]}, {"load": "tma"}])
    assert list(frame["time_us"].notna()) == [False, True, False] * 2 + [True, False]
    assert list(frame["error"].isna()) == list(frame["time_us"].notna())
    assert "block_k" in frame["error"][0] and "the box holds" in frame["error"][2]
    assert "TMA" in frame["error"][7]
    assert frame["block_k"][1] == 64 and frame["block_k"][6] is None


def test_a_users_kernel_may_hang_or_raise():
    @gpusim.kernel
    def moody(arch, mood="fine"):
        assert mood != "raises", "not this one"
        return gpusim.load_workload("deadlock.py" if mood == "hangs" else "my_kernel.py")

    frame = gpusim.sweep(moody(), "h100", {"mood": ["fine", "raises", "hangs"]}, jobs=2)
    fine, raises, hangs = frame["error"]
    assert fine is None and raises.startswith("AssertionError: not this one") and "wait" in hangs


def test_a_finished_trace_sweeps_gpus_and_caches():
    frame = gpusim.sweep(GEMM("h100"), ["h100", "h200"], {"cache": ["cold", "warm"]})
    assert list(frame[HBM_READ] > 0) == [True, False] * 2


def test_a_compilers_figures_are_dropped_with_its_kernel():
    work = gpusim.workload("gemm", **SMALL, stages=2, smem_bytes=200_000)
    given, other = gpusim.sweep(work, "h100", {"stages": [2, 3]})[
        "launch__shared_mem_per_block_dynamic"
    ]
    assert given == 200_000 > other


@pytest.mark.parametrize(
    ("work", "arch", "space", "message"),
    [
        (GEMM, "h100", {"stage": [2, 3]}, "did you mean 'stages'"),
        (GEMM, "h100", {"l2.size": [1]}, "did you mean 'l2.size_bytes'"),
        (GEMM, "h100", {"l2.size_bytes": ["50MB", "1GB"]}, "l2.size_bytes"),
        (GEMM, "h100", {"stages": []}, "no values"),
        (GEMM, "h100", {"m": range(1, 1000), "n": range(1, 1000)}, "above the limit"),
        (GEMM, "h100", [2, 3], "a space is a dict"),
        (GEMM, "h100", {"cache": ["hot"]}, "cache state"),
        (GEMM, ["h100", "h1000"], {}, "unknown GPU"),
        ("gemm", "h100", {"m": [64]}, "n"),
        ("my_kernel.py", "h100", {"stagez": [2]}, "did you mean 'stages'"),
        ("missing.py", "h100", {}, "cannot read"),
        (GEMM("h100"), "h100", {"stages": [2]}, "finished trace"),
    ],
)
def test_a_mistake_that_spoils_every_point_is_raised(work, arch, space, message):
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.sweep(work, arch, space)


def test_a_store_is_reused_only_where_it_still_holds(tmp_path):
    store, space = tmp_path / "s.jsonl", {"stages": [2, 3, 99]}
    first = gpusim.sweep(GEMM, "h100", space, store=store)
    again = gpusim.sweep(GEMM, "h100", space, store=store)
    assert again.equals(first) and again.attrs["reused"] == len(lines(store)) == 3
    assert gpusim.sweep(GEMM, "h100", {"stages": [3, 4]}, store=store).attrs["reused"] == 1
    deeper = gpusim.sweep(GEMM.varied("h100", k=1024), "h100", {"stages": [2]}, store=store)
    assert deeper.attrs["reused"] == 0 and deeper["time_us"][0] > first["time_us"][0]
    slower = gpusim.load_arch("h100", {"hbm.latency_ns": 900})
    assert gpusim.sweep(GEMM, slower, {"stages": [3]}, store=store).attrs["reused"] == 0


def test_a_line_cut_short_is_run_again(tmp_path):
    store, space = tmp_path / "s.jsonl", {"stages": [2, 3, 4]}
    whole = gpusim.sweep(GEMM, "h100", space, store=store)
    store.write_bytes(store.read_bytes()[:-40])
    assert gpusim.sweep(GEMM, "h100", space, store=store).attrs["reused"] == 2
    assert gpusim.sweep(GEMM, "h100", space, store=store).equals(whole)


@pytest.mark.parametrize(
    ("text", "message"),
    [("my notes\n", "holds no sweep"), ('{"format": "gpusim-sweep", "version": 9}\n', "upgrade")],
)
def test_another_file_is_left_alone(tmp_path, text, message):
    (tmp_path / "notes").write_text(text)
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.sweep(GEMM, "h100", {}, store=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == text


@pytest.mark.parametrize(
    "damage",
    [{"bottleneck": None}, {"accuracy": 3}, {"time_us": float("nan")}, {"expected_error": "x"}],
)
def test_a_row_with_a_damaged_figure_is_run_again(tmp_path, damage):
    store, space = tmp_path / "s.jsonl", {"stages": [2]}
    whole = gpusim.sweep(GEMM, "h100", space, store=store)
    header, row = map(json.loads, store.read_text().splitlines())
    row["figures"] |= damage
    store.write_text(f"{json.dumps(header)}\n{json.dumps(row)}\n")
    again = gpusim.sweep(GEMM, "h100", space, store=store)
    assert again.equals(whole) and again.attrs["reused"] == 0


@pytest.mark.parametrize(("room", "kept"), [(10, 0), (None, 1)])
def test_a_store_without_room_is_refused_and_keeps_its_finished_rows(tmp_path, room, kept):
    store, space = tmp_path / "s.jsonl", {"stages": [2, 3]}
    whole = gpusim.sweep(GEMM, "h100", space, store=store, jobs=1)
    room = room or store.stat().st_size - 100
    store.unlink()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(gpusim.InputError, match="File too large"), contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        gpusim.sweep(GEMM, "h100", space, store=store, jobs=1)
    again = gpusim.sweep(GEMM, "h100", space, store=store, jobs=1)
    assert again.equals(whole) and again.attrs["reused"] == kept


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def sweeping(store, *options):
    space = ["m=512..1112:8", "n=512", "k=256", "--json", "--store", str(store)]
    command = [sys.executable, "-m", "gpusim", "sweep", "gemm", *space, *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT)


def assert_whole(output, store):
    rows = json.loads(output)
    assert [x["m"] for x in rows] == list(range(512, 1113, 8))
    for row in rows[::15]:
        work = gpusim.workload("gemm", m=row["m"], n=512, k=256)
        assert row["time_us"] == gpusim.simulate(work).time_us
    stored = [json.loads(x)["point"]["m"] for x in lines(store) if x.endswith("null}")]
    assert sorted(stored) == [x["m"] for x in rows]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_resumes_with_nothing_lost_or_repeated(tmp_path, how):
    store = tmp_path / "s.jsonl"
    process = sweeping(store, "--jobs", "2")
    wait_for(lambda: len(lines(store)) >= 5)
    process.send_signal(how)
    _, said = process.communicate(timeout=60)  # the pipes close only once the workers have gone
    assert process.returncode and b"Traceback" not in said
    before = lines(store)
    assert len(before) < 76
    assert_whole(sweeping(store).communicate()[0], store)
    assert lines(store)[: len(before)] == before


@pytest.fixture
def cluster():
    """A Dask cluster in this process, with no workers yet."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        processes=False,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as started:
        yield started


def assert_gives_the_same_rows(address):
    here = gpusim.sweep(GEMM, "h100", {"stages": [2, 99]})
    assert gpusim.sweep(GEMM, "h100", {"stages": [2, 99]}, scheduler=address).equals(here)


def test_a_cluster_gives_the_same_rows_as_this_machine(cluster):
    cluster.scale(1)
    assert_gives_the_same_rows(cluster.scheduler_address)


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker(tmp_path, cluster):
    store = tmp_path / "s.jsonl"
    with cluster.get_client() as client:
        address = cluster.scheduler_address
        options = "--nthreads 1 --no-nanny --no-dashboard --host 127.0.0.1 --local-directory"
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            address,
            *options.split(),
            tmp_path,
        ]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=ROOT) for _ in range(2)]
        try:
            client.wait_for_workers(2, 120)
            process = sweeping(store, "--scheduler", address)
            wait_for(lambda: len(lines(store)) >= 5 and all(client.processing().values()))
            os.kill(workers[0].pid, signal.SIGKILL)
            assert len(lines(store)) < 76
            assert_whole(process.communicate(timeout=120)[0], store)
            assert len(client.nthreads()) == 1
            assert_gives_the_same_rows(address)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_whose_last_worker_leaves_is_given_up(cluster, monkeypatch, capsys):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    monkeypatch.setattr("gpusim.study.cluster.WORKER_SECONDS", 0.2)
    with Cluster(lambda task: lambda: task, cluster.scheduler_address) as pool:
        values = pool.run(list(range(1000)))
        next(values)
        cluster.scale(0)
        wait_for(lambda: not cluster.scheduler.workers)
        with pytest.raises(gpusim.InputError, match="stopped working"):
            list(values)
    assert "waiting for a worker to join" in capsys.readouterr().err


def test_a_tasks_exception_on_a_cluster_reaches_the_caller(cluster):
    cluster.scale(1)
    pool = Cluster(lambda task: lambda: 1 / task, cluster.scheduler_address)
    with pool, pytest.raises(ZeroDivisionError):
        list(pool.run([1, 0]))


def test_a_scheduler_that_is_no_address():
    pytest.importorskip("distributed")
    with pytest.raises(gpusim.InputError, match="cannot reach a Dask scheduler"):
        gpusim.sweep(GEMM, "h100", {}, scheduler="nonsense://")
