"""What all stand-ins share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gpusim.arch import Arch
from gpusim.kernels.common.labels import labelled
from gpusim.support.integers import cdiv
from gpusim.trace import Kernel, Trace, Useful, ops
from gpusim.trace.fields import Node
from gpusim.trace.tensors import MAX_LANE_BYTES, Tile
from gpusim.trace.workload import Plan


def _as_pairs(counts: Any) -> Any:
    return tuple(counts.items()) if isinstance(counts, dict) else counts


Extent = Annotated[int, Field(ge=1, le=1 << 44)]
Stride = Annotated[int, Field(ge=0, le=1 << 44)]
Threads = Annotated[int, Field(ge=1, le=1024)]
ElementBytes = Literal[1, 2, 4, 8, 16]
Math = Annotated[tuple[tuple[ops.Math, float], ...], BeforeValidator(_as_pairs)]
"""The operations on each element, by kind. A dict is taken too."""

RAW_TYPES = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64", 16: "b128"}
"""A type for elements of so many bytes, where only their size matters."""


class StandIn(Node):
    """A library's kernel with its sizes. Equal stand-ins make equal launches."""

    name: str
    """The name that a profiler gives the real kernel, or the part of it that is known."""

    def plan(self, arch: Arch) -> Plan:
        return Plan([labelled(trace) for trace in self.launches(arch)], useful=self.useful())

    def launches(self, arch: Arch) -> list[Trace]:
        raise NotImplementedError

    def useful(self) -> Useful:
        """Return the least arithmetic and traffic that the job needs."""
        raise NotImplementedError


def warps_of(threads: int, arch: Arch) -> int:
    return cdiv(threads, arch.sm.warp_size)


def in_lanes(tile: Tile, lane_bytes: int) -> Tile:
    """Return a tile that is moved so many bytes to a lane, whatever its alignment."""
    return Tile(tile.region, min(lane_bytes, MAX_LANE_BYTES))


def chain(k: Kernel, instructions: float) -> None:
    """Emit index arithmetic in each thread, where each instruction needs the one before."""
    if instructions:
        k.compute(1, integer=instructions, chained=True)


def arithmetic(k: Kernel, elements: int, math: Math) -> None:
    if math:
        k.compute(elements, chained=False, **dict(math))
