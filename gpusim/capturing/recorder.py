"""The state of one virtual GPU: its memory, and the launches that it is asked to make."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpusim.arch import Arch
from gpusim.capturing.allocator import GRANULE, Allocator
from gpusim.kernels.programs.compiled import Binary, TritonLaunch
from gpusim.kernels.programs.cubins import CubinLaunch
from gpusim.kernels.programs.recording import MAX_CALLS, Call, Recording
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import round_up
from gpusim.trace.model import MAX_ADDRESS
from gpusim.trace.program import Guess

_WORKSPACE_BYTES = 1 << 36
"""Workspaces take turns in a range of this size, above the allocator's addresses."""
_FIRST_WORKSPACE = MAX_ADDRESS // 2


class Take:
    """The launches between two moments."""

    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._kernels: dict[Any, int] = {}
        self.calls: list[Call] = []
        self.guesses: dict[str, Guess] = {}
        self.caveats: dict[str, None] = {}
        self.peak_bytes = recorder.allocated()

    def add(self, kernel: Any, addresses: dict[str, int], op: str, module: str) -> None:
        if len(self.calls) == MAX_CALLS:
            raise InputError(f"the program is above the limit of {MAX_CALLS:,} launches")
        index = self._kernels.setdefault(kernel, len(self._kernels))
        self.calls.append(Call(kernel=index, addresses=addresses, op=op, module=module))

    def finished(self, name: str, first: int = 0, end: int | None = None) -> Recording:
        """Return the recording of all its calls, or of a range of them."""
        kernels = list(self._kernels)
        calls = self.calls[first:end]
        used = {old: new for new, old in enumerate(dict.fromkeys(x.kernel for x in calls))}
        keys = (kernels[at].binary for at in used if isinstance(kernels[at], TritonLaunch))
        cubins = (kernels[at].cubin for at in used if isinstance(kernels[at], CubinLaunch))
        return Recording(
            name=name,
            arch=self._recorder.arch.name,
            binaries={key: self._recorder.binaries[key] for key in keys},
            cubins={key: self._recorder.cubins[key] for key in cubins},
            kernels=[kernels[at] for at in used],
            calls=[x.model_copy(update={"kernel": used[x.kernel]}) for x in calls],
            guesses=list((self._recorder.lasting_guesses | self.guesses).values()),
            caveats=list(self.caveats),
            peak_bytes=self.peak_bytes,
        )


class Recorder:
    """Hands each launch to every take that is open."""

    def __init__(self, arch: Arch, supplied: Mapping[str, Any]) -> None:
        self.arch = arch
        self.supplied = supplied
        """The user's values for those that cannot be known."""
        self.asked: set[str] = set()
        """The names of all the values that could not be known."""
        self.allocator = Allocator(arch.hbm.capacity_bytes)
        self.binaries: dict[str, Binary] = {}
        self.cubins: dict[str, bytes] = {}
        self.written: dict[CubinLaunch, set[str]] = {}
        """The buffers that each launch of a cubin writes, once that has been needed."""
        self.takes: list[Take] = []
        self.marked: Take | None = None
        """The launches between the program's own calls that start and stop a profiler."""
        self.lasting_guesses: dict[str, Guess] = {}
        """The values that the host has read. They may steer whatever it launches later."""
        self.graph: list[Callable[[], None]] | None = None
        """The work of the CUDA graph that is being captured, if one is."""
        self.is_trial = False
        """Whether the launches are an autotuner's, which must leave no trace."""
        self._workspaces: dict[tuple[object, int], int] = {}
        self._workspace_end = 0

    def allocated(self) -> int:
        self.allocator.settle()
        return self.allocator.allocated

    @contextlib.contextmanager
    def recording(self) -> Iterator[Take]:
        take = Take(self)
        self.takes.append(take)
        try:
            yield take
        finally:
            self.takes.remove(take)

    @contextlib.contextmanager
    def trial(self) -> Iterator[Take]:
        """Record the launches of the block apart from all others."""
        outer = self.takes, self.graph, self.is_trial
        self.takes, self.graph, self.is_trial = [], None, True
        try:
            with self.recording() as take:
                yield take
        finally:
            self.takes, self.graph, self.is_trial = outer

    def mark(self, is_on: bool) -> None:
        self.marked = self.marked or Take(self)
        self.takes[:] = [take for take in self.takes if take is not self.marked]
        if is_on:
            self.takes.append(self.marked)

    def perform(self, work: Callable[[], None]) -> None:
        """Do some work of the GPU now, or leave it to each replay of the graph being captured."""
        if self.graph is None:
            work()
        else:
            self.graph.append(work)

    def launched(self, kernel: Any, addresses: dict[str, int], op: str, module: str) -> None:
        for take in self.takes:
            take.add(kernel, addresses, op, module)

    def note_memory(self) -> None:
        for take in self.takes:
            take.peak_bytes = max(take.peak_bytes, self.allocator.allocated)

    def guessed(self, guess: Guess, by_host: bool) -> None:
        if by_host and not self.is_trial:
            self.lasting_guesses.setdefault(guess.name, guess)
        for take in self.takes:
            take.guesses.setdefault(guess.name, guess)

    def caution(self, caveat: str) -> None:
        for take in self.takes:
            take.caveats[caveat] = None

    def workspace(self, size_bytes: int, key: object) -> int:
        """Return the address of memory that a library takes for itself."""
        size = round_up(size_bytes, GRANULE)
        if (key, size) not in self._workspaces:
            self._workspaces[key, size] = _FIRST_WORKSPACE + self._workspace_end
            self._workspace_end = (self._workspace_end + size) % _WORKSPACE_BYTES
        return self._workspaces[key, size]
