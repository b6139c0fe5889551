"""The workload of one launch, whichever way its code and its arguments were given."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from gpusim.arch import Arch
from gpusim.frontends.cuda.code import Binary, Code
from gpusim.frontends.cuda.names import short_name
from gpusim.frontends.sass.constants import Shapes
from gpusim.frontends.sass.launch import Buffer, plan_launch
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


def launch_workload(name: str, code: Code, bind: Bind, settings: Mapping[str, Any]) -> Workload:
    """Return a launch with these `SETTINGS`, which studies can change. `cluster` may be None."""
    for key in settings:
        if key not in SETTINGS:
            raise unknown(f"{name} parameter", key, SETTINGS)
    grid = _three_sizes("grid", settings["grid"])
    block = _three_sizes("block", settings["block"])
    cluster = None if settings["cluster"] is None else _three_sizes("cluster", settings["cluster"])
    smem_bytes = settings["smem_bytes"]
    if not isinstance(smem_bytes, Integral) or not 0 <= int(smem_bytes) <= _MAX_SMEM_BYTES:
        raise InputError(f"smem_bytes must be a whole number of a likely size, not {smem_bytes!r}")

    def build(arch: Arch) -> Plan:
        if not arch.warp:
            raise InputError(
                f"{name} is NVIDIA's code, and {arch.name} has no [warp] section; "
                "use an arch that is, or extends, an NVIDIA GPU"
            )
        binary = code.binary(arch)
        clusters = cluster or _three_sizes("cluster", binary.kernel.required_cluster or 1)
        return _plan(binary, Shapes(grid, block, clusters, int(smem_bytes)), bind, arch)

    def remake(_: Arch, changes: dict[str, Any]) -> Workload:
        return launch_workload(name, code, bind, {**settings, **changes})

    return Workload(name, build, remake)


def _plan(binary: Binary, shapes: Shapes, bind: Bind, arch: Arch) -> Plan:
    """Plan the launch under the kernel's short name."""
    symbol = binary.kernel.name
    name = short_name(symbol)
    parameters, buffers = bind(binary, arch)
    taken = {*_OWN_NAMES, *(variable.name for variable in binary.kernel.variables)}
    buffers = [
        replace(x, name=f"{x.name}@{x.address:#x}") if x.name in taken else x for x in buffers
    ]
    try:
        plan = plan_launch(binary.cubin, symbol, shapes, parameters, buffers, arch)
    except InputError as error:
        raise InputError(str(error).replace(symbol, name)) from None
    return replace(
        plan,
        traces=[trace.model_copy(update={"name": name}) for trace in plan.traces],
        parameters={
            "grid": list(shapes.grid),
            "block": list(shapes.block),
            "cluster": list(shapes.cluster),
            "smem_bytes": shapes.dynamic_smem_bytes,
        },
        caveats=plan.caveats + binary.caveats,
    )


def _three_sizes(what: str, given: Any) -> tuple[int, int, int]:
    """Take a number, up to three numbers, or text such as `16x4`."""
    if isinstance(given, str) and re.fullmatch(r"\d{1,15}(x\d{1,15})*", given):
        given = [int(size) for size in given.split("x")]
    sizes = whole_numbers(f"the {what}", [given] if isinstance(given, Integral) else given)
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1 or max(sizes) > _LIMITS[what]:
        raise InputError(f"the {what} has 1 to 3 sizes from 1 to {_LIMITS[what]:,}, not {sizes}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z
