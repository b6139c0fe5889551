"""TTGIR, its arguments and its grid, as a Trace."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from gpusim import symbolic
from gpusim.arch import Arch
from gpusim.frontends.triton.analysis.evaluation import Evaluation
from gpusim.frontends.triton.analysis.facts import Fact, Map
from gpusim.frontends.triton.analysis.memory import Memory, targets
from gpusim.frontends.triton.backend.binary import Resources
from gpusim.frontends.triton.backend.exchanges import exchange_of
from gpusim.frontends.triton.backend.hazards import Hazards
from gpusim.frontends.triton.backend.placement import place
from gpusim.frontends.triton.lowering.context import TMEM, Launch
from gpusim.frontends.triton.lowering.roles import Writer, partition_warps
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.accesses import access_of
from gpusim.frontends.triton.ttgir.ir import SPECIALISE, Module, Value, blaming, reached, walk
from gpusim.rules.budget import register_cap
from gpusim.rules.tensor_cores import WARPGROUP
from gpusim.rules.tmem import granted
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import round_up
from gpusim.trace import Trace, ops
from gpusim.trace.model import Role
from gpusim.trace.resources import LOCAL, Tensor

_BESIDE_DATA = 24


def lower(
    module: Module,
    resources: Resources,
    arguments: Sequence[Fact],
    memory: Memory,
    grid: Sequence[int],
    arch: Arch,
) -> tuple[Trace, list[str]]:
    """And what had to be assumed."""
    ids = [symbolic.register(0, n - 1, name) for n, name in zip(grid, ops.BLOCK, strict=True)]
    ids[0] = symbolic.register(0, grid[0] * module.ctas - 1, ops.BLOCK[0]) // module.ctas
    evaluation = Evaluation(module, arguments, memory, ids, grid)
    exchanges = {}
    for op in walk(module.body.ops):
        with blaming(op):
            if exchange := exchange_of(op, module):
                exchanges[op] = exchange
    places = place(module, exchanges)
    rank = symbolic.register(0, module.ctas - 1, ops.CLUSTER_RANK)
    launch = Launch(
        module,
        arch,
        resources,
        evaluation,
        exchanges,
        places,
        Hazards(module, places, exchanges),
        rank,
        _data(module),
        _units(module, evaluation),
    )
    writers = [Writer(launch, *role, number) for number, role in enumerate(_roles(module).items())]
    roles = {
        x.role.name: Role(warps=x.role.warps, team=x.role.warps, program=x.write()) for x in writers
    }
    shared, columns = (max((x.stop for x in places[s].values()), default=0) for s in places)
    threads = sum(role.warps for role in roles.values()) * module.warp_size
    tables = {name for x in writers for name in x.role.program.tables}
    trace = Trace(
        name=module.name,
        grid=(grid[0] * module.ctas, grid[1], grid[2]),
        cluster=module.ctas,
        registers=resources.registers
        or min(_estimated_registers(module), register_cap(arch, threads)),
        smem_bytes=shared if resources.smem_bytes is None else resources.smem_bytes,
        tensors=_tensors(launch, tables) | _local(roles),
        descriptors=launch.descriptors,
        buffers=launch.buffers,
        barriers=launch.barriers,
        tmem={TMEM: max(resources.tmem_columns or 0, granted(columns))} if columns else {},
        roles=roles,
        compiler="Triton",
    )
    return trace, list(dict.fromkeys(evaluation.assumptions.values()))


def _roles(module: Module) -> dict[str, int]:
    """The warps of each. Partitions are padded to whole warpgroups with warps that only wait."""
    splits = [op for op in walk(module.body.ops) if op.name == SPECIALISE]
    roles = {"default" if splits else "main": module.warps}
    for op in splits:
        for number, block in enumerate(op.blocks[1:]):
            warps = partition_warps(block)
            if roles.setdefault(f"partition {number}", warps) != warps:
                raise op.refusal("its partitions differ in size from an earlier one's")
    idle = -(sum(roles.values()) - module.warps) % WARPGROUP
    return roles | ({"idle": idle} if idle else {})


def _data(module: Module) -> set[Value]:
    """What is stored or multiplied, back to the loads that it comes from."""
    ops_ = list(walk(module.body.ops))
    sinks = [x.data for op in ops_ if (x := access_of(op)) and x.data]
    sinks += [x for op in ops_ for x in op.operands if x.type.kind == "tensor" and _holds_data(x)]
    return set(reached(sinks, tuple({op.name for op in ops_ if not access_of(op)})))


def _holds_data(value: Value) -> bool:
    return not (value.type.is_integer or value.type.is_pointer) or "dot_op" in value.type.encoding


def _units(module: Module, evaluation: Evaluation) -> dict[str, int]:
    units: dict[str, int] = {}
    for op in walk(module.body.ops):
        uses = [(evaluation.facts.get(x), x.type.element_bytes) for x in op.of_kind("descriptor")]
        if access := access_of(op):
            uses.append((evaluation.pointer(access), access.element_bytes))
        for fact, size in uses:
            pointer = fact.address if isinstance(fact, Map) else fact
            for name in targets(pointer)[0] if isinstance(pointer, symbolic.Term) else ():
                units[name] = math.gcd(units.get(name, 0), size)
    return units


def _tensors(launch: Launch, tables: set[str]) -> dict[str, Tensor]:
    found = {}
    for name, allocation in launch.evaluation.memory.items():
        values = allocation.values if name in tables else None
        if values is not None and launch.units.get(name, values.itemsize) != values.itemsize:
            raise InputError(f"{name} steers the kernel, and is read as more than one type")
        if unit := launch.units.get(name, 8 * (name in tables)):
            elements = max(allocation.bytes // unit, 1)
            table = None if values is None else values.astype(np.int64)
            found[name] = Tensor(
                dtype=f"uint{8 * unit}", elements=elements, values=table, writes="partial"
            )
    return found


def _local(roles: dict[str, Role]) -> dict[str, Tensor]:
    regions = [
        op.region for x in roles.values() for op in x.program if isinstance(op, ops.RowAccess)
    ]
    size = max((x.columns for x in regions if x.tensor == LOCAL), default=0)
    return {LOCAL: Tensor(dtype="uint32", elements=size, local=True)} if size else {}


def _estimated_registers(module: Module) -> int:
    """The most data that a thread holds at once, and a few more for addresses and control."""
    ops_ = list(walk(module.body.ops))
    data = _data(module)
    order = {op: at for at, op in enumerate(ops_)}
    live = [0.0] * (len(ops_) + 1)
    for op in ops_:
        for value in (*op.results * (not op.blocks), *(x for b in op.blocks for x in b.arguments)):
            if value in data and value.type.kind == "tensor" and value.type.bits > 1 and value.dims:
                words = tiles.per_thread(value) * value.type.bits / 32
                live[order[op]] += words
                live[max((order[x] for x in value.users), default=order[op])] -= words
    return round_up(int(max(itertools.accumulate(live))) + _BESIDE_DATA, 8)
