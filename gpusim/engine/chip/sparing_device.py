"""A Device that leaves out waves of CTAs, where a compiled kernel would take too long in full.

The first wave shows what a wave costs the simulator. If the launch would cost too much, whole waves
are left out, evenly over the rest of the grid. The later waves that do run stand in for them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import simpy
from numpy.typing import NDArray

from gpusim.engine.chip.device import Device
from gpusim.engine.chip.readout import Counts, Flight, Snapshot, read_launch, tallied
from gpusim.results import LaunchRecord
from gpusim.trace import Trace, ops

MOST_EVENTS = 16_000_000
"""A launch is cut down to about so many events, which take some ten seconds."""
FEWEST_WAVES = 2
"""So many whole waves always run, besides the last, which may be partial."""


@dataclass
class _Cut:
    """The CTAs to leave out of the running launch, and the state when that was decided."""

    wave: int
    wanted: int
    started: int
    counts: Counts
    left_out: int = 0


class SparingDevice(Device):
    """Runs one launch at a time. `left_out` is the most of any launch's CTAs that did not run."""

    left_out = 0.0
    most_events: int | None = None
    _events = 0
    _cut: _Cut | None = None

    def _advance(self, alarm: simpy.Event) -> None:
        is_due = alarm is self._alarm
        if self.most_events and self.most_events < self._budget:  # or the first look comes too late
            self._budget = self.most_events // 4 + 1
        super()._advance(alarm)
        for flight, _ in self._in_flight.values() if is_due else ():
            self._events += self._budget
            if self._cut is None and _has_independent_ctas(flight.program.trace):
                self._cut = self._decided(flight)
            if self._cut:
                self._leave_out(flight, self._cut)

    def _decided(self, flight: Flight) -> _Cut | None:
        launch = self._storage["launches"][flight.index]
        wave = flight.program.occupancy.ctas * self.arch.sm.count
        ended = int(launch["started"] - launch["running"])
        if ended < wave:
            return None
        budget = self.most_events or MOST_EVENTS
        kept = max(budget * ended // (self._events * wave), FEWEST_WAVES)
        wanted = max((flight.program.trace.ctas - 1) // wave - kept, 0) * wave
        counts = {name: x[0].copy() for name, x in tallied(self._storage, flight).items()}
        return _Cut(wave, wanted, int(launch["started"]), counts)

    def _leave_out(self, flight: Flight, cut: _Cut) -> None:
        """Leave out the waves that are due. All are, once a single wave is left to run."""
        launch = self._storage["launches"][flight.index]
        waiting = flight.program.trace.ctas - int(launch["started"])
        run_since = int(launch["started"]) - cut.left_out - cut.started
        to_run = flight.program.trace.ctas - cut.wanted - cut.started
        due = cut.wanted * min((run_since + cut.wave) / max(to_run, 1), 1) - cut.left_out
        ctas = int(min(due, waiting - 1)) // cut.wave * cut.wave
        if ctas > 0:
            launch["started"] += ctas
            cut.left_out += ctas

    def _read(self, flight: Flight, end: Snapshot) -> LaunchRecord:
        cut = self._cut
        self._cut = None
        self._events = 0
        if not (cut and cut.left_out):
            return super()._read(flight, end)
        ctas = flight.program.trace.ctas
        self.left_out = max(self.left_out, cut.left_out / ctas)
        counts = {name: x[0] for name, x in tallied(self._storage, flight).items()}
        scaled = _scaled(counts, cut.counts, ctas / (ctas - cut.left_out))
        run = read_launch(self._storage, self.arch, flight, scaled, end)
        written = scaled["hbm_writes"].sum() / max(counts["hbm_writes"].sum(), 1)
        # The engine took the CTAs that were left out to have lived for no time.
        run = replace(run, unevenness=run.unevenness * (1 - cut.left_out / ctas))
        return run.stretched(self._time_of(run, cut), written, self.arch)

    def _time_of(self, run: LaunchRecord, cut: _Cut) -> float:
        """Estimate the time of the waves that were left out. Each takes at least a CTA's life."""
        ran = run.trace.ctas - cut.left_out
        life = run.warp_ps / (ran * run.trace.warps)
        mean = run.busy_ps(self.arch) / math.ceil(ran / cut.wave)
        return max(life, mean) * cut.left_out / cut.wave


def _scaled(counts: Counts, early: Counts, growth: float) -> Counts:
    """Scale up a launch's counts. What the first wave did, such as to fill L2, counts only once."""
    later = np.maximum(counts["executions"] - early["executions"], 1)
    weight = (growth - 1) * counts["executions"] / later

    def grown(name: str) -> NDArray[np.int64]:
        added: NDArray[np.int64] = np.rint((counts[name] - early[name]) * weight).astype(np.int64)
        return counts[name] + added

    return {name: counts[name] if name == "last_tensor" else grown(name) for name in counts}


def _has_independent_ctas(trace: Trace) -> bool:
    """Say whether this is a compiled kernel in which no CTA can learn anything from another."""
    return (
        trace.conventions.from_source
        and trace.cluster == 1
        and not any(
            isinstance(op, ops.LaneAccess) and _may_see_others(op)
            for role in trace.roles.values()
            for op in role.program
        )
    )


def _may_see_others(op: ops.LaneAccess) -> bool:
    return op.space in ("global", "generic") and any(op.targets) and not op.cached
