"""Runs one function on many tasks, in a process for each core."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Generic, Self, TypeVar

import cloudpickle

from gpusim.support.diagnostics import GpusimError, InputError

Task = TypeVar("Task")
Value = TypeVar("Value")

MAX_JOBS = 1024
TRIES = 2
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""A fork starts at once, with the engine loaded, and asks nothing of the user's script."""


class WorkerLostError(GpusimError):
    """The task's process died each time that it was tried. It is returned, not raised."""

    def __init__(self) -> None:
        super().__init__("the worker that ran it died, as when memory runs out")


def cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


class Workers(Generic[Task, Value]):
    """`jobs=None` uses every core. The processes last until the `with` block ends."""

    def __init__(self, function: Callable[[Task], Value], jobs: int | None = None) -> None:
        if jobs is not None and not (type(jobs) is int and 1 <= jobs <= MAX_JOBS):
            raise InputError(f"jobs must be a whole number from 1 to {MAX_JOBS}, not {jobs!r}")
        self._function = function
        self._jobs = 1 if multiprocessing.current_process().daemon else jobs or cores()
        self._processes: dict[Connection, BaseProcess] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe in list(self._processes):
            self._end(pipe)

    def map(self, tasks: list[Task]) -> Iterator[Value]:
        """In the order of the tasks. Raises WorkerLostError."""
        early: dict[int, Value | WorkerLostError] = {}
        finished = self.run(tasks)
        for number in range(len(tasks)):
            while number not in early:
                early.update([next(finished)])
            if isinstance(value := early.pop(number), WorkerLostError):
                raise value
            yield value

    def run(self, tasks: list[Task]) -> Iterator[tuple[int, Value | WorkerLostError]]:
        """Each task's place and its value, as they finish."""
        if self._jobs == 1 or len(tasks) <= 1:
            yield from enumerate(map(self._function, tasks))
            return
        waiting = [(number, 1) for number in reversed(range(len(tasks)))]
        busy: dict[Connection, tuple[int, int]] = {}
        finished: list[tuple[int, Value | WorkerLostError]] = []
        told: set[Connection] = set()  # sent as one list, what the tasks share is sent once
        while waiting or busy:
            while waiting and len(busy) < self._jobs:
                pipe = next((x for x in self._processes if x not in busy), None) or self._start()
                busy[pipe] = waiting.pop()
                with contextlib.suppress(OSError):  # a death shows when we read
                    pipe.send((None if pipe in told else tasks, busy[pipe][0]))
                told.add(pipe)
            yield from _emptied(finished)  # only now, so that no worker waits for the caller
            for pipe in [x for ready in [wait(list(busy))] for x in busy if x in ready]:
                number, tries = busy.pop(pipe)
                try:
                    value, error = pipe.recv()
                except (EOFError, OSError):
                    self._end(pipe)
                    waiting += [(number, tries + 1)] * (tries < TRIES)
                    finished += [(number, WorkerLostError())] * (tries == TRIES)
                    continue
                if error:
                    raise error
                finished.append((number, value))
        yield from finished

    def _start(self) -> Connection:
        context: Any = multiprocessing.get_context(START_METHOD)
        ours, theirs = context.Pipe()
        function = self._function if START_METHOD == "fork" else cloudpickle.dumps(self._function)
        process = context.Process(target=_serve, args=(function, theirs), daemon=True)
        process.start()
        theirs.close()
        self._processes[ours] = process
        return ours  # type: ignore[no-any-return]

    def _end(self, pipe: Connection) -> None:
        process = self._processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()


def _emptied(items: list[Value]) -> Iterable[Value]:
    taken = items[:]
    items[:] = []
    return taken


def _serve(function: Any, pipe: Connection) -> None:
    gc.freeze()  # the parent's garbage is not ours to finalise
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its thread pool does not survive a fork
    function = cloudpickle.loads(function) if isinstance(function, bytes) else function
    tasks: list[Any] = []
    while True:
        try:
            news, number = pipe.recv()
        except EOFError:
            return
        tasks = news or tasks
        try:
            pipe.send((function(tasks[number]), None))
        except Exception as error:
            pipe.send((None, error))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
