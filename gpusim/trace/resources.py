"""What a launch declares, and what its ops refer to by name: tensors, buffers and barriers."""

import math
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from gpusim.arch import Arch
from gpusim.rules import mbarrier
from gpusim.rules.tma.formats import SMEM_ALIGNMENT
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import round_up
from gpusim.trace.fields import Contents, Dtype, LayoutField, Node, Offset, Size, Table

MAX_ALLOCATIONS = 32
BARRIER_BYTES = 8
LOCAL = "local memory"
"""The name of the tensor that holds spills and local arrays."""

Writes = Literal["whole", "partial", "accumulated"]
Extent = Annotated[int, Field(ge=1, le=(1 << 31) - 1)]
_Byte = Annotated[int, Field(ge=0, le=1 << 48)]


class Tensor(Node):
    """An array in global memory. Launches of one workload share the tensors whose names agree."""

    dtype: Dtype
    elements: Annotated[int, Field(ge=1, le=1 << 48)]
    values: Table | None = None
    """The contents of a table, which is a tensor that steers addresses or control flow."""
    writes: Writes = "whole"
    """How an output is written: each element once, some elements once, or any element often."""
    local: bool = False
    """Whether this is local memory, of which each resident team has a copy of its own."""
    address: Annotated[int, Field(ge=1, lt=1 << 56)] | None = None
    """Where a machine program's own addresses place the tensor."""
    contents: Contents | None = Field(default=None, repr=False)
    """Its first bytes, for a machine program. The rest are zero. None means that none is known."""
    known: tuple[tuple[_Byte, _Byte], ...] | None = None
    """If given, only these ranges of bytes hold `contents`. Others are unknown until written."""
    persisting: Annotated[float, Field(gt=0, le=1)] | None = None
    """The hit ratio of an access policy window over the tensor."""

    @property
    def bytes(self) -> int:
        return self.elements * element_bytes(self.dtype)

    def bytes_on(self, arch: Arch) -> int:
        """Return the memory that it takes on a GPU, counting every copy of local memory."""
        return self.bytes * (arch.sm.count * arch.sm.max_warps if self.local else 1)


class Descriptor(Node):
    """A TMA descriptor whose address counts from the start of `tensor`."""

    tensor: str
    map: TensorMap


class Buffer(Node):
    """`stages` tiles in shared memory. `layout` gives the offset of each element of a tile."""

    dtype: Dtype
    layout: LayoutField
    stages: Size = 1
    alignment: Size = SMEM_ALIGNMENT

    @cached_property
    def stage_bytes(self) -> int:
        return self.layout.cosize * element_bytes(self.dtype)


class Barriers(Node):
    """`size` mbarriers that each expect `count` arrivals, initialised when the CTA starts."""

    size: Annotated[int, Field(ge=1, le=1024)]
    count: Annotated[int, Field(ge=1, le=mbarrier.LIMIT)]


class Machine(Node):
    """What a launch of machine code has beyond other launches."""

    architecture: str
    """What the code was compiled for, such as "sm_90"."""
    block: tuple[Size, Size, Size]
    """The number of a CTA's threads along x, y and z."""
    cluster: tuple[Size, Size, Size] = (1, 1, 1)
    """The number of a cluster's CTAs along x, y and z."""
    named_barriers: Annotated[int, Field(ge=1, le=16)] = 1
    constants: Contents = Field(default=b"", repr=False)
    """Constant memory, which holds the kernel's parameters."""


class Resources(Node):
    """A launch without its programs: the grid, and the memory that the launch declares."""

    name: str
    """The kernel's name."""
    grid: tuple[Extent, Extent, Extent]
    """The number of CTAs along x, y and z."""
    cluster: Size = 1
    """The number of CTAs in a cluster. They are neighbours along x, unless `machine` says."""
    registers: Size
    """The number of registers that each thread is launched with."""
    smem_bytes: Offset | None = None
    """The shared memory that a CTA asks for, if not just that of its buffers and barriers."""
    tensors: dict[str, Tensor] = {}
    """The arrays in global memory, by name."""
    descriptors: dict[str, Descriptor] = {}
    """The TMA descriptors, by name."""
    buffers: dict[str, Buffer] = {}
    """The buffers in shared memory, by name, in the order of their addresses."""
    barriers: dict[str, Barriers] = {}
    """The arrays of mbarriers, by name."""
    tmem: dict[str, Size] = Field(default={}, max_length=MAX_ALLOCATIONS)
    """The number of columns that each allocation of tensor memory asks for, by name."""
    machine: Machine | None = None
    """This is set if the launch runs a machine program, with ops of `trace.ops.machine`."""

    @property
    def ctas(self) -> int:
        """The number of CTAs in the grid."""
        return math.prod(self.grid)

    @cached_property
    def buffer_addresses(self) -> dict[str, int]:
        """The byte of a CTA's shared memory at which each buffer starts."""
        addresses = {}
        end = 0
        for name, buffer in self.buffers.items():
            addresses[name] = round_up(end, buffer.alignment)
            end = addresses[name] + buffer.stages * buffer.stage_bytes
        return addresses

    @property
    def shared_bytes(self) -> int:
        """The shared memory that each CTA asks for, in bytes."""
        if self.smem_bytes is not None:
            return self.smem_bytes
        ends = [
            self.buffer_addresses[name] + buffer.stages * buffer.stage_bytes
            for name, buffer in self.buffers.items()
        ]
        barriers = sum(array.size for array in self.barriers.values())
        return round_up(max(ends, default=0), BARRIER_BYTES) + barriers * BARRIER_BYTES
