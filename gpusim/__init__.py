"""gpusim: how long will this GPU kernel take, and why?

Names are imported when first used, so that what needs no engine starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusim.arch import Arch, load_arch
    from gpusim.calibration import validate
    from gpusim.diagnostics import DoesNotFitError, Finding, GpusimError, InputError, KernelError
    from gpusim.engine import Device, simulate
    from gpusim.integers import cdiv
    from gpusim.kernels import load_workload, workload
    from gpusim.layout import Layout, LinearLayout, Swizzle, SwizzledLayout, parse_layout
    from gpusim.results import Result
    from gpusim.rules.banks import bank_conflicts
    from gpusim.rules.coalescing import coalesce
    from gpusim.rules.occupancy import occupancy
    from gpusim.rules.tensor_map import TensorMap
    from gpusim.trace import (
        Kernel,
        Trace,
        Workload,
        kernel,
        load_trace,
        maximum,
        minimum,
        save_trace,
        where,
    )
    from gpusim.trace.addresses import export_addresses, import_addresses

__version__ = "0.1.0"

US = 1_000_000
"""A microsecond on the clock of a Device's SimPy environment."""

_HOMES = {
    "arch": ("Arch", "load_arch"),
    "calibration": ("validate",),
    "diagnostics": ("DoesNotFitError", "Finding", "GpusimError", "InputError", "KernelError"),
    "engine": ("Device", "simulate"),
    "integers": ("cdiv",),
    "kernels": ("load_workload", "workload"),
    "layout": ("Layout", "LinearLayout", "Swizzle", "SwizzledLayout", "parse_layout"),
    "results": ("Result",),
    "rules.banks": ("bank_conflicts",),
    "rules.coalescing": ("coalesce",),
    "rules.occupancy": ("occupancy",),
    "rules.tensor_map": ("TensorMap",),
    "trace": ("Kernel", "Trace", "Workload", "kernel", "load_trace", "save_trace"),
    "trace.addresses": ("export_addresses", "import_addresses"),
    "trace.values": ("maximum", "minimum", "where"),
}

__all__ = [
    "US", "Arch", "Device", "DoesNotFitError", "Finding", "GpusimError", "InputError", "Kernel",
    "KernelError", "Layout", "LinearLayout", "Result", "Swizzle", "SwizzledLayout", "TensorMap",
    "Trace", "Workload", "bank_conflicts", "cdiv", "coalesce", "export_addresses",
    "import_addresses", "kernel", "load_arch", "load_trace", "load_workload", "maximum", "minimum",
    "occupancy", "parse_layout", "save_trace", "simulate", "validate", "where", "workload",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"gpusim.{module}"), name)
    raise AttributeError(f"module 'gpusim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
