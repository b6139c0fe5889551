"""Chooses the programs and the schedules to run on numbers, and says what that covers."""

import itertools
import math
from collections.abc import Iterator

from gpusim.checker.effort import Effort
from gpusim.checker.findings import Findings
from gpusim.checker.grid.hangs import endless_wait
from gpusim.checker.grid.judging import BRIEF, THOROUGH, Judge
from gpusim.checker.grid.schedules import SEEDS, Schedule
from gpusim.checker.grid.suspects import Suspects
from gpusim.checker.grid.worlds import Worlds
from gpusim.frontends.triton.concrete.arithmetic import can_overflow
from gpusim.support.text.words import counted, listed

_GOLDEN = 0.618


class Sample:
    """The programs of a launch that were run, and what they showed."""

    def __init__(self, worlds: Worlds, suspects: Suspects, effort: Effort) -> None:
        self._worlds = worlds
        self._launch = worlds.launch
        self._suspects = suspects
        self._effort = effort
        self._is_screened = suspects.is_whole and _shows_in_a_trace(worlds)
        """Whether the suspects include each program that may be wrong towards another."""
        self._contested = sorted(suspects.shared | suspects.revisited)
        self._judge = Judge(worlds, effort)
        self._first = self._judge.judge(self._chosen(), None, effort.share(0.6))
        self.ended = set(self._first.ended)
        """The programs that were run to their ends."""
        if worlds.signalled:
            self._try_other_schedules(self._first.started)

    @property
    def lines_out_of_bounds(self) -> set[str]:
        return {line for line, _ in self._judge.addresses.found}

    def findings(self) -> Findings:
        name = self._launch.module.name
        found = [*self._judge.addresses.findings, *self._judge.races()]
        if _never_ends(self._first):
            found.append(endless_wait(self._worlds, self._first))
        gaps = [f"{name}: {gap}" for gap in (*self._gaps(), *self._judge.gaps())]
        programs = counted(self._launch.programs, "program")
        checked = f"{name}: addresses and races in global memory were checked for all {programs}"
        return Findings(found, [checked] if self._is_whole else [], gaps)

    def _chosen(self) -> Iterator[int]:
        """Yield the suspects and the grid's ends, and then others until the time for them is up."""
        total = self._launch.programs
        chosen = dict.fromkeys([*self._suspects.programs, 0, total - 1])
        allowance = BRIEF if self._is_screened and not self._suspects.shared else THOROUGH
        enough = self._effort.left - allowance
        yield from chosen
        if self._is_screened and not self._contested:
            return
        for program in range(total) if self._worlds.signalled else _spread(self._launch.grid):
            if self._effort.left < enough:
                return
            if program not in chosen:
                chosen[program] = None
                yield program

    def _try_other_schedules(self, programs: list[int]) -> None:
        """An order that the signals do not enforce may hold in one schedule by chance."""
        effort = self._effort.share(0.6, 2 * THOROUGH)
        for number, seed in enumerate((None, *SEEDS)):
            if effort.left < BRIEF or self._judge.has_error:
                return
            self._judge.judge(programs if number % 2 else programs[::-1], seed, effort.share(0.5))

    @property
    def _is_whole(self) -> bool:
        if self._is_screened and not self._contested:
            return self.ended.issuperset(self._suspects.programs)
        return len(self.ended) == self._launch.programs

    def _gaps(self) -> Iterator[str]:
        if not self._is_whole:
            programs = f"{len(self.ended):,} of {counted(self._launch.programs, 'program')}"
            if unfinished := len(self._first.started) - len(self.ended):
                programs += f", and in a part of {unfinished:,}"
            yield f"{self._sampled()} were checked in a sample of {programs}"
        if self._worlds.signalled:
            names = listed(sorted(self._worlds.signalled))
            yield f"the signals through {names} were followed in a few schedules, not in all"
        if self._contested and self._launch.module.ctas > 1:
            yield "for global memory, each barrier is taken to join all CTAs of a program"

    def _sampled(self) -> str:
        """Name the faults that the trace could not rule out for the other programs."""
        if not self._is_screened:
            return "races in global memory" if self._suspects.is_whole else "addresses and races"
        if self._suspects.shared:
            return f"races on {listed(self._contested)}"
        if self._contested and self.ended.issuperset(self._suspects.programs):
            return f"races between a program's warps on {listed(self._contested)}"
        return "overflows, views and races between warps"


def _shows_in_a_trace(worlds: Worlds) -> bool:
    """A trace follows one schedule of the signals, and has no scopes and no narrow integers."""
    has_scopes = any(site.scope == "cta" for site in worlds.kernel.sites.values())
    wrapping = filter(can_overflow, worlds.code("addresses").kept)
    return not (worlds.signalled or has_scopes or any(op.result.type.bits < 32 for op in wrapping))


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
