"""A launch's accesses to global memory, and the barriers between them."""

import re
from collections.abc import Iterable

import numpy as np

from gpusim.frontends.triton.analysis import floats
from gpusim.frontends.triton.analysis.effects import bases
from gpusim.frontends.triton.backend.exchanges import exchanges_in
from gpusim.frontends.triton.backend.hazards import Hazards
from gpusim.frontends.triton.backend.placement import place
from gpusim.frontends.triton.concrete.events import BY_TMA, Site
from gpusim.frontends.triton.concrete.launch import Launch
from gpusim.frontends.triton.concrete.warps import warps_of
from gpusim.frontends.triton.ttgir.accesses import access_of
from gpusim.frontends.triton.ttgir.ir import BARRIERS, SPECIALISE, Module, Op, Value, blaming, walk

TMA_COPY = re.compile(r"ttng\.async_tma_(copy|reduce|gather|scatter)")


class Kernel:
    """What is known of a launch's accesses before any program runs."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        module = launch.module
        self.ops = list(walk(module.body.ops))
        partitions = {
            inner: number
            for op in self.ops
            if op.name == SPECIALISE
            for number, block in enumerate(op.blocks)
            for inner in walk(block.ops)
        }
        sites = (_site(op, module, partitions.get(op, 0)) for op in self.ops)
        self.sites = {site.op: site for site in sites if site}
        pointers = launch.pointers
        self.arguments = {
            op: [
                pointers[at] for at in sorted(bases(_addressed_by(site), module)) if at in pointers
            ]
            for op, site in self.sites.items()
        }
        """The tensors that each site may lie in."""
        self.written = self.storages_of(x for x in self.sites.values() if x.kind != "load")
        self.extremes = floats.extremes(module)
        """The floats of atomic maxima and minima. Unknown ones are taken not to be negative."""
        exchanges = exchanges_in(module)
        hazards = Hazards(module, place(module, exchanges), exchanges)
        meeting = (op for op, exchange in exchanges.items() if exchange.has_barrier)
        self.barrier_before = hazards.barrier_before | {x for x in self.ops if x.name in BARRIERS}
        self.barrier_after = hazards.barrier_after.union(meeting)

    def storages_of(self, sites: Iterable[Site]) -> set[str]:
        return {pointer.storage for site in sites for pointer in self.arguments[site.op]}


def _site(op: Op, module: Module, partition: int) -> Site | None:
    with blaming(op):
        if access := access_of(op):
            kind = access.kind if access.kind in ("store", "atomic") else "load"
            shape = access.tile.shape
            warps = warps_of(access, module)
            return Site(
                op, access, kind, shape, access.element_bytes, warps, partition, access.scope
            )
        if not TMA_COPY.match(op.name):
            return None
        tile = op.of_kind("shared")[0].type
        loads = op.name.endswith(("to_local", "gather"))
        kind = "load" if loads else "atomic" if op.name.endswith("reduce") else "store"
        size = op.of_kind("descriptor")[0].type.element_bytes
        scope = "gpu" if kind == "atomic" else ""
        warps = np.zeros(tile.size, np.int16)
        return Site(op, None, kind, tile.shape, size, warps, BY_TMA, scope)


def _addressed_by(site: Site) -> list[Value]:
    return [site.access.pointer] if site.access else site.op.of_kind("descriptor")
