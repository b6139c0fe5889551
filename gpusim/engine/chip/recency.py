"""Estimates how much of each tensor is still cached, only to tell which launches are repeats."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results import LaunchRecord
from gpusim.support.integers import cdiv
from gpusim.trace.program import Site

_GRANULE_BYTES = 1 << 16
_AGES = (0.25, 0.5, 1.0)
"""A tensor's age is the traffic since it was touched. These shares of the cache class it."""
_STEPS = 4
"""The part of a tensor in each class is rounded to so many steps."""
_NEVER = -(1 << 60)


class Use(NamedTuple):
    """What a launch did with one of the program's tensors."""

    name: str
    start: int
    end: int
    touched_bytes: int
    is_written: bool


def uses_of(site: Site, record: LaunchRecord) -> list[Use]:
    read: Counter[str | None] = Counter()
    written: Counter[str | None] = Counter()
    for op in record.ops:
        if op.tensor:
            (written if op.writes else read)[op.tensor] += round(op.counts["sectors"])
    return [
        Use(name, start, end, min(end - start, sectors * SECTOR_BYTES), bool(written[name]))
        for name, start, end in _extents(site)
        if (sectors := max(read[name], written[name]))
    ]


def _extents(site: Site) -> list[tuple[str, int, int]]:
    tensors = site.code.plan.traces[0].tensors
    return [(x, at, at + tensors[x].bytes) for x, at in site.addresses.items() if x in tensors]


class Recency:
    """Keeps, for each granule of memory, how much traffic had passed when it was last touched."""

    def __init__(self, arch: Arch) -> None:
        self.capacity = arch.l3.size_bytes if arch.l3 else arch.l2.size_bytes
        self._traffic = 0
        self._stamps = np.full(1, _NEVER)

    def signature(self, site: Site) -> Hashable:
        """Return what is equal for launches that find the cache in about the same state."""
        starts = list(site.addresses.values())
        parts = []
        for _, start, end in _extents(site):
            ages = self._traffic - self._granules(start, end)
            shares = (np.mean(ages <= age * self.capacity) for age in _AGES)
            parts.append((starts.index(start), *(round(x * _STEPS) for x in shares)))
        return tuple(parts)

    def touch(self, uses: Sequence[Use]) -> None:
        """Note a launch, which is taken to walk all of its tensors from start to end together."""
        before = self._traffic
        self._traffic += sum({use.start: use.touched_bytes for use in uses}.values())
        for use in uses:
            stamps = self._granules(use.start, use.end)
            stamps[:] = np.linspace(self._traffic, before, len(stamps), endpoint=False)[::-1]

    def _granules(self, start: int, end: int) -> np.ndarray:
        last = cdiv(end, _GRANULE_BYTES)
        if last > len(self._stamps):
            self._stamps = np.pad(self._stamps, (0, last), constant_values=_NEVER)
        return self._stamps[start // _GRANULE_BYTES : last]
