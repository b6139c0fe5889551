"""Runs the suspects and then other programs, for their addresses and their races."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpusim.checker.effort import SECOND, Effort
from gpusim.checker.findings import Findings
from gpusim.checker.grid.addresses import Addresses
from gpusim.checker.grid.conflicts import Conflict, Conflicts
from gpusim.checker.grid.hangs import endless_wait
from gpusim.checker.grid.ordering import History
from gpusim.checker.grid.races import race
from gpusim.checker.grid.schedules import ABREAST, SEEDS, Schedule
from gpusim.checker.grid.suspects import Suspects
from gpusim.checker.grid.worlds import Worlds
from gpusim.frontends.triton.backend.instructions import REACHES_MEMORY, mnemonics
from gpusim.frontends.triton.concrete.arithmetic import can_overflow
from gpusim.frontends.triton.concrete.code import Question
from gpusim.frontends.triton.concrete.memory import ELSEWHERE
from gpusim.support.diagnostics import Finding, errors
from gpusim.support.text.words import counted, listed

_BRIEF = 0.4 * SECOND
_THOROUGH = 2 * SECOND
"""The work after which no more programs are started: if each keeps to itself, and otherwise."""
_GOLDEN = 0.618


class _Key(NamedTuple):
    """What conflicts have in common if one finding stands for them."""

    storage: str
    lines: frozenset[str]
    is_within_program: bool


class Sample:
    """The programs of a launch that were run on numbers, and what they showed."""

    def __init__(self, worlds: Worlds, suspects: Suspects, effort: Effort) -> None:
        self._worlds = worlds
        self._launch = worlds.launch
        self._suspects = suspects
        self._effort = effort
        kernel = worlds.kernel
        is_subtle = any(site.scope == "cta" for site in kernel.sites.values()) or any(
            can_overflow(op) and op.result.type.bits < 32 for op in worlds.code("addresses").kept
        )
        self._is_screened = suspects.is_whole and not (worlds.signalled or is_subtle)
        """Whether the trace, which has no scopes or types, shows each program that may be wrong."""
        self._contested = sorted(suspects.shared | suspects.revisited)
        self._doubt = self._assembly()
        self._races: dict[_Key, Finding] = {}
        self._unjudged = set[str]()
        self._has_all_values = True
        self._addresses = Addresses(kernel)
        first = self._try(self._chosen(), None, effort.share(0.6))
        self.ended = set(first.ended)
        """The programs that were run to their ends."""
        self._endless = [endless_wait(worlds, first)] if _never_ends(first) else []
        self._has_started = len(first.started)
        if worlds.signalled:
            self._try_other_schedules(first.started)

    def _try_other_schedules(self, programs: list[int]) -> None:
        """An order that the signals do not enforce may hold in one schedule by chance."""
        effort = self._effort.share(0.6, 2 * _THOROUGH)
        for number, seed in enumerate((None, *SEEDS)):
            if effort.left < _BRIEF or errors(self._races.values()):
                return
            self._try(programs if number % 2 else reversed(programs), seed, effort.share(0.5))

    @property
    def lines_out_of_bounds(self) -> set[str]:
        return {line for line, _ in self._addresses.found}

    def findings(self) -> Findings:
        found = [*self._addresses.findings, *self._endless, *self._distinct_races()]
        gaps = [f"{self._launch.module.name}: {gap}" for gap in self._gaps()]
        checked = (
            f"{self._launch.module.name}: addresses and races in global memory were checked for "
            f"all {counted(self._launch.programs, 'program')}"
        )
        return Findings(found, [checked] if self._is_whole else [], gaps)

    def _distinct_races(self) -> Iterable[Finding]:
        """Return one race for each fix of a storage, and no warning beside an error."""
        wrong = {key.storage for key, x in self._races.items() if x.severity == "error"}
        distinct: dict[tuple[str, str], Finding] = {}
        for key, finding in self._races.items():
            if finding.severity == "error" or key.storage not in wrong:
                distinct.setdefault((key.storage, finding.fix), finding)
        return distinct.values()

    @property
    def _is_whole(self) -> bool:
        if self._is_screened and not self._contested:
            return self.ended.issuperset(self._suspects.programs)
        return len(self.ended) == self._launch.programs

    def _gaps(self) -> Iterator[str]:
        if not self._is_whole:
            if not self._is_screened:
                what = (
                    "races in global memory" if self._suspects.is_whole else "addresses and races"
                )
            elif self._suspects.shared:
                what = f"races on {listed(self._contested)}"
            elif self._contested and self.ended.issuperset(self._suspects.programs):
                what = f"races between a program's warps on {listed(self._contested)}"
            else:
                what = "overflows, views and races between warps"
            programs = f"{len(self.ended):,} of {counted(self._launch.programs, 'program')}"
            if unfinished := self._has_started - len(self.ended):
                programs += f", and in a part of {unfinished:,}"
            yield f"{what} were checked in a sample of {programs}"
        if self._worlds.signalled:
            names = listed(sorted(self._worlds.signalled))
            yield f"the signals through {names} were followed in a few schedules, not in all"
        if not self._has_all_values:
            yield "the values of unordered accesses were compared in only a sample of the programs"
        if self._unjudged:
            yield (
                "the order of a program's asynchronous copies and warp partitions on "
                f"{listed(sorted(self._unjudged))} was not checked"
            )
        if self._contested and self._launch.module.ctas > 1:
            yield "for global memory, each barrier is taken to join all CTAs of a program"
        if self._addresses.has_unbounded:
            yield "the sizes of the tensors behind its table of addresses are not known"
        if self._doubt:
            yield f"what {self._doubt} does to memory is left out"

    def _assembly(self) -> str:
        """Name the inline assembly that may order or touch memory, if there is any."""
        for op in self._worlds.kernel.ops:
            names = mnemonics(op) if op.name.endswith("inline_asm") else []
            if any(REACHES_MEMORY.match(x) or x.startswith(("fence", "membar")) for x in names):
                return f"the inline assembly at {op.source}"
        return ""

    def _chosen(self) -> Iterator[int]:
        """Yield the suspects and the grid's ends, and then others until the time for them is up."""
        total = self._launch.programs
        first = dict.fromkeys([*self._suspects.programs, 0, total - 1])
        allowance = _BRIEF if self._is_screened and not self._suspects.shared else _THOROUGH
        enough = self._effort.left - allowance
        yield from first
        if self._is_screened and not self._contested:
            return
        others = range(total) if self._worlds.signalled else _spread(self._launch.grid)
        for program in others:
            if self._effort.left < enough:
                return
            if program not in first:
                first[program] = None
                yield program

    def _try(self, programs: Iterable[int], seed: int | None, effort: Effort) -> Schedule:
        """Run one schedule. If it has conflicts, run their programs again to compare values."""
        schedule, history, found = self._run("addresses", programs, seed, effort)
        kinds = [x for conflicts in found for x in conflicts.kinds(with_values=False)]
        kinds = [x for x in kinds if _key(x) not in self._races]
        if not kinds:
            return schedule
        involved = schedule.started
        if not self._worlds.signalled:
            examples = (event.program for x in kinds for event in (x.first, x.second))
            involved = list(
                dict.fromkeys(itertools.chain(examples, *(x.programs() for x in found)))
            )
        judged, ran = self._compare(involved, seed)
        if not (self._worlds.signalled or errors(self._races.values())):
            self._compare(ran[::-1], seed)  # a read may only have come late enough
        self._has_all_values &= len(ran) == len(involved) or bool(errors(self._races.values()))
        for conflict in kinds:
            if _key(conflict) not in judged and len(ran) < len(involved):
                self._keep(conflict, history, "their values were not compared, and may be equal")
        return schedule

    def _compare(self, programs: list[int], seed: int | None) -> tuple[set[_Key], list[int]]:
        """Judge the conflicts of some programs. Return their kinds, and the programs that ended."""
        allowance = _THOROUGH if self._worlds.signalled else _BRIEF
        enough = self._effort.left - allowance
        some = (x for at, x in enumerate(programs) if at < ABREAST or self._effort.left > enough)
        schedule, history, found = self._run("values", some, seed, self._effort.share(0.5))
        doubt = self._doubt and f"{self._doubt} may order them"
        if self._worlds.signalled and self._worlds.doubts:
            doubt = "signals that depend on unknown data may order them"
        kinds = [x for conflicts in found for x in conflicts.kinds(with_values=True)]
        for conflict in kinds:
            self._keep(conflict, history, doubt)
        return set(map(_key, kinds)), schedule.ended

    def _run(
        self, question: Question, programs: Iterable[int], seed: int | None, effort: Effort
    ) -> tuple[Schedule, History, list[Conflicts]]:
        module = self._launch.module
        watched = self._worlds.kernel.written | {ELSEWHERE}
        history = History(module.warps * module.ctas, watched, self._worlds.signalled, effort)
        schedule = Schedule(self._worlds.fresh(question), programs, seed)
        schedule.run(effort, history, self._addresses)
        found = {name: Conflicts(history, name, effort) for name in history.events}
        self._unjudged.update(name for name, x in found.items() if x.has_unjudged)
        return schedule, history, list(found.values())

    def _keep(self, conflict: Conflict, history: History, doubt: str) -> None:
        """Keep the gravest finding for each two lines."""
        known = self._races.get(_key(conflict))
        if known and known.severity == "error":
            return
        finding = race(conflict, history, self._launch, doubt)
        if finding and (not known or finding.severity == "error" or known.rule != "race.global"):
            self._races[_key(conflict)] = finding


def _key(conflict: Conflict) -> _Key:
    first, second = conflict.first, conflict.second
    lines = frozenset(event.touch.site.op.source for event in (first, second))
    return _Key(first.touch.storage.name, lines, first.program == second.program)


def _never_ends(schedule: Schedule) -> bool:
    """Tell whether programs go round a loop that nothing outside them can end."""
    return bool(schedule.waiting) and not any(wait.reads for wait in schedule.waiting.values())


def _spread(grid: tuple[int, int, int]) -> Iterator[int]:
    """Yield every program: the first one's neighbours, and then evenly spread pairs."""
    total = math.prod(grid)
    yield from (x for x in (1, grid[0], grid[0] * grid[1]) if x < total)
    stride = next(x for x in itertools.count(int(total * _GOLDEN)) if math.gcd(x, total) == 1)
    for step in range(total):
        yield step * stride % total
        yield (step * stride + 1) % total
