"""The GPU as SimPy sees it: streams whose launches are events."""

import weakref
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import simpy

from gpusim.arch import ArchLike, as_arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine import events, loop, recorder, state
from gpusim.engine.bursts import MAX_BURST
from gpusim.engine.faults import Inspector
from gpusim.engine.lowering import Program
from gpusim.engine.readout import TALLY_BANKS, Snapshot, read_launch, tallies
from gpusim.results import LaunchRecord, Result
from gpusim.support.diagnostics import InputError, KernelError
from gpusim.trace import Trace, WorkloadLike, as_workload
from gpusim.trace.legality import require_launchable
from gpusim.trace.workload import Allocator, Plan

BURST = 32
MAX_TRIPS = 50_000_000
_EVENTS_PER_CALL = 1 << 20
"""Python gets control back this often, so that Ctrl-C works."""

_driven: "weakref.WeakSet[simpy.Environment]" = weakref.WeakSet()


@dataclass(frozen=True)
class InFlight:
    program: Program
    start: Snapshot
    done: simpy.Event


class Device:
    """A GPU with empty caches, on the clock of `env`, whose unit is the picosecond.

    Between SimPy's events the GPU's own run in a compiled loop; with `stepping`, each is a SimPy
    event instead. `burst` is how many cycles of requests an SM issues in one event. A run ends
    with an error when a team has more than `max_trips` loop trips ahead of it. With `timeline`,
    results keep one; that is for launches that do not overlap.
    """

    def __init__(
        self,
        arch: ArchLike,
        env: simpy.Environment | None = None,
        *,
        stepping: bool = False,
        burst: int = BURST,
        max_trips: int | None = None,
        timeline: bool = False,
    ) -> None:
        max_trips = MAX_TRIPS if max_trips is None else max_trips
        if not (burst in range(1, MAX_BURST + 1) and 1 <= max_trips < 1 << 62):
            raise InputError(f"burst must be 1 to {MAX_BURST} cycles, and max_trips positive")
        self.arch = as_arch(arch)
        self.env = env or simpy.Environment()
        if self.env in _driven:
            raise InputError("a SimPy environment drives one Device; make another environment")
        _driven.add(self.env)
        self._budget = 1 if stepping else _EVENTS_PER_CALL
        self._memory = state.build(self.arch, burst, max_trips, timeline)
        self._build_memory_system()
        self._allocator = Allocator()
        self._tensors: list[str] = []
        self._programs: dict[tuple[int, ...], Program] = {}
        self._spare_launches: dict[Program, list[int]] = defaultdict(list)
        self._in_flight: dict[int, InFlight] = {}
        self._launched = 0
        self._alarm: simpy.Event | None = None
        self._error: KernelError | None = None

    def stream(self) -> "Stream":
        """Launches of one stream run in order; those of different streams share the GPU."""
        return Stream(self)

    def _build_memory_system(self) -> None:
        state.build_memory_system(self._memory, self.arch)

    def _release(self) -> None:
        """Give up the GPU's memory, once nothing more will run."""
        self._memory.release()

    def _load(self, plan: Plan) -> list[Program]:
        require_launchable(plan.traces, self.arch)
        memory = self._memory
        end = self._allocator.end
        addresses = self._allocator.place(plan.traces, self.arch)
        for name, address in addresses.items():
            if address >= end:
                row = memory.reserve("allocations", 1)
                memory["allocations"]["first_line"][row] = address // LINE_BYTES
                self._tensors.append(name)
        memory.set("sizes", allocations=len(self._tensors))
        return [self._program(trace, addresses) for trace in plan.traces]

    def _program(self, trace: Trace, addresses: dict[str, int]) -> Program:
        key = (id(trace), *(addresses[name] for name in trace.tensors))
        if key not in self._programs:
            self._programs[key] = Program(trace, self.arch, self._memory, addresses)
        return self._programs[key]

    def _start(self, program: Program) -> simpy.Event:
        if self._error:
            raise self._error
        index = self._enter(program)
        now = round(self.env.now)
        start = now + max(round(self.arch.launch.start_ns * 1e3), 1)
        loop.entry_points().submit(self._memory.table, index, start)
        self._in_flight[index] = InFlight(program, self._snapshot(now), self.env.event())
        self._set_alarm(now)
        return self._in_flight[index].done

    def _enter(self, program: Program) -> int:
        """A fresh row of the GPU's launches."""
        memory = self._memory
        steps = TALLY_BANKS * len(program.steps)
        if self._spare_launches[program]:
            index = self._spare_launches[program].pop()
            first_tally = memory["launches"]["tally_offset"][index] + program.first_pc
        else:
            index = memory.reserve("launches", 1)
            first_tally = memory.reserve("tallies", steps)
        memory["tallies"][first_tally : first_tally + steps] = 0
        memory["launches"][index] = 0
        self._launched += 1
        recorder.restart(memory)
        fresh = {"serial": self._launched, "tally_offset": first_tally - program.first_pc}
        for name, value in (program.launch | fresh).items():
            memory["launches"][name][index] = value
        return index

    def _snapshot(self, now: int) -> Snapshot:
        return Snapshot.take(self._memory, now, self._tensors)

    def _set_alarm(self, time: float) -> None:
        self._alarm = self.env.timeout(max(time - self.env.now, 0))
        self._alarm.callbacks.append(self._advance)

    def _advance(self, alarm: simpy.Event) -> None:
        """Run the GPU up to SimPy's next event, which goes first in a tie."""
        if alarm is not self._alarm:
            return
        following = self.env.peek()
        if following <= self.env.now:
            self._set_alarm(following)
            return
        until = int(min(following, events.NEVER - 1)) + (following % 1 > 0)
        upcoming = loop.entry_points().run(self._memory.table, until, self._budget)
        agenda = self._memory["agenda"][0]
        if agenda["finished"]:
            self._finish(int(agenda["finished"]) - 1, int(agenda["now"]))
        elif agenda["fault"] or (upcoming == events.NEVER and self._in_flight):
            self._stop(bool(agenda["fault"]))
        elif self._in_flight:
            self._set_alarm(upcoming)

    def _finish(self, index: int, now: int) -> None:
        flight = self._in_flight.pop(index)
        record = self._read(index, flight, now)
        self._spare_launches[flight.program].append(index)
        ended = self.env.timeout(max(now - self.env.now, 0), record)
        ended.callbacks.append(flight.done.trigger)
        self._set_alarm(now)

    def _read(self, index: int, flight: InFlight, now: int) -> LaunchRecord:
        counts = tallies(self._memory, index, flight.program)[0]
        end = self._snapshot(now)
        return read_launch(self._memory, index, flight.program, counts, flight.start, end)

    def _stop(self, fault: bool) -> None:
        programs = {index: flight.program for index, flight in self._in_flight.items()}
        inspector = Inspector(self._memory, programs)
        self._error = KernelError(inspector.fault() if fault else inspector.deadlock())
        for flight in self._in_flight.values():
            flight.done.fail(self._error)


class Stream:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._last: simpy.Event | None = None

    def launch(self, work: WorkloadLike) -> simpy.Process:
        """Queue a workload. The event's value is its Result; a deadlock or a fault fails it."""
        workload = as_workload(work)
        plan = workload.plan(self._device.arch)
        process = self._run(workload.name, plan, self._device._load(plan), self._last)
        self._last = self._device.env.process(process)
        return self._last

    def _run(
        self, name: str, plan: Plan, programs: list[Program], previous: simpy.Event | None
    ) -> Generator[simpy.Event, Any, Result]:
        if previous is not None:
            yield previous
        records: list[LaunchRecord] = []
        for program in programs:
            records.append((yield self._device._start(program)))
        return Result(name, plan, self._device.arch, "shared", records)
