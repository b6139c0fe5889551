import os

import pytest

from gpusim import InputError
from gpusim.support import workers
from gpusim.support.workers import WorkerLostError, Workers


@pytest.mark.parametrize("method", sorted({workers.START_METHOD, "spawn"}))
def test_a_closure_runs_in_other_processes(method, monkeypatch):
    monkeypatch.setattr(workers, "START_METHOD", method)
    offset = 10
    with Workers(lambda x: (x + offset, os.getpid()), jobs=2) as pool:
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
