"""Finds the best remedy for each cause: a change of parameters, or else the cause's absence."""

from collections.abc import Sequence
from dataclasses import replace

from gpusim.advice.items import WORTHWHILE
from gpusim.advice.proposals import Proposer
from gpusim.advice.trials import Bench, Outcome, Trial
from gpusim.results.causes import RULES, Cause, Kind
from gpusim.support.progress import Advance
from gpusim.support.workers import Workers

MOST_ROUNDS = 3
_STEP = 1.05
"""A further round must gain so much on the one before."""
_EASED = 0.8
_REMOVED = 0.5
"""A change counts for a cause if it leaves no more than the first share of it. If it leaves no more
than the second share of a cause nearer the root, it counts for that one instead."""
_GROWING: tuple[Kind, ...] = ("small elements", "hot atomics", "read again from L2")


class Search:
    def __init__(
        self, bench: Bench, pool: Workers[Trial, Outcome | None], advance: Advance
    ) -> None:
        self._bench = bench
        self._pool = pool
        self._advance = advance
        self._before = {cause.kind: cause.size for cause in bench.screened._diagnosis.seen}
        self._tried: set[str] = set()
        self._done = 0

    def remedies(self, causes: Sequence[Cause]) -> dict[Kind, Outcome]:
        """Return what the best remedy for each cause gains, however little that is."""
        winners = self._screen(causes)
        ideals = {x.kind: Trial(x.kind, "ideal") for x in causes if x.is_clear}
        finals = [replace(x.trial, kind=kind, is_final=True) for kind, x in winners.items()]
        finals += [trial for kind, trial in ideals.items() if kind not in winners]
        found = {outcome.trial.kind: outcome for outcome in self._run(finals)}
        failed = [x for x in winners if x not in found or found[x].speedup < WORTHWHILE]
        return found | {
            x.trial.kind: x for x in self._run([ideals[k] for k in failed if k in ideals])
        }

    def _screen(self, causes: Sequence[Cause]) -> dict[Kind, Outcome]:
        """Change the parameters step by step, for as long as a cause remains and a step gains."""
        best: dict[Kind, Outcome] = {}
        trials = [Trial(x.kind, "aligned") for x in causes if x.kind == "unaligned"]
        for cause in causes:
            trials += self._proposed(cause.kind, cause.size, {}, cause.launch.trace.ctas)
        for _ in range(MOST_ROUNDS):
            moved = {}
            for outcome in sorted(self._run(trials), key=lambda outcome: outcome.speedup):
                kind = self._credited(outcome, causes)
                if kind and outcome.speedup >= _STEP * (best[kind].speedup if kind in best else 1):
                    moved[kind] = outcome
            best |= moved
            trials = [
                trial
                for kind, x in moved.items()
                if _may_go_on(kind, x)
                for trial in self._proposed(kind, x.sizes[kind], x.trial.params, x.ctas)
            ]
        return best

    def _proposed(
        self, kind: Kind, size: float, so_far: dict[str, object], ctas: int
    ) -> list[Trial]:
        changes = Proposer(self._bench.knobs, so_far, ctas).changes(kind, size)
        fresh = {repr(sorted(x.items())): x for x in changes}
        trials = [
            Trial(kind, "parameters", x) for key, x in fresh.items() if key not in self._tried
        ]
        self._tried |= fresh.keys()
        return trials

    def _credited(self, outcome: Outcome, causes: Sequence[Cause]) -> Kind | None:
        """Return the cause whose easing is taken to have brought an outcome's gain."""
        for cause in causes:
            left = outcome.sizes.get(cause.kind, 0) / self._before.get(cause.kind, cause.size)
            if cause.kind == outcome.trial.kind:
                return cause.kind if left <= _EASED else None
            is_other_rule = RULES[outcome.trial.kind] != cause.rule
            if cause.is_clear and is_other_rule and cause.kind in self._before and left <= _REMOVED:
                return cause.kind
        return None

    def _run(self, trials: list[Trial]) -> list[Outcome]:
        """Return the outcomes in the order of their trials, without those that failed."""
        total = self._done + len(trials)
        self._advance(self._done, total)
        found = {}
        for at, outcome in self._pool.run(trials):
            self._done += 1
            self._advance(self._done, total)
            if isinstance(outcome, Outcome):
                found[at] = outcome
        return [found[at] for at in sorted(found)]


def _may_go_on(kind: Kind, outcome: Outcome) -> bool:
    """Say whether a cause remains. Once tiles have grown until they spill, more is of no use."""
    has_outgrown = kind in _GROWING and "spill" in outcome.sizes
    return kind in outcome.sizes and outcome.trial.way == "parameters" and not has_outgrown
