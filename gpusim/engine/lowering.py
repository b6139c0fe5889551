"""Loads a Trace into the GPU's memory as priced instructions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine import l1, queues
from gpusim.engine import records as r
from gpusim.engine.memory import Memory
from gpusim.engine.native import dtype_of
from gpusim.engine.pricing import Price, price
from gpusim.rules.banks import shared_instruction
from gpusim.rules.tma.formats import BITS, CHUNK_BYTES
from gpusim.rules.tmem import granted
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv, next_power_of_two
from gpusim.trace import ops
from gpusim.trace.arithmetic import OPERATORS
from gpusim.trace.fields import Operand
from gpusim.trace.legality import trace_budget
from gpusim.trace.model import Trace
from gpusim.trace.op_rules import bytes_moved, shared_alignment

MAX_REQUESTS = 1 << 17
MAX_REGISTERS = 1 << 14

Fields = dict[str, Any]

_GROUPS = {"cp_async": queues.CP_ASYNC, "mma": queues.MMA, "bulk": queues.BULK}
_DIRECTIONS = {"store": r.WRITE, "atomic": r.ATOMIC, "reduce": r.ATOMIC, "send": r.SEND}
_PRICED = (
    "size",
    "issue",
    "cycles",
    "latency",
    "fma",
    "alu",
    "mufu",
    "tensor",
    "port",
    "tmem",
    "drain",
    "weight",
)
_REGISTERS = {"a", "b", "c", "target", "stage", "offset", "barrier", "column"}
_BLANK = dict.fromkeys(dtype_of(r.Instruction).names or (), 0)


class Program:
    """A trace that is loaded. `steps` gives the role, op and price behind each instruction."""

    def __init__(
        self, trace: Trace, arch: Arch, memory: Memory, addresses: Mapping[str, int]
    ) -> None:
        self.trace = trace
        self._arch = arch
        self._memory = memory
        self._addresses = addresses
        self.occupancy = trace_budget(trace, arch).occupancy
        self.steps: list[tuple[str, ops.Op | None, Price]] = []
        self.barriers = [(name, i) for name, b in trace.barriers.items() for i in range(b.size)]
        self._registers: dict[Operand, int] = {}
        for name in (*ops.GIVEN_REGISTERS, "discarded"):
            self._register(name)
        self._tables = {
            name: self._add_table(tensor.values)
            for name, tensor in trace.tensors.items()
            if tensor.values is not None
        }
        first_descriptor = memory.reserve("descriptors", len(trace.descriptors))
        self._descriptors = {name: first_descriptor + i for i, name in enumerate(trace.descriptors)}
        self._requests = 1
        self.first_pc = memory.reserve(
            "code", sum(len(x.program) + 1 for x in trace.roles.values())
        )
        members = [member for role in trace.roles for member in self._load_role(role)]
        self.launch = self._describe_launch(members)

    def _load_role(self, name: str) -> list[tuple[int, int, int]]:
        role = self.trace.roles[name]
        arch = self._arch
        entry = self.first_pc + len(self.steps)
        arithmetic = None  # all of it costs the same
        for op in [*role.program, None]:
            if op is None:
                cost = Price()
                fields = dict[str, Any](kind=r.EXIT)
            elif isinstance(op, ops.Arith):
                cost = arithmetic = arithmetic or price(op, self.trace, role.team, arch)
                fields = self._scalar(op)
            else:
                cost = price(op, self.trace, role.team, arch)
                fields = self._lower(op, cost, entry, role.team)
            fields |= {field: getattr(cost, field) for field in _PRICED}
            self._write(self.first_pc + len(self.steps), fields)
            self.steps.append((name, op, cost))
        return [(entry, role.team, number) for number in range(role.teams)]

    def _describe_launch(self, members: list[tuple[int, int, int]]) -> Fields:
        trace = self.trace
        memory = self._memory
        sm = self._arch.sm
        if len(self._registers) > MAX_REGISTERS:
            raise InputError(f"{trace.name} has more than the limit of {MAX_REGISTERS:,} values")
        teams = sm.count * sm.max_warps  # one more set of registers serves the look-ahead
        memory.set(
            "sizes",
            registers=memory.widen("registers", teams + 1, len(self._registers)),
            mbarriers=memory.widen("mbarriers", sm.count * sm.max_ctas, len(self.barriers)),
            requests=memory.widen("requests", 2 * sm.count, self._requests),
        )
        memory["teams"]["registers"] = np.arange(teams) * memory["sizes"]["registers"]
        first_member = memory.reserve("members", len(members))
        memory["members"][first_member : first_member + len(members)] = members
        constants = [0 if isinstance(key, str) else key for key in self._registers]
        limits = self.occupancy.limits
        return {
            "ctas": trace.ctas,
            "grid_x": trace.grid[0],
            "grid_y": trace.grid[1],
            "cluster": trace.cluster,
            "warps": trace.warps,
            # The share of the SM that each limit implies, so that launches can share an SM.
            "registers": sm.registers // min(limits["registers"], limits["named barriers"]),
            "smem_bytes": self.occupancy.smem_bytes,
            "l1_sets": l1.sets(self._arch, self.occupancy.l1_bytes),
            "first_member": first_member,
            "members": len(members),
            "first_constant": self._add_table(constants),
            "constants": len(constants),
            "first_barrier": self._add_table([trace.barriers[b].count for b, _ in self.barriers]),
            "barriers": len(self.barriers),
        }

    def _register(self, operand: Operand | None) -> int:
        """Constants get registers too, filled when a team starts."""
        key = "discarded" if operand is None else operand
        return self._registers.setdefault(key, len(self._registers))

    def _add_table(self, values: ArrayLike) -> int:
        first = self._memory.reserve("tables", np.size(values))
        self._memory["tables"][first : first + np.size(values)] = values
        return first

    def _write(self, pc: int, fields: Fields) -> None:
        row = dict(_BLANK)
        for name, value in fields.items():
            row[name] = self._register(value) if name in _REGISTERS else value
        self._memory["code"][pc] = tuple(row.values())

    def _lower(self, op: ops.Op, cost: Price, entry: int, warps: int) -> Fields:
        fields = self._operands(op, cost, entry, warps)
        for slot in ops.slots(op)[-1:]:
            buffer = self.trace.buffers[slot.buffer]
            fields |= {
                "stage": slot.stage,
                "stages": buffer.stages,
                "offset": slot.offset,
                "last_offset": buffer.stage_bytes - max(bytes_moved(self.trace, op), 1),
                "alignment": shared_alignment(op),
            }
        for place in ops.columns(op):  # the last is the one that the op writes
            fields |= {
                "allocation": fields.get("allocation", 0) | self._bit(place.allocation),
                "column": place.first,
                "last_column": self.trace.tmem[place.allocation] - place.count,
            }
        fields["pair"] = bool(op.optional("pair"))
        if isinstance(reference := op.optional("barrier"), ops.BarrierRef):
            fields |= {
                "barrier": reference.index,
                "first_barrier": self.barriers.index((reference.barriers, 0)),
                "barriers": self.trace.barriers[reference.barriers].size,
            }
        if name := self.trace.tensor_of(op):
            tensor = self.trace.tensors[name]
            address = self._addresses[name]
            fields["address"] = address
            fields["end"] = address + tensor.bytes_on(self._arch)
            fields["frame_bytes"] = tensor.bytes * tensor.local
            fields["element_bytes"] = element_bytes(tensor.dtype)
        return fields

    def _operands(self, op: ops.Op, cost: Price, entry: int, warps: int) -> Fields:
        match op:
            case ops.Arith() | ops.Lookup():
                return self._scalar(op)
            case ops.Jump():
                return {"kind": r.JUMP, "a": op.unless, "first": entry + op.to}
            case ops.GlobalAccess():
                return self._access(op)
            case ops.TensorGather():
                return self._copy(op) | self._gather(op)
            case ops.TensorCopy():
                return self._copy(op) | self._box(op)
            case ops.BulkCopy():
                room = self.trace.room(op.shared)
                self._make_room(op, room // LINE_BYTES + 2)
                return self._copy(op) | {
                    "kind": r.BULK_COPY,
                    "a": op.offset,
                    "b": op.bytes,
                    "row_bytes": room,
                }
            case ops.SharedAccess():
                stores = shared_instruction(op.instruction).stores
                if op.cta == ops.OWN_CTA:
                    return {"kind": r.WORK if stores else r.SHARED_LOAD}
                return {
                    "kind": r.PEER_ACCESS,
                    "variant": r.WRITE if stores else r.READ,
                    "first": 1,
                    "c": op.cta,
                    "row_bytes": cost.shared_bytes,
                }
            case ops.Mma(op="wgmma"):
                return {"kind": r.WGMMA, "queue": queues.MMA, "target": op.token}
            case ops.Mma(op="tcgen05") | ops.TmemTransfer(op="tmem_copy"):
                return {"kind": r.TCGEN05, "queue": queues.MMA}
            case ops.TmemTransfer():
                return {"kind": r.TMEM_ACCESS, "queue": queues.TMEM, "target": op.token}
            case ops.TmemLease():
                return {
                    "kind": r.ALLOCATE if op.op == "tmem_alloc" else r.RELEASE,
                    "column": 0,
                    "allocation": self._bit(op.allocation),
                    "count": granted(self.trace.tmem[op.allocation]),
                }
            case ops.MmaCommit():
                return {"kind": r.MMA_COMMIT, "c": op.multicast}
            case ops.WaitCount(vm=int()):
                return {"kind": r.WAIT_COUNT, "count": op.vm}
            case ops.Mma() | ops.Compute() | ops.Shuffle():
                return {"kind": r.WORK}
            case ops.Delay():
                return {"kind": r.DELAY, "a": op.cycles}
            case ops.Await():
                return {"kind": r.AWAIT, "a": op.token}
            case ops.Commit():
                return {"kind": r.COMMIT, "variant": _GROUPS[op.queue]}
            case ops.WaitGroup():
                group = _GROUPS[op.queue]
                queue = queues.BULK_READ if op.read and group == queues.BULK else group
                return {"kind": r.WAIT_GROUP, "variant": group, "queue": queue, "count": op.pending}
            case ops.Arrive():
                return {
                    "kind": r.ARRIVE,
                    "variant": op.after_cp_async,
                    "count": op.arrivals(warps, self._arch.sm.warp_size),
                    "a": op.tx,
                    "first": op.cta != ops.OWN_CTA,
                    "c": op.cta,
                }
            case ops.Init():
                return {"kind": r.INIT, "count": op.count}
            case ops.Wait():
                return {"kind": r.WAIT, "a": op.parity}
            case ops.Sync() if (op.warps or self.trace.warps) != warps:
                return {"kind": r.SYNC, "variant": op.barrier, "count": op.warps, "first": op.wait}
            case ops.ClusterSync():
                return {"kind": r.CLUSTER_WAIT if op.op == "cluster_wait" else r.CLUSTER_ARRIVE}
        return {"kind": r.PAUSE}  # a fence, a wait for the LDS, or a barrier of one team

    def _bit(self, allocation: str) -> int:
        return 1 << list(self.trace.tmem).index(allocation)

    def _scalar(self, op: ops.Arith | ops.Lookup) -> Fields:
        if isinstance(op, ops.Arith):
            operator = OPERATORS.index(op.operator)
            return {"kind": r.ARITH, "variant": operator, "a": op.a, "b": op.b, "target": op.target}
        first = self._tables[op.table]
        count = self.trace.tensors[op.table].elements
        return {
            "kind": r.LOOKUP,
            "a": op.index,
            "target": op.target,
            "first": first,
            "count": count,
        }

    def _access(self, op: ops.GlobalAccess) -> Fields:
        return self._rows(op, op.lane_bytes * self._arch.sm.warp_size) | {
            "kind": r.ACCESS,
            "variant": _DIRECTIONS.get(op.op, r.READ),
            "queue": queues.CP_ASYNC if op.op == "cp_async" else queues.LOAD,
            "target": op.token,
            "lane_bytes": op.lane_bytes if op.aligned else 1,
            "cached": op.cached,
            "fetch_bytes": self._arch.hbm.atom_bytes,
        }

    def _gather(self, op: ops.TensorGather) -> Fields:
        tensor_map = self.trace.descriptors[op.descriptor].map
        return self._rows(op, next_power_of_two(tensor_map.row_bytes)) | {
            "kind": r.GATHER,
            "lane_bytes": CHUNK_BYTES,
            "fetch_bytes": max(self._arch.hbm.atom_bytes, tensor_map.promotion_bytes),
            "descriptor": self._descriptors[op.descriptor],
        }

    def _rows(self, op: ops.GlobalAccess | ops.TensorGather, warp_bytes: int) -> Fields:
        """Requests coalesce within each `warp_bytes` of the region."""
        region = op.region
        size = element_bytes(self.trace.tensors[region.tensor].dtype)
        row_bytes = region.columns * size
        pieces = region.rows + cdiv(region.rows * row_bytes, warp_bytes)
        self._make_room(op, 2 * pieces + region.rows * row_bytes // LINE_BYTES)
        first = self._memory.reserve("code", len(region.per_row))
        for pc, inner in enumerate(region.per_row, first):
            self._write(pc, self._scalar(inner))
        return {
            "a": region.offset,
            "b": region.valid_rows,
            "c": region.valid_columns,
            "first": first,
            "count": len(region.per_row),
            "rows": region.rows,
            "row_bytes": row_bytes,
            "pitch": np.clip(region.pitch, -(1 << 48), 1 << 48) * size,
            "warp_bytes": warp_bytes,
        }

    def _copy(self, op: ops.TensorCopy | ops.TensorGather | ops.BulkCopy) -> Fields:
        return {
            "variant": _DIRECTIONS.get(op.op.split("_")[1], r.READ),
            "queue": queues.TMA_LOAD if op.barrier else queues.BULK,
            "c": op.multicast,
            "fetch_bytes": self._arch.hbm.atom_bytes,
        }

    def _box(self, op: ops.TensorCopy) -> Fields:
        tensor_map = self.trace.descriptors[op.descriptor].map
        tensor_map.require_modelled()
        if BITS[tensor_map.dtype] % 8:
            raise InputError(f"{op.source}: copies of packed types cannot be simulated")
        rows = math.prod(tensor_map.row_counts)
        rank = len(op.start)
        self._make_room(op, rows * (tensor_map.row_bytes // LINE_BYTES + 2))
        first = self._memory.reserve("axes", rank)
        window = self.trace.window_of(op)
        self._memory["axes"][first : first + rank] = list(
            zip(
                map(self._register, op.start),
                map(self._register, window.dims),
                (tensor_map.element_bytes, *tensor_map.strides),
                (tensor_map.box[0], *tensor_map.row_counts),
                (1, *tensor_map.element_strides[1:]),
                strict=True,
            )
        )
        return {
            "kind": r.TENSOR_COPY,
            "first": first,
            "count": rank,
            "a": window.address if op.window else min(max(tensor_map.address, 0), 1 << 48),
            "b": window.pitch,
            "rows": rows,
            "row_bytes": tensor_map.row_bytes,
            "fetch_bytes": max(self._arch.hbm.atom_bytes, tensor_map.promotion_bytes),
            "descriptor": self._descriptors[op.descriptor],
        }

    def _make_room(self, op: ops.Op, requests: int) -> None:
        if requests > MAX_REQUESTS:
            raise InputError(
                f"{op.op} at {op.source} may touch {requests:,} lines, above the limit of "
                f"{MAX_REQUESTS:,} for one op; loop over smaller tiles"
            )
        self._requests = max(self._requests, requests + 1)  # fast mode looks one ahead
