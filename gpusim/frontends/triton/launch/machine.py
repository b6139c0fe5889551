"""Launches a Triton kernel's cubin, with the parameters that Triton's launcher would pack."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from gpusim.arch import Arch
from gpusim.frontends.buffers import Buffers
from gpusim.frontends.sass.constants import Shapes
from gpusim.frontends.sass.launch import kernel_in, plan_launch
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.frontends.triton.backend.binary import Resources
from gpusim.frontends.triton.backend.tensor_maps import box_of, tensor_map
from gpusim.frontends.triton.launch.arguments import HostDescriptor
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Type, Value
from gpusim.rules.tma.encoding import encode
from gpusim.support.diagnostics import InputError
from gpusim.trace.workload import Plan

_SCRATCH = "global scratch"
_ORDINARY_FLOAT = 1.0
_FLOAT_FORMATS = {"f16": "<e", "f32": "<f", "f64": "<d"}


@dataclass(frozen=True)
class MachineLaunch:
    """What is needed to run a launch from its cubin. Calling it gives the plan of that run."""

    cubin: bytes = field(repr=False)
    ptx: bytes = field(repr=False)
    resources: Resources
    parameters: Sequence[Value]
    arguments: Sequence[tuple[str, Any]]
    """Each argument's name and value, which `arguments.bind` has accepted."""
    grid: Sequence[int]
    ctas: int
    """The CTAs in a cluster, which together run one Triton program."""
    arch: Arch

    def __call__(self, every_store: bool = False) -> Plan:
        kernel = kernel_in(self.cubin)
        if not self.arch.warp:
            raise InputError(f"{self.arch.name} has no [warp] section")
        if kernel.required_block is None or self.resources.smem_bytes is None:
            raise InputError("the launch's size is not known without Triton's .json file")
        x, y, z = self.grid
        grid = (x * self.ctas, y, z)
        wide, high, deep = kernel.required_block
        shapes = Shapes(grid, (wide, high, deep), (self.ctas, 1, 1), self.resources.smem_bytes)
        packer = _Packer(self.parameters, self.arguments)
        packer.add_scratch(self.resources.scratch_bytes * math.prod(grid))
        # The launcher's own parameters come last. Those that it has no use for are null.
        packed = packer.packed + [
            bytes(x.size_bytes) for x in kernel.parameters[len(packer.packed) :]
        ]
        buffers = packer.buffers.placed()
        plan = plan_launch(
            self.cubin, None, shapes, packed, buffers, self.arch, self.ptx, every_store
        )
        stated = {"registers": self.resources.registers, "cooperative": self.resources.cooperative}
        traces = [trace.model_copy(update=stated) for trace in plan.traces]
        return replace(plan, traces=traces, caveats=tuple(packer.caveats))


class _Packer:
    """Turns the arguments into the bytes of the kernel's parameters, and into buffers."""

    def __init__(self, parameters: Sequence[Value], arguments: Sequence[tuple[str, Any]]) -> None:
        values = (x.base if isinstance(x, HostDescriptor) else x for _, x in arguments)
        self.buffers = Buffers([x for x in values if isinstance(x, TensorSpec)])
        self.packed: list[bytes] = []
        self.caveats: list[str] = []
        self._parameters = parameters
        for name, value in arguments:
            if isinstance(value, HostDescriptor):
                self._add_descriptor(name, value)
            elif isinstance(value, TensorSpec):
                self._add_number(self.buffers.place(value, name))
            else:
                self._add_number(value if isinstance(value, Real) else self._stand_in(name))

    def add_scratch(self, size_bytes: int) -> None:
        """Add the memory in which a kernel makes its own tensor maps."""
        if size_bytes:
            scratch = TensorSpec(size_bytes, "uint8", values=np.zeros(size_bytes, "uint8"))
            self.packed.append(struct.pack("<Q", self.buffers.place(scratch, _SCRATCH)))

    @property
    def _next(self) -> Value:
        return self._parameters[len(self.packed)]

    def _stand_in(self, name: str) -> float:
        """Return a value for an argument that was left out: a float, or one that is never used."""
        if self._next.users:
            self.caveats.append(f"{name} was not given, and is taken to be {_ORDINARY_FLOAT}")
        return _ORDINARY_FLOAT

    def _add_number(self, value: Any) -> None:
        kind = self._next.type
        if kind.is_integer or kind.is_pointer:
            size = kind.element_bytes
            self.packed.append((int(value) % (1 << 8 * size)).to_bytes(size, "little"))
        elif kind.element == "bf16":
            self.packed.append(_float_bytes(value, "<f")[2:])
        else:
            self.packed.append(_float_bytes(value, _FLOAT_FORMATS[kind.element]))

    def _add_descriptor(self, name: str, given: HostDescriptor) -> None:
        """A descriptor is a tensor map, and then its shape and strides."""
        tile = self._next.type
        if tile.kind != "descriptor" or tiles.padding(tile) > 1 or given.walk:
            raise InputError(f"the descriptor {name} is not a plain tensor map")
        self.packed.append(_map_bytes(tile, given, self.buffers.place(given.base, name)))
        for size in (*given.shape, *given.strides):
            self._add_number(size)


def _float_bytes(value: float, form: str) -> bytes:
    """Convert as C does, so that a value beyond the type's range becomes infinite."""
    with np.errstate(over="ignore"):
        return np.array(value).astype(form).tobytes()


def _map_bytes(tile: Type, given: HostDescriptor, address: int) -> bytes:
    dims = [int(size) for size in reversed(given.shape)]
    strides = [int(stride) * tile.element_bytes for stride in reversed(given.strides[:-1])]
    return encode(tensor_map(tile, dims, strides, box_of(tile, len(dims))), address)
