"""The listing of machine code, cut into stretches that fold, so that a long one stays readable."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpusim.results import Result
from gpusim.results.listing import ListedInstruction, Stall, stalls

HOTTEST = 10
SHORTEST_STRETCH = 24
LONGEST_STRETCH = 128
OPEN_ROWS = 300
"""The costliest stretches start open, up to this many rows in all."""
COLOURS = {
    "selected": "tensor",
    "wait": "control",
    "not selected": "wait-1",
    "math pipe throttle": "arithmetic",
    "no instruction": "wait-5",
    "long scoreboard": "starved",
    "short scoreboard": "wait-2",
    "lg throttle": "loads",
    "mio throttle": "shared",
    "barrier": "barriers",
    "branch resolving": "wait-3",
    "gmma": "tmem",
    "membar": "stores",
    "drain": "wait-4",
    "misc": "wait-6",
}
"""The style sheet's class for each stall reason."""

Numbered = tuple[int, ListedInstruction]
"""An instruction with its place in `Result.listing`, which is its anchor on the page."""


@dataclass
class Stretch:
    """Instructions of one kernel in a row."""

    rows: list[Numbered]
    stalls: list[Stall]
    is_open: bool = False

    @property
    def share(self) -> float:
        return sum(stall.share for stall in self.stalls)

    @property
    def kernel(self) -> str:
        return self.rows[0][1].kernel

    @property
    def ran(self) -> bool:
        return self.rows[0][1].executions > 0


def hottest(result: Result) -> list[Numbered]:
    """Return the instructions that take the most time."""
    ran = (row for row in enumerate(result.listing) if row[1].share)
    return sorted(ran, key=lambda row: -row[1].share)[:HOTTEST]


def stretches(result: Result) -> list[Stretch]:
    """Return the whole listing in order. A stretch has either run throughout, or not at all."""
    found = []
    alike = itertools.groupby(
        enumerate(result.listing), key=lambda row: (row[1].kernel, row[1].executions > 0)
    )
    for (_, ran), group in alike:
        for rows in _cut(list(group)) if ran else [list(group)]:
            found.append(Stretch(rows, stalls([instruction for _, instruction in rows])))
    room = OPEN_ROWS
    for stretch in sorted(found, key=lambda x: -x.share):
        room -= len(stretch.rows)
        stretch.is_open = stretch.ran and room >= 0
    return found


def _cut(rows: Sequence[Numbered]) -> Iterator[list[Numbered]]:
    """Cut where the number of executions changes, as it does at the ends of a loop."""
    piece: list[Numbered] = []
    for row in rows:
        may_end = len(piece) >= SHORTEST_STRETCH and piece[-1][1].executions != row[1].executions
        if may_end or len(piece) == LONGEST_STRETCH:
            yield piece
            piece = []
        piece.append(row)
    yield piece
