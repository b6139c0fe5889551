"""Runs a study's points on a Dask cluster, in place of this machine's cores."""

import itertools
import operator
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, Generic, Self

from gpusim.support.diagnostics import InputError
from gpusim.support.workers import Task, Value, WorkerLostError

CONNECT_SECONDS = 10
WORKER_SECONDS = 600
_POLL_SECONDS = 0.05
_TASKS_AHEAD = 4
"""How many tasks are submitted at a time for each thread of the cluster."""


class Cluster(Generic[Task, Value]):
    """Runs tasks on a Dask scheduler's workers, as `Workers` does on local processes.

    `prepare` runs here, and the function that it returns runs on a worker. Dask gives the tasks of
    a dead worker to the others.
    """

    def __init__(self, prepare: Callable[[Task], Callable[[], Value]], address: str) -> None:
        try:
            import distributed
        except ImportError:
            message = 'a scheduler needs Dask: pip install ".[dask]" in gpusim\'s clone'
            raise InputError(message) from None
        self._dask = distributed
        self._prepare = prepare
        self._address = address
        try:
            self._client = distributed.Client(
                address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def run(self, tasks: list[Task]) -> Iterator[tuple[int, Value | WorkerLostError]]:
        """Yield each task's index and value as it finishes. A lost task's value is the error."""
        waiting = iter(enumerate(tasks))
        places = dict[Any, int]()
        # Values are fetched in the background, since a fetch from a lost worker would block.
        running = self._dask.as_completed(
            loop=self._client.loop, with_results=True, raise_errors=False
        )
        left = len(tasks)
        try:
            while left:
                room = _TASKS_AHEAD * max(sum(self._client.nthreads().values()), 1) - len(places)
                for number, task in itertools.islice(waiting, max(room, 0)):
                    future = self._client.submit(operator.call, self._prepare(task), pure=False)
                    places[future] = number
                    running.add(future)
                if not running.has_ready():
                    self._require_worker()
                    time.sleep(_POLL_SECONDS)
                for future, value in running.next_batch(block=False):
                    left -= 1
                    yield places.pop(future), self._value(future, value)
        except (OSError, CancelledError, RuntimeError) as error:
            raise InputError(f"the cluster at {self._address} stopped working: {error}") from None
        except ImportError as error:
            raise InputError(f"a worker of {self._address} lacks a package: {error}") from None

    def _require_worker(self) -> None:
        """Wait a while for a worker, if there is none. Dask itself would wait for ever."""
        if not self._client.nthreads():
            print(f"gpusim: waiting for a worker to join {self._address}", file=sys.stderr)
            self._client.wait_for_workers(1, WORKER_SECONDS)

    def _value(self, future: Any, fetched: Value) -> Value | WorkerLostError:
        if future.status not in ("error", "cancelled"):
            return fetched
        try:
            return future.result()  # type: ignore[no-any-return]
        except self._dask.KilledWorker:
            return WorkerLostError()
