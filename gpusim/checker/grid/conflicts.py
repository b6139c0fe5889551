"""Finds the pairs of accesses to one element that a run leaves unordered.

Each access is compared with the plain store before it and the one after it. If all those pairs are
ordered, then so are all others with a plain store. Plain loads are also compared with every atomic.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpusim.checker.effort import Effort
from gpusim.checker.grid.ordering import Event, History
from gpusim.frontends.triton.concrete.events import BY_TMA
from gpusim.frontends.triton.concrete.warps import SEVERAL

_MOST_PAIRS = 1 << 21
"""Beyond so many pairs, a load is compared only with the atomics that are nearest in time."""
_WARP_CODES = 1 << 10
_PAIR_COST = 0.2
_QUERY_COST = 3.0
"""The work of comparing two entries, and of asking whether signals order them."""


class Conflict(NamedTuple):
    """Two unordered accesses to the element at `offset`. The run made `first` first."""

    first: Event
    second: Event
    warps: tuple[int, int]
    offset: int
    is_harmless: bool
    """Whether their order makes no difference. That is known only if values were computed."""


class Conflicts:
    """The conflicts in one storage. Its arrays have an entry for each word of each access."""

    def __init__(self, history: History, name: str, effort: Effort) -> None:
        self._effort = effort
        self._history = history
        self._events = events = history.events[name]
        unit = min(event.touch.site.size for event in events)
        self._words = [event.touch.site.size // unit for event in events]
        offsets = np.concatenate(
            [
                (event.touch.offsets[:, None] + np.arange(words) * unit).ravel()
                for event, words in zip(events, self._words, strict=True)
            ]
        )
        self._order = np.argsort(offsets, kind="stable")
        self._offsets = offsets[self._order]
        sizes = [len(x.touch.offsets) * n for x, n in zip(events, self._words, strict=True)]
        self._event = np.repeat(np.arange(len(events)), sizes)[self._order]
        self._warp = self._by_element(lambda x: x.touch.warps)
        self._writes = self._by_element(lambda x: x.touch.writes)
        self._program = self._by_event(lambda x: x.program)
        self.has_unjudged = False
        """Whether a program's asynchronous copies or warp partitions meet at an element."""
        self._a, self._b = self._unordered(*self._candidates())

    def kinds(self, with_values: bool) -> Iterator[Conflict]:
        """Yield a conflict for each two sites: in a program and across, harmless and not."""
        a, b = self._a, self._b
        if not len(a):
            return
        harmless = self._harmless(a, b) if with_values else np.zeros(len(a), bool)
        numbers: dict[object, int] = {}
        site = self._by_event(
            lambda x: numbers.setdefault((x.touch.site, x.touch.guess), len(numbers))
        )
        first, second = self._event[a], self._event[b]
        across = self._program[first] != self._program[second]
        kinds = ((site[first] * len(numbers) + site[second]) * 2 + across) * 2 + harmless
        for at in np.unique(kinds, return_index=True)[1]:
            events = self._events[first[at]], self._events[second[at]]
            warps = int(self._warp[a[at]]), int(self._warp[b[at]])
            yield Conflict(*events, warps, int(self._offsets[a[at]]), bool(harmless[at]))

    def programs(self) -> list[int]:
        """Return the programs that have a conflict, each near its partner."""
        pairs = self._program[self._event[np.column_stack([self._a, self._b]).ravel()]]
        return list(pairs[np.sort(np.unique(pairs, return_index=True)[1])].tolist())

    def _by_event(self, fact: Callable[[Event], Any]) -> Any:
        return np.array([fact(event) for event in self._events])

    def _by_element(self, fact: Callable[[Event], Any]) -> Any:
        parts = [
            np.broadcast_to(fact(event), event.touch.offsets.shape).repeat(words)
            for event, words in zip(self._events, self._words, strict=True)
        ]
        return np.concatenate(parts)[self._order]

    def _candidates(self) -> tuple[Any, Any]:
        """Return the pairs of entries to compare, the earlier one first."""
        offsets = self._offsets
        is_wide = self._by_event(lambda x: x.touch.site.scope in ("gpu", "sys"))[self._event]
        is_plain_store = self._writes & ~is_wide
        stores = np.flatnonzero(is_plain_store)
        before = np.cumsum(is_plain_store) - is_plain_store
        followers = np.flatnonzero(before > 0)
        leaders = np.flatnonzero(~is_plain_store & (before < len(stores)))
        loads, atomics = self._loads_and_atomics(~self._writes & ~is_wide, self._writes & is_wide)
        a = np.concatenate([stores[before[followers] - 1], leaders, np.minimum(loads, atomics)])
        b = np.concatenate([followers, stores[before[leaders]], np.maximum(loads, atomics)])
        meet = offsets[a] == offsets[b]
        return a[meet], b[meet]

    def _loads_and_atomics(self, is_load: Any, is_atomic: Any) -> tuple[Any, Any]:
        atomics = np.flatnonzero(is_atomic)
        loads = np.flatnonzero(is_load) if len(atomics) else atomics
        reach = max(_MOST_PAIRS // max(2 * len(loads), 1), 1)
        nearest = np.searchsorted(atomics, loads)
        places = self._offsets[atomics], self._offsets[loads]
        first = np.maximum(np.searchsorted(*places), nearest - reach)
        counts = np.minimum(np.searchsorted(*places, "right"), nearest + reach) - first
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.repeat(loads, counts), atomics[np.repeat(first, counts) + within]

    def _unordered(self, a: Any, b: Any) -> tuple[Any, Any]:
        self._effort.spend(_PAIR_COST * len(a))
        first, second = self._event[a], self._event[b]

        def alike(fact: Callable[[Event], Any]) -> Any:
            facts = self._by_event(fact)
            return facts[first] == facts[second]

        together = self._program[first] == self._program[second]
        partition = self._by_event(lambda x: x.touch.site.partition)
        apart = (partition[first] != partition[second]) | (partition[first] == BY_TMA)
        is_copy = self._by_event(lambda x: x.touch.site.is_asynchronous)
        # A program stores what it has computed from a copy, so the copy is over by then.
        in_place = is_copy[first] & ~self._writes[a]
        self.has_unjudged = bool(np.any(together & (apart | in_place)))
        is_atomic = self._by_event(lambda x: bool(x.touch.site.scope))
        one_warp = (self._warp[a] == self._warp[b]) & (self._warp[a] != SEVERAL) & (first != second)
        by_barrier = ~alike(lambda x: x.epoch)
        both_atomic = is_atomic[first] & is_atomic[second]
        left = ~(together & (apart | one_warp | by_barrier | both_atomic))
        a, b = a[left], b[left]
        if not self._history.has_releases:
            return a, b
        left = ~self._by_signals(a, b)
        return a[left], b[left]

    def _by_signals(self, a: Any, b: Any) -> Any:
        """Tell which pairs signals order. Those of the same events and warps are judged once."""
        who = self._event * _WARP_CODES + self._warp - SEVERAL
        keys = who[a] * (len(self._events) * _WARP_CODES) + who[b]
        _, picks, which = np.unique(keys, return_index=True, return_inverse=True)
        columns = (x[side[picks]].tolist() for side in (a, b) for x in (self._event, self._warp))
        self._effort.spend(_QUERY_COST * len(picks))
        events = self._events
        ordered = [
            self._history.orders(events[first], first_warp, events[second], second_warp)
            for first, first_warp, second, second_warp in zip(*columns, strict=True)
        ]
        return np.array(ordered, bool)[which]

    def _harmless(self, a: Any, b: Any) -> Any:
        """A read that follows a write always sees its value, so there the write must be idle."""
        values = self._by_element(lambda x: x.touch.values)
        changes = self._by_element(lambda x: x.touch.changes)
        size = self._by_event(lambda x: x.touch.site.size)
        equal = (values[a] == values[b]) & (size[self._event[a]] == size[self._event[b]])
        return np.where(self._writes[b], equal, ~changes[a])
