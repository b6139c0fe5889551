"""Simulates one way to remove one cause, in this process or on a worker."""

from dataclasses import dataclass, field, replace
from typing import Literal

from gpusim.advice.ideals import ideal_of
from gpusim.engine import Simulation, TooSlowError
from gpusim.results import Result
from gpusim.results.causes import Cause, Kind
from gpusim.study.knobs import Knobs, Values
from gpusim.support.text.words import listed, setting
from gpusim.trace import Workload, as_workload


@dataclass(frozen=True)
class Trial:
    kind: Kind
    """The cause that it is meant for."""
    way: Literal["parameters", "aligned", "ideal"]
    params: Values = field(default_factory=dict)
    is_final: bool = False
    """Whether it is timed as the advice is. Otherwise it is only screened, in fast mode."""


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    """The trial, whose `params` now have the grid too if that had to change."""
    speedup: float
    basis: str
    fix: str = ""
    sizes: dict[Kind, float] = field(default_factory=dict)
    """What is left of each cause."""
    ctas: int = 1


@dataclass(frozen=True)
class Bench:
    """The kernel as it is, run both ways. Calling it with a trial gives None if that fails."""

    knobs: Knobs
    causes: dict[Kind, Cause]
    final: Simulation
    result: Result
    screened: Result

    def __call__(self, trial: Trial) -> Outcome | None:
        try:
            return self._ideal(trial) if trial.way == "ideal" else self._rebuilt(trial)
        except TooSlowError:
            return None
        except Exception:  # A user's kernel, or its compiler, may refuse a value in any way.
            if trial.way == "ideal":
                raise
            return None

    def _rebuilt(self, trial: Trial) -> Outcome | None:
        if trial.way == "parameters":
            params, work = self.knobs.turned(trial.params)
            trial = replace(trial, params=params)
            changes = [f"set {listed([self._in_words(*change) for change in params.items()])}"]
        elif self.knobs.plan.aligned and (found := self.knobs.plan.aligned()):
            changes, plan = found
            work = Workload(self.result.workload, lambda _: plan)
        else:
            return None
        before = self.result if trial.is_final else self.screened
        how = self.final if trial.is_final else replace(self.final, fast=True)
        after = replace(how, limit_us=before.time_us).run(work)
        made = "compiled" if after.compiled else "built"
        return Outcome(
            trial,
            before.time_us / after.time_us,
            f"{made} and simulated with that change",
            listed(changes),
            {cause.kind: cause.size for cause in after._diagnosis.seen},
            max(after._launches, key=lambda launch: launch.time_ps).trace.ctas,
        )

    def _in_words(self, name: str, value: object) -> str:
        now = self.knobs.grid if name == "grid" else self.knobs.settings.get(name)
        was = "" if now is None else f" (now {setting(now)})"
        return f"{name}={setting(value)}{was}"

    def _ideal(self, trial: Trial) -> Outcome | None:
        cause = self.causes[trial.kind]
        arch = self.final.arch
        if (ideal := ideal_of(cause, arch)) is None:
            return None
        launches = self.result._launches
        at_fault = [launch.trace is cause.launch.trace for launch in launches]
        traces = [ideal.trace if x.trace is cause.launch.trace else x.trace for x in launches]
        after = replace(self.final, arch=ideal.arch).run(as_workload(traces))
        saved_ps = sum(
            old.busy_ps(arch) - new.busy_ps(arch) * ideal.scale
            for old, new, is_at_fault in zip(launches, after._launches, at_fault, strict=True)
            if is_at_fault
        )
        speedup = self.result.time_us / (self.result.time_us - saved_ps / 1e6)
        return Outcome(trial, speedup, f"simulated with {ideal.basis}")
