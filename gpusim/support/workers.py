"""Runs one function on many tasks, in a pool of processes."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from types import ModuleType
from typing import Any, Generic, Self, TypeVar

import cloudpickle

from gpusim.support.diagnostics import GpusimError, InputError
from gpusim.support.progress import hide_progress

Task = TypeVar("Task")
Value = TypeVar("Value")

MAX_JOBS = 1024
TRIES = 2
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""A fork starts at once, with the engine loaded, and needs no pickle of the user's kernel."""

_worker_function: Any = None
"""In a worker process, the function that it runs on each task."""


class WorkerLostError(GpusimError):
    """A task's process died each time that the task was tried."""

    def __init__(self) -> None:
        super().__init__("the worker that ran it died, as when memory runs out")


def cores() -> int:
    """Return the number of cores that this process may use."""
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


class Workers(Generic[Task, Value]):
    """Up to `jobs` processes that run `function`, which may be a closure. None means every core.

    Leaving the `with` block kills them at once, so Ctrl-C waits for no simulation.
    """

    def __init__(self, function: Callable[[Task], Value], jobs: int | None = None) -> None:
        if jobs is not None and not (type(jobs) is int and 1 <= jobs <= MAX_JOBS):
            raise InputError(f"jobs must be a whole number from 1 to {MAX_JOBS}, not {jobs!r}")
        is_worker = _worker_function is not None or multiprocessing.current_process().daemon
        self._function = function
        self._jobs = 1 if is_worker else jobs or cores()
        self._size = 0
        self._pool: ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def map(self, tasks: list[Task]) -> Iterator[Value]:
        """Yield the values in the order of the tasks. A lost task raises WorkerLostError."""
        early: dict[int, Value | WorkerLostError] = {}
        finished = self.run(tasks)
        for place in range(len(tasks)):
            while place not in early:
                early.update([next(finished)])
            value = early.pop(place)
            if isinstance(value, WorkerLostError):
                raise value
            yield value

    def run(self, tasks: list[Task]) -> Iterator[tuple[int, Value | WorkerLostError]]:
        """Yield each task's index and value as it finishes. A lost task's value is the error."""
        size = min(self._jobs, len(tasks))
        if size <= 1:
            yield from enumerate(map(self._function, tasks))
            return
        if size > self._size:
            self._stop()
            self._size = size
        waiting = deque(range(len(tasks)))
        running: dict[Future[Value], int] = {}
        while waiting or running:
            while waiting and len(running) <= size:  # one to spare, so that no worker idles
                place = waiting.popleft()
                running[self._submit(tasks[place])] = place
            done = wait(running, return_when=FIRST_COMPLETED).done
            if any(map(_is_broken, done)):
                self._stop()
                done = set(running)
            for future in sorted(done, key=running.__getitem__):
                place = running.pop(future)
                was_interrupted = not future.done() or _is_broken(future)
                yield place, self._run_alone(tasks[place]) if was_interrupted else future.result()

    def _run_alone(self, task: Task) -> Value | WorkerLostError:
        """A death fails every task under way, so only a run on its own shows the culprit."""
        for _ in range(TRIES):
            future = self._submit(task)
            if not _is_broken(future):
                return future.result()
            self._stop()
        return WorkerLostError()

    def _submit(self, task: Task) -> Future[Value]:
        forks = START_METHOD == "fork"
        if self._pool is None:
            function = self._function if forks else cloudpickle.dumps(self._function)
            context = multiprocessing.get_context(START_METHOD)
            self._pool = ProcessPoolExecutor(self._size, context, _start_worker, (function,))
        try:
            if forks:
                return self._pool.submit(_call, task)
            parcel = _Parcel(task)
            with _main_hidden():
                return self._pool.submit(_call_for_parcel, parcel)
        except BrokenProcessPool as error:
            failed = Future[Value]()
            failed.set_exception(error)
            return failed

    def _stop(self) -> None:
        if self._pool is not None:
            for process in list(self._pool._processes.values()):  # kill_workers() is in 3.14
                process.kill()
            self._pool.shutdown()
            self._pool = None


class _Parcel:
    """Unpickles as its content, even if that is of a class that the user's script defines."""

    def __init__(self, content: object) -> None:
        self._pickled = cloudpickle.dumps(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (self._pickled,)


@contextlib.contextmanager
def _main_hidden() -> Iterator[None]:
    """Keep the workers that are spawned in this block from running the user's script again."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _is_broken(future: Future[Any]) -> bool:
    """Wait for a task, and say whether a worker's death ended it."""
    return isinstance(future.exception(), BrokenProcessPool)


def _start_worker(function: Callable[[Any], Any] | bytes) -> None:
    global _worker_function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    hide_progress()
    gc.freeze()  # the parent's garbage is not ours to finalise
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its thread pool does not survive a fork
    _worker_function = cloudpickle.loads(function) if isinstance(function, bytes) else function


def _call(task: Any) -> Any:
    return _worker_function(task)


def _call_for_parcel(task: Any) -> Any:
    return _Parcel(_worker_function(task))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
