"""Picks the programs that are worth running on numbers, from the trace's view of them all."""

from dataclasses import dataclass, field

import numpy as np

from gpusim.checker.effort import Effort
from gpusim.checker.tensors import Tensors
from gpusim.checker.views import View
from gpusim.frontends.triton.concrete.launch import Launch
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep
from gpusim.trace.ops import shapes

_MOST_SHARERS = 32
_ROW_COST = 0.05
_LARGE = 1 << 31
"""An offset into a tensor of fewer bytes cannot overflow and still stay within it."""


@dataclass
class Suspects:
    """The programs to run first, and what the trace shows of the others if it `is_whole`."""

    programs: list[int] = field(default_factory=list)
    is_whole: bool = False
    shared: set[str] = field(default_factory=set)
    """The storages with an element that one program writes and another touches."""
    revisited: set[str] = field(default_factory=set)
    """Those with an element that a program writes, and touches another time."""


class Reaches:
    """An inspector that finds the CTAs that leave an argument's view, or reach furthest.

    A trace does not tell which argument an op uses, so each view of its storage is tried.
    """

    def __init__(self, trace: Trace, launch: Launch, effort: Effort) -> None:
        self._trace = trace
        self._effort = effort
        self._leavers: list[int] = []
        self._furthest: dict[int, tuple[int, int]] = {}
        self._views: dict[int, list[View]] = {}
        for _, op in trace.all_ops():
            name = trace.tensor_of(op) or ""
            if name not in launch.storages:
                continue
            size = launch.storages[name].bytes
            views = [View(x.view) for x in launch.pointers.values() if x.storage == name]
            is_box = isinstance(ops.traits(op).shape, shapes.Box)
            partial = [x for x in views if is_box or x.has_holes or x.end - x.start < size]
            if partial or size >= _LARGE:
                self._views[id(op)] = partial

    @property
    def ctas(self) -> list[int]:
        return [*self._leavers, *(cta for _, cta in self._furthest.values())]

    def watches(self, op: ops.Op) -> bool:
        return id(op) in self._views

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        use = ops.traits(op).tensor
        assert use
        tensor = self._trace.tensors[self._trace.tensor_of(op) or ""]
        size = element_bytes(tensor.dtype)
        views = self._views[id(op)]
        has_holes = any(view.has_holes for view in views)
        for ctas, starts, ends in teams.runs(use.shape, only_outermost=not has_holes):
            self._effort.spend(len(ctas) * _ROW_COST * (1 + len(views)))
            for view in list(views):
                outside = ctas[~view.holds(starts * size, (ends - starts) * size)]
                if len(outside):
                    self._leavers.append(int(outside[0]))
                    views.remove(view)
            if tensor.bytes >= _LARGE and len(ctas):
                at = np.argmax(ends)
                reach = (int(ends[at]), int(ctas[at]))
                self._furthest[id(op)] = max(self._furthest.get(id(op), reach), reach)


def suspects(tensors: Tensors, reaches: Reaches, walked_whole: bool) -> Suspects:
    cluster = tensors.trace.cluster
    found = Suspects(is_whole=walked_whole and tensors.has_all_runs)
    ctas = [*(stray.cta for stray in tensors.strays.values()), *reaches.ctas]
    sharers = list[int]()
    for name, modes, overlap in tensors.clashes:
        ctas += overlap.ctas
        if len({cta // cluster for cta in overlap.ctas}) == 1:
            found.revisited.add(name)
        elif name not in found.shared:
            found.shared.add(name)
            for mode in modes:
                sharers += tensors.runs(name, mode).ctas_at(overlap.start)[:_MOST_SHARERS]
    found.programs = list(dict.fromkeys(cta // cluster for cta in (*ctas, *sharers)))
    return found
