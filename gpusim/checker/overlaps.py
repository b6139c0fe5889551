"""Finds the places where the runs that a launch's ops touch in one tensor overlap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpusim.trace.lockstep import Values


class Runs(NamedTuple):
    """Runs of elements, each with the CTA that touches it and the number of the op."""

    starts: Values
    ends: Values
    ctas: Values
    ops: Values

    @classmethod
    def sorted(cls, parts: list["Runs"]) -> "Runs":
        nothing = cls(*np.zeros((4, 0), np.int64))
        starts, *others = map(np.concatenate, zip(nothing, *parts, strict=True))
        order = np.argsort(starts, kind="stable")
        return cls(starts[order], *(column[order] for column in others))

    def ctas_at(self, element: int) -> list[int]:
        return list(np.unique(self.ctas[(self.starts <= element) & (element < self.ends)]).tolist())


class Overlap(NamedTuple):
    """Two runs that share the elements from `start` to `end`, and how many pairs are `alike`."""

    ctas: tuple[int, int]
    ops: tuple[int, int]
    start: int
    end: int
    alike: int


def overlaps(writes: Runs, others: Runs, cluster: int) -> Iterator[Overlap]:
    """Yield the first and the last overlap of each two ops, within clusters and across them.

    Both must be sorted, and may be the same. Where the `writes` of different clusters overlap one
    another, some of their overlaps with `others` can be passed over.
    """
    if not len(writes.starts) or not len(others.starts):
        return
    furthest = np.maximum.accumulate(writes.ends)
    if writes is others:
        own = np.flatnonzero(writes.starts[1:] < furthest[:-1]) + 1
        last = own - 1
    else:
        last = np.searchsorted(writes.starts, others.ends) - 1
        own = np.flatnonzero((last >= 0) & (furthest[last] > others.starts))
        last = last[own]
    first = np.searchsorted(furthest, others.starts[own], "right")
    owners = writes.ctas // cluster
    changes = np.append(np.flatnonzero(np.diff(owners)) + 1, len(owners))
    following = np.minimum(changes[np.searchsorted(changes, first, "right")], last)
    is_own = owners[first] == others.ctas[own] // cluster
    partner = np.where(is_own & (writes.ends[following] > others.starts[own]), following, first)
    across = owners[partner] != others.ctas[own] // cluster
    kinds = (writes.ops[partner] * (others.ops.max() + 1) + others.ops[own]) * 2 + across
    for kind in np.flatnonzero(np.bincount(kinds)):
        alike = np.flatnonzero(kinds == kind)
        for a, b in dict.fromkeys((partner[at], own[at]) for at in alike[[0, -1]]):
            yield Overlap(
                (int(writes.ctas[a]), int(others.ctas[b])),
                (int(writes.ops[a]), int(others.ops[b])),
                int(max(writes.starts[a], others.starts[b])),
                int(min(writes.ends[a], others.ends[b])),
                len(alike),
            )
