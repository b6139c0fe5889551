import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from support import ROOT

from gpusim import InputError
from gpusim.support import workers
from gpusim.support.workers import WorkerLostError, Workers


@pytest.mark.parametrize("method", sorted({workers.START_METHOD, "spawn"}))
def test_a_closure_runs_in_two_other_processes(method, monkeypatch, tmp_path):
    def closure(task):
        (tmp_path / str(os.getpid())).touch()
        while len(list(tmp_path.iterdir())) < 2:  # or the first to start could do them all
            time.sleep(0.01)
        return task + offset, os.getpid()

    monkeypatch.setattr(workers, "START_METHOD", method)
    offset = 10
    with Workers(closure, jobs=2) as pool:
        values, processes = zip(*pool.map(list(range(20))), strict=True)
    assert values == tuple(range(10, 30))
    assert len(set(processes) - {os.getpid()}) == 2


def test_a_task_outlives_its_worker_once(tmp_path):
    def fragile(task):
        if task == "always" or (task == "once" and not (tmp_path / "died").exists()):
            (tmp_path / ("died" if task == "once" else "other")).touch()
            os._exit(1)
        return task

    with Workers(fragile, jobs=2) as pool:
        found = dict(pool.run(["a", "once", "always", "b"]))
    assert [found[x] for x in (0, 1, 3)] == ["a", "once", "b"]
    assert isinstance(found[2], WorkerLostError)


def test_an_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError), Workers(lambda x: 1 / x, jobs=2) as pool:
        list(pool.map([1, 0, 2]))


@pytest.mark.parametrize("jobs", [0, -1, 1.5, True, 10**6])
def test_bad_jobs(jobs):
    with pytest.raises(InputError, match="jobs must be"):
        Workers(abs, jobs)


def test_leaving_early_kills_the_busy_workers():
    def hang_unless_first(task):
        if task:
            threading.Event().wait()

    before = set(multiprocessing.active_children())
    with Workers(hang_unless_first, jobs=2) as pool:
        assert next(pool.run([0, 1, 2, 3])) == (0, None)
        started = set(multiprocessing.active_children()) - before
    assert [process.is_alive() for process in started] == [False, False]


def test_a_worker_that_dies_while_idle_costs_no_task():
    with Workers(lambda _: os.getpid(), jobs=2) as pool:
        first, _ = pool.map([0, 1])
        os.kill(first, signal.SIGKILL)
        found = list(pool.map(list(range(6))))
    assert len(found) == 6
    assert first not in found


def test_a_worker_runs_its_own_tasks_itself():
    def processes_used(_):
        with Workers(lambda _: os.getpid(), jobs=2) as inner:
            return set(inner.map([0, 1])) - {os.getpid()}

    with Workers(processes_used, jobs=2) as pool:
        assert list(pool.map([0, 1])) == [set(), set()]


def test_results_show_themselves_in_a_worker_after_nothing_but_import_gpusim():
    script = """
import gpusim
from gpusim.support.workers import Workers

def shown(count):
    result = gpusim.simulate(gpusim.workload("copy", count=count))
    picture = gpusim.Layout((4, 8), (8, 1))._repr_svg_()
    return str(result), result.to_html(), result._repr_html_(), picture

with Workers(shown, jobs=2) as pool:
    for text, page, fragment, picture in pool.map([64, 128]):
        print(text.startswith("copy on h100"), "</html>" in page, "<table" in fragment)
        print("<svg" in picture)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    assert printed.split() == ["True"] * 8


def test_spawned_workers_do_not_run_an_unguarded_script_again(tmp_path):
    (tmp_path / "script.py").write_text("""
import enum
from gpusim.support import workers

class Side(enum.Enum):
    LEFT = 0
    RIGHT = 1

print("started")
workers.START_METHOD = "spawn"
with workers.Workers(lambda side: Side(1 - side.value), jobs=2) as pool:
    print(list(pool.map(list(Side))) == [Side.RIGHT, Side.LEFT])
""")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment)
    assert printed.split() == [b"started", b"True"]
