"""What all stand-ins share."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from gpusim.arch import Arch
from gpusim.kernels.common.labels import labelled
from gpusim.support.integers import cdiv
from gpusim.trace import Kernel, Trace, Useful
from gpusim.trace.fields import Node
from gpusim.trace.tensors import MAX_LANE_BYTES, Tile
from gpusim.trace.workload import Plan

RAW_TYPES = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64", 16: "b128"}
"""A type for elements of so many bytes, where only their size matters."""


class _Counts(dict[str, float]):
    """Counts that can be hashed, since stand-ins are. Nothing changes them."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _element_size(size: int) -> int:
    if size not in RAW_TYPES:
        raise ValueError("must be 1, 2, 4, 8 or 16")
    return size


Extent = Annotated[int, Field(ge=1, le=1 << 44)]
Stride = Annotated[int, Field(ge=0, le=1 << 44)]
Threads = Annotated[int, Field(ge=1, le=1024)]
ElementBytes = Annotated[int, AfterValidator(_element_size)]
Math = Annotated[Mapping[str, float], AfterValidator(_Counts), Field(validate_default=True)]
"""The operations on each element, by their kinds in `Kernel.compute`."""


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
        k.compute(elements, chained=False, **math)
