"""Sorts a grid's clusters by control path: by what they do to barriers and SMs' memories."""

import numpy as np

from gpusim.arch import Arch
from gpusim.checker.order import Path
from gpusim.checker.order.steps import watched
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep

_MIX = np.int64(0x9E3779B97F4A7C15 - (1 << 64))


class Paths:
    """Each team's steps are folded into a 64-bit hash."""

    def __init__(self, trace: Trace, arch: Arch) -> None:
        self._trace = trace
        self._watched = watched(trace, arch)
        self._numbers = {key: number for number, key in enumerate(self._watched, 1)}
        self._hashes: dict[str, np.typing.NDArray[np.int64]] = {}
        self._steps: dict[str, np.typing.NDArray[np.int64]] = {}

    def watches(self, op: ops.Op) -> bool:
        return id(op) in self._watched

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        if (role := teams.role) not in self._hashes:
            count = self._trace.ctas * self._trace.roles[role].teams
            self._hashes[role], self._steps[role] = np.zeros((2, count), np.int64)
        folded = self._hashes[role][teams.numbers] + self._numbers[id(op)]
        for register in self._watched[id(op)]:
            is_parity = isinstance(op, ops.Wait) and register == op.parity != op.barrier.index
            folded = folded * _MIX + (
                teams.value(register) & 1 if is_parity else teams.value(register)
            )
        folded *= _MIX
        self._hashes[role][teams.numbers] = folded ^ folded >> 29
        self._steps[role][teams.numbers] += 1

    def found(self) -> list[Path]:
        """The shortest first."""
        clusters = self._trace.ctas // self._trace.cluster
        if not self._hashes:
            return [Path(0, clusters)]
        hashes, steps = (
            np.hstack([x.reshape(clusters, -1) for x in each.values()])
            for each in (self._hashes, self._steps)
        )
        folded = np.zeros(clusters, np.int64)
        for column in hashes.T:
            folded = (folded ^ folded >> 29) * _MIX + column
        _, first, counts = np.unique(folded, return_index=True, return_counts=True)
        order = np.lexsort((first, steps[first].sum(axis=1)))
        return [Path(int(first[at]), int(counts[at])) for at in order]
