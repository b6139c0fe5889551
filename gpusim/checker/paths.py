"""Sorts a grid's clusters by control path: by what they do to barriers and the SMs' memories."""

import numpy as np

from gpusim.arch import Arch
from gpusim.checker.order import Path
from gpusim.checker.order.steps import watched
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep, Values
from gpusim.trace.ops.effects import WaitPhase

_MIX = np.int64(0x9E3779B97F4A7C15 - (1 << 64))


class Paths:
    """An inspector that folds each team's steps into a 64-bit hash, and compares the clusters'."""

    def __init__(self, trace: Trace, arch: Arch) -> None:
        self._trace = trace
        self._watched = watched(trace, arch)
        self._numbers = {key: number for number, key in enumerate(self._watched, 1)}
        self._hashes: dict[str, Values] = {}
        self._steps: dict[str, Values] = {}

    def watches(self, op: ops.Op) -> bool:
        return id(op) in self._watched

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        if (role := teams.role) not in self._hashes:
            count = self._trace.ctas * self._trace.roles[role].teams
            self._hashes[role] = np.zeros(count, np.int64)
            self._steps[role] = np.zeros(count, np.int64)
        folded = self._hashes[role][teams.numbers] + self._numbers[id(op)]
        effect = self._watched[id(op)].effect
        for register in self._watched[id(op)].registers:
            values = teams.value(register)
            if isinstance(effect, WaitPhase) and register == effect.parity != effect.barrier.index:
                values = values & 1
            folded = folded * _MIX + values
        folded *= _MIX
        self._hashes[role][teams.numbers] = folded ^ folded >> 29
        self._steps[role][teams.numbers] += 1

    def found(self) -> list[Path]:
        """Return the distinct control paths, the shortest first."""
        clusters = self._trace.ctas // self._trace.cluster
        if not self._hashes:
            return [Path(0, clusters)]
        hashes = np.hstack([x.reshape(clusters, -1) for x in self._hashes.values()])
        steps = np.hstack([x.reshape(clusters, -1) for x in self._steps.values()])
        folded = np.zeros(clusters, np.int64)
        for column in hashes.T:
            folded = (folded ^ folded >> 29) * _MIX + column
        _, first, counts = np.unique(folded, return_index=True, return_counts=True)
        order = np.lexsort((first, steps[first].sum(axis=1)))
        return [Path(int(first[at]), int(counts[at])) for at in order]
