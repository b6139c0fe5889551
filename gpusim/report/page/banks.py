"""Bank maps: the words that one phase of an access wants, stacked on their banks."""

from gpusim.results.shared import SharedUse
from gpusim.rules.banks import BankCost
from gpusim.support.text.tables import Table

MOST_MAPS = 4
TALLEST = 8
_TITLE = "Shared-memory banks (estimated)"
"""The rule is exact, but a trace may guess the instructions, and the card replays some."""


def stacks(cost: BankCost) -> list[list[list[int]]]:
    """Return, for each bank and each of its words in the worst phase, the lanes that want it."""
    banks: list[dict[int, list[int]]] = [{} for _ in range(cost.banks)]
    for lane, offset in cost.worst_phase.items():
        for word in cost.words(offset):
            banks[word % cost.banks].setdefault(word, []).append(lane)
    return [list(words.values()) for words in banks]


def table(uses: list[SharedUse]) -> Table:
    if not all(x.worst for x in uses):
        return _without_addresses(uses)
    return Table(
        _TITLE,
        ("line", "instruction", "buffer", "wavefronts", "conflicts", "worst phase"),
        [
            (
                x.source,
                x.instruction,
                x.buffer,
                f"{x.wavefronts:,}",
                f"{x.conflicts:,}",
                f"{max(map(len, stacks(x.worst)))}-way",
            )
            for x in uses
            if x.worst
        ],
    )


def _without_addresses(uses: list[SharedUse]) -> Table:
    return Table(
        _TITLE,
        ("line", "instruction", "wavefronts", "conflicts", "mean phase"),
        [
            (
                x.source,
                x.instruction,
                f"{x.wavefronts:,}",
                f"{x.conflicts:,}",
                f"{x.mean_ways:.3g}-way",
            )
            for x in uses
        ],
    )
