"""The workload of one launch, whichever way its code and its arguments were given."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from gpusim.arch import Arch
from gpusim.frontends.cuda.code import Binary, Code
from gpusim.frontends.cuda.names import short_name
from gpusim.frontends.sass.constants import Shapes
from gpusim.frontends.sass.launch import Buffer, kernel_in, plan_launch
from gpusim.frontends.tensor_spec import whole_numbers
from gpusim.support.diagnostics import InputError, unknown
from gpusim.trace.resources import LOCAL
from gpusim.trace.workload import Plan, Workload

Bind = Callable[[Binary, Arch], tuple[Sequence[bytes], Sequence[Buffer]]]
"""Gives the bytes of each parameter, and the buffers that they point into."""

SETTINGS = ("grid", "block", "cluster", "smem_bytes")
_LIMITS = {"grid": (1 << 31) - 1, "block": 1024, "cluster": 1024}
_MAX_SMEM_BYTES = 1 << 23
_OWN_NAMES = ("parameters", "grid barrier", LOCAL)
"""The tensors that the front end adds to every launch."""


@dataclass(frozen=True)
class DriverLaunch:
    """One launch, as CUDA's driver is given it."""

    cubin: bytes = field(repr=False)
    symbol: str
    shapes: Shapes
    parameters: tuple[bytes, ...]
    name: str = ""
    """What results call it, if the symbol's short form is not its name."""
    caveats: tuple[str, ...] = ()
    own_buffers: tuple[Buffer, ...] = ()
    """What its launcher or the driver allocates for it, besides the caller's tensors."""
    source: object = field(default=None, repr=False, compare=False)
    """What the checker reads besides the machine code."""

    def plan(self, buffers: Sequence[Buffer], arch: Arch, every_store: bool = False) -> Plan:
        """Plan the launch. With `every_store`, it computes all the values that it stores."""
        name = self.name or short_name(self.symbol)
        variables = kernel_in(self.cubin, self.symbol).variables
        taken = {*_OWN_NAMES, *(variable.name for variable in variables)}
        buffers = [
            replace(x, name=f"{x.name}@{x.address:#x}") if x.name in taken else x for x in buffers
        ]
        given = self.cubin, self.symbol, self.shapes, self.parameters, [*buffers, *self.own_buffers]
        try:
            plan = plan_launch(*given, arch, every_store=every_store)
        except InputError as error:
            raise InputError(str(error).replace(self.symbol, name)) from None
        return replace(
            plan,
            traces=[trace.model_copy(update={"name": name}) for trace in plan.traces],
            parameters={
                "grid": list(self.shapes.grid),
                "block": list(self.shapes.block),
                "cluster": list(self.shapes.cluster),
                "smem_bytes": self.shapes.dynamic_smem_bytes,
            },
            caveats=plan.caveats + self.caveats,
            source=self.source,
        )


def launch_workload(name: str, code: Code, bind: Bind, settings: Mapping[str, Any]) -> Workload:
    """Return a launch with these `SETTINGS`, which studies can change. `cluster` may be None."""
    for key in settings:
        if key not in SETTINGS:
            raise unknown(f"{name} parameter", key, SETTINGS)
    grid = three_sizes("grid", settings["grid"])
    block = three_sizes("block", settings["block"])
    cluster = None if settings["cluster"] is None else three_sizes("cluster", settings["cluster"])
    smem_bytes = settings["smem_bytes"]
    if not isinstance(smem_bytes, Integral) or not 0 <= int(smem_bytes) <= _MAX_SMEM_BYTES:
        raise InputError(f"smem_bytes must be a whole number of a likely size, not {smem_bytes!r}")

    def build(arch: Arch) -> Plan:
        require_nvidia(name, arch)
        binary = code.binary(arch)
        clusters = cluster or three_sizes("cluster", binary.kernel.required_cluster or 1)
        shapes = Shapes(grid, block, clusters, int(smem_bytes))
        parameters, buffers = bind(binary, arch)
        launch = DriverLaunch(
            binary.cubin, binary.kernel.name, shapes, tuple(parameters), caveats=binary.caveats
        )
        return launch.plan(buffers, arch)

    def remake(_: Arch, changes: dict[str, Any]) -> Workload:
        return launch_workload(name, code, bind, {**settings, **changes})

    return Workload(name, build, remake)


def require_nvidia(name: str, arch: Arch) -> None:
    if not arch.warp:
        raise InputError(
            f"{name} is NVIDIA's code, and {arch.name} has no [warp] section; "
            "use an arch that is, or extends, an NVIDIA GPU"
        )


def three_sizes(what: str, given: Any) -> tuple[int, int, int]:
    """Take a number, up to three numbers, or text such as `16x4`."""
    if isinstance(given, str) and re.fullmatch(r"\d{1,15}(x\d{1,15})*", given):
        given = [int(size) for size in given.split("x")]
    sizes = whole_numbers(f"the {what}", [given] if isinstance(given, Integral) else given)
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1 or max(sizes) > _LIMITS[what]:
        raise InputError(f"the {what} has 1 to 3 sizes from 1 to {_LIMITS[what]:,}, not {sizes}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z
