"""A captured launch of a cubin, as the compiler of CuTe DSL, TileLang or cuTile made it."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from gpusim.arch import Arch
from gpusim.frontends.cuda.launch import DriverLaunch, require_nvidia
from gpusim.frontends.cuda.tile_kernels import SCRATCH
from gpusim.frontends.sass import launch as machine
from gpusim.frontends.sass.constants import Shapes
from gpusim.kernels.library.base import Extent, Stride
from gpusim.kernels.programs.compiled import Buffer, spans_of
from gpusim.kernels.programs.unmodelled import Span
from gpusim.rules.architectures import suits
from gpusim.support.diagnostics import InputError
from gpusim.trace.fields import Contents, Node
from gpusim.trace.workload import Plan

_Sizes = tuple[Extent, Extent, Extent]


class CubinLaunch(Node):
    """Equal launches of repeated layers are equal objects, wherever their tensors lie."""

    kind: Literal["cubin"] = "cubin"
    name: str
    cubin: str
    """The key of its cubin in the program."""
    symbol: str
    grid: _Sizes
    block: _Sizes
    cluster: _Sizes
    smem_bytes: Stride
    parameters: tuple[Contents, ...] = Field(repr=False)
    buffers: tuple[tuple[int, Buffer], ...]
    """Each buffer, after the address at which the parameters take it to lie."""
    caveats: tuple[str, ...] = ()

    def over(self, buffers: Iterable[Buffer]) -> "CubinLaunch":
        """Return the launch with these buffers in place of those of the same names."""
        given = {buffer.name: buffer for buffer in buffers}
        placed = tuple((address, given.get(x.name, x)) for address, x in self.buffers)
        return self.model_copy(update={"buffers": placed})

    def plan(self, cubin: bytes, arch: Arch, every_store: bool = False) -> Plan:
        require_nvidia(self.name, arch)
        target = f"sm_{machine.kernel_in(cubin, self.symbol).architecture}"
        if not suits(target, arch):
            raise InputError(f"it is compiled for {target}; capture the program for {arch.name}")
        shapes = Shapes(self.grid, self.block, self.cluster, self.smem_bytes)
        launch = DriverLaunch(cubin, self.symbol, shapes, self.parameters, self.name, self.caveats)
        buffers = [
            machine.Buffer(x.name, at, x.size_bytes, x.contents, () if x.name == SCRATCH else None)
            for at, x in self.buffers
        ]
        return launch.plan(buffers, arch, every_store)

    @property
    def spans(self) -> tuple[Span, ...]:
        return spans_of(buffer for _, buffer in self.buffers)
