"""Runs the front end's passes over one launch, and puts their results together as a Trace."""

import math
import re
from collections.abc import Sequence

import numpy as np

from gpusim import symbolic
from gpusim.arch import Arch
from gpusim.frontends.triton.analysis.evaluation import Evaluation
from gpusim.frontends.triton.analysis.facts import Fact
from gpusim.frontends.triton.analysis.memory import Memory
from gpusim.frontends.triton.analysis.origins import tensors_of
from gpusim.frontends.triton.backend.binary import Resources
from gpusim.frontends.triton.backend.exchanges import exchanges_in
from gpusim.frontends.triton.backend.hazards import Hazards
from gpusim.frontends.triton.backend.placement import Places, place
from gpusim.frontends.triton.backend.registers import data_values, estimated_registers
from gpusim.frontends.triton.lowering.context import TMEM, Launch
from gpusim.frontends.triton.lowering.writer import Writer
from gpusim.frontends.triton.ttgir.ir import SPECIALISE, Module, Op, walk
from gpusim.rules.budget import register_cap
from gpusim.rules.tensor_cores import WARPGROUP
from gpusim.rules.tmem import granted
from gpusim.support.diagnostics import InputError
from gpusim.symbolic import Term
from gpusim.trace import ops
from gpusim.trace.model import Role, Trace
from gpusim.trace.resources import LOCAL, Tensor

_TABLE_ENTRY_BYTES = 8
"""The element of a table that gpusim worked out, which no op of the kernel reads."""


def lower(
    module: Module,
    resources: Resources,
    arguments: Sequence[Fact],
    memory: Memory,
    grid: Sequence[int],
    arch: Arch,
) -> tuple[Trace, dict[Op, str]]:
    """Return the Trace of a launch, and in words what had to be assumed about some ops.

    `grid` counts Triton's programs, each of which is a cluster if the kernel has several CTAs.
    Raises a Refusal, which names the op and its line, for what cannot be simulated.
    """
    ctas = (grid[0] * module.ctas, grid[1], grid[2])
    evaluation = Evaluation(module, arguments, memory, _program_ids(ctas, module.ctas), grid)
    exchanges = exchanges_in(module)
    places = place(module, exchanges)
    launch = Launch(
        module=module,
        arch=arch,
        resources=resources,
        evaluation=evaluation,
        exchanges=exchanges,
        places=places,
        hazards=Hazards(module, places, exchanges),
        rank=symbolic.register(0, module.ctas - 1, ops.CLUSTER_RANK),
        data=data_values(module),
        units=_units(module, evaluation),
    )
    roles = {}
    tables = set[str]()
    for number, (name, warps) in enumerate(_role_warps(module).items()):
        writer = Writer(launch, name, warps, number)
        roles[name] = Role(warps=warps, team=warps, program=writer.write())
        tables |= writer.role.emitter.tables
    columns = _end(places["tmem"])
    trace = Trace(
        name=module.name,
        grid=ctas,
        cluster=module.ctas,
        registers=_registers(launch, roles),
        smem_bytes=_end(places["shared"]) if resources.smem_bytes is None else resources.smem_bytes,
        tensors=_tensors(launch, tables) | _local_memory(roles),
        descriptors=launch.descriptors,
        buffers=launch.buffers,
        barriers=launch.barriers,
        tmem={TMEM: max(resources.tmem_columns or 0, granted(columns))} if columns else {},
        roles=roles,
        compiler="Triton",
        cooperative=resources.cooperative,
    )
    return trace, evaluation.assumptions


def _program_ids(ctas: Sequence[int], cluster: int) -> list[Term]:
    """Return the terms for `tl.program_id`. Sums list them in the order that they are made in."""
    y, z, x = (symbolic.register(0, ctas[axis] - 1, ops.BLOCK[axis]) for axis in (1, 2, 0))
    return [x // cluster, y, z]


def _units(module: Module, evaluation: Evaluation) -> dict[str, int]:
    """Return, for each tensor that is accessed, the bytes that divide all of its accesses."""
    units: dict[str, int] = {}
    for op in walk(module.body.ops):
        for name, size in tensors_of(op, evaluation):
            units[name] = math.gcd(units.get(name, 0), size)
    return units


def _role_warps(module: Module) -> dict[str, int]:
    """Return each role's warps. Partitions are padded to whole warpgroups with idle warps."""
    if module.has_halves:
        return dict.fromkeys(("first half", "second half"), module.warps // 2)
    splits = [op for op in walk(module.body.ops) if op.name == SPECIALISE]
    partitions: dict[str, int] = {}
    for op in splits:
        for number, block in enumerate(op.blocks[1:]):
            warps = int(re.findall(r"num_warps\((\d+)\)", block.label)[0])
            if partitions.setdefault(f"partition {number}", warps) != warps:
                raise op.refusal("its partitions differ in size from an earlier one's")
    if idle := -sum(partitions.values()) % WARPGROUP:
        partitions["idle"] = idle
    return {"default" if splits else "main": module.warps} | partitions


def _end(places: Places) -> int:
    return max((span.stop for span in places.values()), default=0)


def _registers(launch: Launch, roles: dict[str, Role]) -> int:
    """Return each thread's registers: the binary's, or else an estimate that fits the GPU."""
    if launch.resources.registers:
        return launch.resources.registers
    threads = sum(role.warps for role in roles.values()) * launch.module.warp_size
    return min(estimated_registers(launch.module, launch.data), register_cap(launch.arch, threads))


def _tensors(launch: Launch, tables: set[str]) -> dict[str, Tensor]:
    """Declare the tensors that are accessed or looked up. Only `tables` keep their values."""
    found = {}
    for name, allocation in launch.evaluation.memory.items():
        if name not in launch.units and name not in tables:
            continue
        values = allocation.values if name in tables else None
        if values is not None and launch.units.get(name, values.itemsize) != values.itemsize:
            raise InputError(f"{name} steers the kernel, and is read as more than one type")
        unit = launch.units.get(name, _TABLE_ENTRY_BYTES)
        found[name] = Tensor(
            dtype=f"uint{8 * unit}",
            elements=max(allocation.bytes // unit, 1),
            values=None if values is None else values.astype(np.int64),
            writes="partial",
        )
    return found


def _local_memory(roles: dict[str, Role]) -> dict[str, Tensor]:
    """Declare room for the largest spill, if there is any."""
    sizes = [
        op.region.columns
        for role in roles.values()
        for op in role.program
        if isinstance(op, ops.GlobalAccess) and op.region.tensor == LOCAL
    ]
    return {LOCAL: Tensor(dtype="uint32", elements=max(sizes), local=True)} if sizes else {}
