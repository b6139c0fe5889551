"""One launch: its shape, its memory, and a program for each role."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpusim.arch import Arch
from gpusim.rules import mbarrier
from gpusim.rules.tma.formats import SMEM_ALIGNMENT
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import round_up
from gpusim.trace import ops
from gpusim.trace.conventions import BUILT, COMPILED, Conventions
from gpusim.trace.fields import Dtype, LayoutField, Node, Offset, Size, Table

MAX_OPS = 100_000
MAX_ALLOCATIONS = 32
BARRIER_BYTES = 8
LOCAL = "local memory"
"""The name of the tensor that holds spills and local arrays."""

Writes = Literal["whole", "partial", "accumulated"]
Extent = Annotated[int, Field(ge=1, le=(1 << 31) - 1)]


class Tensor(Node):
    """Global memory. Launches of one workload share the tensors whose names agree."""

    dtype: Dtype
    elements: Annotated[int, Field(ge=1, le=1 << 48)]
    values: Table | None = None
    """Only for a table: a tensor that steers addresses or control."""
    writes: Writes = "whole"
    """Of an output: each element once, some elements once, or any element any number of times."""
    local: bool = False
    """Local memory: each team that is resident has a copy of its own."""

    @property
    def bytes(self) -> int:
        return self.elements * element_bytes(self.dtype)

    def bytes_on(self, arch: Arch) -> int:
        return self.bytes * (arch.sm.count * arch.sm.max_warps if self.local else 1)


class Descriptor(Node):
    """A tensor map whose address counts from the start of `tensor`."""

    tensor: str
    map: TensorMap


class Buffer(Node):
    """`stages` tiles in shared memory. `layout` gives the offset of a tile's element."""

    dtype: Dtype
    layout: LayoutField
    stages: Size = 1
    alignment: Size = SMEM_ALIGNMENT

    @cached_property
    def stage_bytes(self) -> int:
        return self.layout.cosize * element_bytes(self.dtype)


class Barriers(Node):
    """An array of mbarriers, initialised when the CTA starts."""

    size: Annotated[int, Field(ge=1, le=1024)]
    count: Annotated[int, Field(ge=1, le=mbarrier.LIMIT)]


class Role(Node):
    warps: Annotated[int, Field(ge=1, le=1024)]
    team: Size
    """The warps that act together; the role's teams each run the program."""
    registers: Size | None = None
    """What each thread asks for with setmaxnreg."""
    program: tuple[ops.Op, ...] = Field(max_length=MAX_OPS)

    @property
    def teams(self) -> int:
        return self.warps // self.team


class Trace(Node):
    name: str
    grid: tuple[Extent, Extent, Extent]
    cluster: Size = 1
    """CTAs in a cluster, neighbours along x."""
    registers: Size
    smem_bytes: Offset | None = None
    """The launch's request, where it differs from the buffers and barriers below."""
    tensors: dict[str, Tensor] = {}
    descriptors: dict[str, Descriptor] = {}
    buffers: dict[str, Buffer] = {}
    barriers: dict[str, Barriers] = {}
    tmem: dict[str, Size] = Field({}, max_length=MAX_ALLOCATIONS)
    """The columns that each allocation of tensor memory asks for."""
    roles: dict[str, Role] = Field(min_length=1)
    compiler: str = ""
    """The compiler that made the kernel, or "" if none did. It selects the `conventions`."""

    @property
    def conventions(self) -> Conventions:
        """What the ops and declarations mean: the builder's meaning, or a compiler's."""
        return COMPILED if self.compiler else BUILT

    @property
    def ctas(self) -> int:
        return math.prod(self.grid)

    @property
    def warps(self) -> int:
        return sum(role.warps for role in self.roles.values())

    @cached_property
    def buffer_addresses(self) -> dict[str, int]:
        addresses = {}
        end = 0
        for name, buffer in self.buffers.items():
            addresses[name] = round_up(end, buffer.alignment)
            end = addresses[name] + buffer.stages * buffer.stage_bytes
        return addresses

    @property
    def shared_bytes(self) -> int:
        """Shared memory that each CTA asks for."""
        if self.smem_bytes is not None:
            return self.smem_bytes
        ends = [
            self.buffer_addresses[name] + buffer.stages * buffer.stage_bytes
            for name, buffer in self.buffers.items()
        ]
        barriers = sum(array.size for array in self.barriers.values())
        return round_up(max(ends, default=0), BARRIER_BYTES) + barriers * BARRIER_BYTES

    def room(self, slot: ops.Slot) -> int:
        """The most bytes that can follow a place within its stage."""
        return self.buffers[slot.buffer].stage_bytes - slot.least_offset

    def all_ops(self) -> Iterator[tuple[str, ops.Op]]:
        """Every op, with its role's name."""
        return ((name, op) for name, role in self.roles.items() for op in role.program)

    def window_of(self, op: ops.TensorCopy) -> ops.Window:
        it = self.descriptors[op.descriptor].map
        pitch = it.strides[0] if it.strides else 0
        return op.window or ops.Window.model_construct(
            address=it.address, dims=it.dims, pitch=pitch
        )

    def tensor_of(self, op: ops.Op) -> str | None:
        if isinstance(op, ops.RowAccess):
            return op.region.tensor
        if isinstance(op, ops.TensorCopy):
            return self.descriptors[op.descriptor].tensor
        return op.tensor if isinstance(op, ops.BulkCopy) else None

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        for problem in self._problems():
            raise ValueError(problem)
        return self

    def _problems(self) -> Iterator[str]:
        if self.grid[0] % self.cluster:
            yield f"the grid's {self.grid[0]} CTAs along x do not form clusters of {self.cluster}"
        if self.ctas >= 1 << 40:
            yield f"a grid of {self.ctas:,} CTAs is above the limit of 2^40"
        for name, tensor in self.tensors.items():
            if tensor.values is not None and len(tensor.values) != tensor.elements:
                yield f"table {name} has {len(tensor.values)} values for {tensor.elements} elements"
        for name, descriptor in self.descriptors.items():
            if descriptor.tensor not in self.tensors:
                yield f"descriptor {name} names the unknown tensor {descriptor.tensor!r}"
        for name, role in self.roles.items():
            if role.warps % role.team:
                yield f"role {name}: {role.warps} warps do not form teams of {role.team}"
            known = {*ops.GIVEN_REGISTERS, *(r for op in role.program for r in ops.written(op))}
            for at, op in enumerate(role.program):
                for problem in self._op_problems(op, role, known):
                    yield f"role {name}, op {at} ({op.op} at {op.source or '?'}): {problem}"

    def _op_problems(self, op: ops.Op, role: Role, registers: set[str]) -> Iterator[str]:
        places = [x for slot in ops.slots(op) for x in (slot.stage, slot.offset)]
        for operand in (*op.reads(), *places, *(x.first for x in ops.columns(op))):
            if isinstance(operand, str) and operand not in registers:
                yield f"it uses a value ({operand}) that this role never computes"
        if isinstance(op, ops.Arith):  # most ops are, and name nothing but registers
            return
        for slot in ops.slots(op):
            if slot.buffer not in self.buffers:
                yield f"unknown buffer {slot.buffer!r}"
        for user in [op] if isinstance(op, ops.TmemLease) else ops.columns(op):
            if user.allocation not in self.tmem:
                yield f"unknown tensor memory {user.allocation!r}"
        if isinstance(op, ops.Mma) and (op.op == "tcgen05") != bool(op.accumulator):
            yield "tcgen05, and no other MMA, keeps its accumulator in tensor memory"
        if isinstance(op, ops.TmemTransfer) and (op.op == "tmem_copy") != bool(op.shared):
            yield "a copy, and no load or store, has a source in shared memory"
        barrier = op.optional("barrier")
        if isinstance(barrier, ops.BarrierRef) and barrier.barriers not in self.barriers:
            yield f"unknown barriers {barrier.barriers!r}"
        if isinstance(op, ops.Jump) and op.to > len(role.program):
            yield f"it jumps to op {op.to}, beyond the program"
        if isinstance(op, ops.Copy) and (barrier is None) != op.op.endswith(("store", "reduce")):
            yield "loads and sends finish on a barrier, stores in a bulk group"
        if isinstance(op, ops.TensorCopy | ops.TensorGather):
            if op.descriptor not in self.descriptors:
                yield f"unknown descriptor {op.descriptor!r}"
            elif isinstance(op, ops.TensorCopy):
                rank = len(self.descriptors[op.descriptor].map.dims)
                if len(op.start) != rank:
                    yield f"{len(op.start)} coordinates for a descriptor of rank {rank}"
                if op.window and len(op.window.dims) != rank:
                    yield f"{len(op.window.dims)} sizes for a descriptor of rank {rank}"
        needs_tensor = isinstance(op, ops.RowAccess | ops.BulkCopy) and op.op != "bulk_send"
        if needs_tensor and self.tensor_of(op) not in self.tensors:
            yield f"unknown tensor {self.tensor_of(op)!r}"
        for inner in op.region.per_row if isinstance(op, ops.RowAccess) else [op]:
            if isinstance(inner, ops.Lookup):
                table = self.tensors.get(inner.table)
                if table is None or table.values is None:
                    yield f"{inner.table!r} is no table with values"
