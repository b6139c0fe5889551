"""Runs one schedule at a time, and decides which of its conflicts are races."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpusim.checker.effort import SECOND, Effort
from gpusim.checker.grid.addresses import Addresses
from gpusim.checker.grid.conflicts import Conflict, Conflicts
from gpusim.checker.grid.ordering import History
from gpusim.checker.grid.races import race
from gpusim.checker.grid.schedules import ABREAST, Schedule
from gpusim.checker.grid.worlds import Worlds
from gpusim.frontends.triton.concrete.code import Question
from gpusim.frontends.triton.concrete.memory import ELSEWHERE
from gpusim.support.diagnostics import Finding, errors
from gpusim.support.text.words import listed

BRIEF = 0.4 * SECOND
THOROUGH = 2 * SECOND
"""The work after which a run starts no more programs: if each keeps to itself, and otherwise."""


class _Key(NamedTuple):
    """What conflicts have in common if one finding stands for them."""

    storage: str
    lines: frozenset[str]
    is_within_program: bool


class Judge:
    """Collects the wrong addresses and the races of all the schedules that it is given."""

    def __init__(self, worlds: Worlds, effort: Effort) -> None:
        self.addresses = Addresses(worlds.kernel)
        self._worlds = worlds
        self._effort = effort
        self._races: dict[_Key, Finding] = {}
        self._unjudged = set[str]()
        self._has_all_values = True

    @property
    def has_error(self) -> bool:
        return bool(errors(self._races.values()))

    def races(self) -> Iterable[Finding]:
        """Return one race for each fix of a storage, and no warning beside an error."""
        wrong = {key.storage for key, x in self._races.items() if x.severity == "error"}
        distinct: dict[tuple[str, str], Finding] = {}
        for key, finding in self._races.items():
            if finding.severity == "error" or key.storage not in wrong:
                distinct.setdefault((key.storage, finding.fix), finding)
        return distinct.values()

    def gaps(self) -> Iterator[str]:
        if not self._has_all_values:
            yield "the values of unordered accesses were compared in only a sample of the programs"
        if self._unjudged:
            yield (
                "the order of a program's asynchronous copies and warp partitions on "
                f"{listed(sorted(self._unjudged))} was not checked"
            )
        if self.addresses.has_unbounded:
            yield "the sizes of the tensors behind its table of addresses are not known"

    def judge(self, programs: Iterable[int], seed: int | None, effort: Effort) -> Schedule:
        """Run one schedule. If it has conflicts, run their programs again to compare values."""
        schedule, history, found = self._run("addresses", programs, seed, effort)
        kinds = [x for conflicts in found for x in conflicts.kinds(with_values=False)]
        kinds = [x for x in kinds if _key(x) not in self._races]
        if not kinds:
            return schedule
        involved = schedule.started
        if not self._worlds.signalled:
            examples = (event.program for x in kinds for event in (x.first, x.second))
            others = (conflicts.programs() for conflicts in found)
            involved = list(dict.fromkeys(itertools.chain(examples, *others)))
        judged, ran = self._compare(involved, seed)
        if not (self._worlds.signalled or self.has_error):
            self._compare(ran[::-1], seed)  # a read may only have come late enough
        self._has_all_values &= len(ran) == len(involved) or self.has_error
        for conflict in kinds:
            if _key(conflict) not in judged and len(ran) < len(involved):
                self._keep(conflict, history, "their values were not compared, and may be equal")
        return schedule

    def _compare(self, programs: list[int], seed: int | None) -> tuple[set[_Key], list[int]]:
        """Judge the conflicts of some programs. Return their kinds, and the programs that ended."""
        worlds = self._worlds
        enough = self._effort.left - (THOROUGH if worlds.signalled else BRIEF)
        some = (x for at, x in enumerate(programs) if at < ABREAST or self._effort.left > enough)
        schedule, history, found = self._run("values", some, seed, self._effort.share(0.5))
        kinds = [x for conflicts in found for x in conflicts.kinds(with_values=True)]
        for conflict in kinds:
            doubt = worlds.assembly and f"{worlds.assembly} may order them"
            if worlds.has_doubtful_signals and not _key(conflict).is_within_program:
                doubt = "signals that depend on unknown data may order them"
            self._keep(conflict, history, doubt)
        return set(map(_key, kinds)), schedule.ended

    def _run(
        self, question: Question, programs: Iterable[int], seed: int | None, effort: Effort
    ) -> tuple[Schedule, History, list[Conflicts]]:
        worlds = self._worlds
        module = worlds.launch.module
        watched = worlds.kernel.written | {ELSEWHERE}
        history = History(module.warps * module.ctas, watched, worlds.signalled, effort)
        schedule = Schedule(worlds.fresh(question), programs, seed)
        schedule.run(effort, history, self.addresses)
        found = {name: Conflicts(history, name, effort) for name in history.events}
        self._unjudged.update(name for name, x in found.items() if x.has_unjudged)
        return schedule, history, list(found.values())

    def _keep(self, conflict: Conflict, history: History, doubt: str) -> None:
        """Keep the gravest finding for each two lines."""
        known = self._races.get(_key(conflict))
        if known and known.severity == "error":
            return
        finding = race(conflict, history, self._worlds.launch, doubt)
        if finding and (not known or finding.severity == "error" or known.rule != "race.global"):
            self._races[_key(conflict)] = finding


def _key(conflict: Conflict) -> _Key:
    first, second = conflict.first, conflict.second
    lines = frozenset(event.touch.site.op.source for event in (first, second))
    return _Key(first.touch.storage.name, lines, first.program == second.program)
