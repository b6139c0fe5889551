"""Chooses which configurations of a workload to try, and keeps order among those tried."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpusim.study.trials import Outcome

EXHAUSTIVE = 256
EXHAUSTIVE_IF_COSTLY = 32
"""A space with at most this many points is searched whole."""
SEEDED_KEYS = 3
"""A larger search starts from every combination of the first few parameters."""
MOST_SEEDS = 128
BEAM = 3
BEAM_IF_COSTLY = 2
MOST_ROUNDS = 8

Values = dict[str, Any]
Choices = Mapping[str, Sequence[Any]]


class Attempt(NamedTuple):
    """A configuration that was simulated, and what came of it."""

    values: Values
    outcome: Outcome

    @property
    def time_us(self) -> float:
        return float(self.outcome.figures["time_us"])

    def completed(self, choices: Choices) -> Values:
        """Return the value of each searched parameter, including those left to a default."""
        every = self.values | self.outcome.settings
        return {key: every[key] for key in choices if every.get(key) is not None}


def search(
    run: Callable[[list[Values]], list[Attempt]],
    choices: Choices,
    defaults: list[Values],
    is_costly: bool = False,
) -> list[Attempt]:
    """Try a small space whole, and a large one by beam search. Return all that was tried.

    The beam search starts from many seeds. Each round then changes one parameter at a time in
    the fastest few. `defaults` holds the workload's own configuration, if it has one. If each
    point `is_costly`, as when it is compiled, the search starts from those alone.
    """
    if math.prod(map(len, choices.values())) <= (EXHAUSTIVE_IF_COSTLY if is_costly else EXHAUSTIVE):
        return run(_combinations(choices))
    seeds = [] if is_costly and defaults else _seeds(choices, bool(defaults))
    tried = run(_untried([*defaults, *seeds], []))
    beam = BEAM_IF_COSTLY if is_costly else BEAM
    for _ in range(MOST_ROUNDS):
        moves = [move for best in ranked(tried)[:beam] for move in _neighbours(best, choices)]
        batch = _untried(moves, tried)
        if not batch:
            break
        tried += run(batch)
    return tried


def distinct(tried: list[Attempt], choices: Choices) -> list[Attempt]:
    """Fill in each attempt's defaults, and keep one of those that are then the same."""
    completed = [Attempt(attempt.completed(choices), attempt.outcome) for attempt in tried]
    return list({repr(attempt.values): attempt for attempt in completed}.values())


def ranked(tried: list[Attempt]) -> list[Attempt]:
    """Return the legal attempts, fastest first. Of those with equal figures, the first stays."""
    legal = [attempt for attempt in reversed(tried) if not attempt.outcome.error]
    by_figures = {repr(attempt.outcome.figures): attempt for attempt in legal}
    return sorted(by_figures.values(), key=lambda attempt: attempt.time_us)


def _combinations(choices: Choices) -> list[Values]:
    return [dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values())]


def _seeds(choices: Choices, has_defaults: bool) -> list[Values]:
    if has_defaults:  # they fill in the parameters that a seed leaves out
        return _combinations(dict(itertools.islice(choices.items(), SEEDED_KEYS)))
    pick = random.Random(0).choice
    return [{key: pick(values) for key, values in choices.items()} for _ in range(MOST_SEEDS)]


def _neighbours(attempt: Attempt, choices: Choices) -> list[Values]:
    """Return the configurations that differ from this one in a single parameter."""
    return [
        attempt.values | {key: value}
        for key, current in attempt.completed(choices).items()
        for value in choices[key]
        if value != current
    ]


def _untried(candidates: Iterable[Values], tried: list[Attempt]) -> list[Values]:
    fresh = {repr(sorted(values.items())): values for values in candidates}
    seen = {repr(sorted(attempt.values.items())) for attempt in tried}
    return [values for key, values in fresh.items() if key not in seen]
