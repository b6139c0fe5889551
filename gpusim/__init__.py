"""gpusim: how long will this GPU kernel take, and why?

Names are imported when first used, so that what needs no engine starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusim.arch import Arch, load_arch
    from gpusim.calibration import calibrate, compare, validate
    from gpusim.checker import check
    from gpusim.engine import Device, simulate
    from gpusim.frontends.tileir import Tokens, verify_tokens
    from gpusim.frontends.triton.launch.arguments import TensorSpec
    from gpusim.kernels import load_workload, workload
    from gpusim.layout import (
        Layout,
        LinearLayout,
        Swizzle,
        SwizzledLayout,
        equivalent,
        injective,
        is_tractable,
        parse_layout,
        to_linear,
        to_strided,
        tuple_morphism,
    )
    from gpusim.layout.relations import to_relation
    from gpusim.profiles import read_profile
    from gpusim.report.pictures import draw
    from gpusim.report.sweep_plots import plot_sweep
    from gpusim.results import Result
    from gpusim.rules.banks import bank_conflicts
    from gpusim.rules.budget import budget, register_cap
    from gpusim.rules.coalescing import coalesce
    from gpusim.rules.conversions import convert_layout, gather_layout
    from gpusim.rules.mma_descriptor import MatrixDescriptor, matrix_descriptors
    from gpusim.rules.occupancy import occupancy
    from gpusim.rules.swizzles import check_banks
    from gpusim.rules.tma.agreement import check_agreement
    from gpusim.rules.tma.dumps import parse_tensor_map
    from gpusim.rules.tma.im2col import Im2colMap
    from gpusim.rules.tma.plan import plan_tma
    from gpusim.rules.tma.tiled import TensorMap
    from gpusim.rules.tmem import TmemAccess, tmem_allocation
    from gpusim.study import (
        diff,
        fallback_cost,
        from_triton,
        needless_order,
        pruner,
        sensitivity,
        sweep,
        tune,
    )
    from gpusim.support.diagnostics import (
        DoesNotFitError,
        Finding,
        GpusimError,
        InputError,
        KernelError,
    )
    from gpusim.support.integers import cdiv
    from gpusim.trace import (
        Kernel,
        Trace,
        Workload,
        kernel,
        load_trace,
        maximum,
        minimum,
        remap_xcd,
        save_trace,
        where,
    )
    from gpusim.trace.addresses import export_addresses, import_addresses

__version__ = "0.1.0"

US = 1_000_000
"""A microsecond on the clock of a Device's SimPy environment."""

_HOMES = {
    "arch": "Arch load_arch",
    "calibration": "calibrate compare validate",
    "checker": "check",
    "support.diagnostics": "DoesNotFitError Finding GpusimError InputError KernelError",
    "engine": "Device simulate",
    "support.integers": "cdiv",
    "kernels": "load_workload workload",
    "layout": "Layout LinearLayout Swizzle SwizzledLayout equivalent injective is_tractable "
    "parse_layout to_linear to_strided tuple_morphism",
    "layout.relations": "to_relation",
    "profiles": "read_profile",
    "report.pictures": "draw",
    "report.sweep_plots": "plot_sweep",
    "results": "Result",
    "rules.banks": "bank_conflicts",
    "rules.budget": "budget register_cap",
    "rules.coalescing": "coalesce",
    "rules.conversions": "convert_layout gather_layout",
    "rules.mma_descriptor": "MatrixDescriptor matrix_descriptors",
    "rules.occupancy": "occupancy",
    "rules.swizzles": "check_banks",
    "rules.tma.agreement": "check_agreement",
    "rules.tma.dumps": "parse_tensor_map",
    "rules.tma.im2col": "Im2colMap",
    "rules.tma.plan": "plan_tma",
    "rules.tma.tiled": "TensorMap",
    "rules.tmem": "TmemAccess tmem_allocation",
    "study": "diff fallback_cost from_triton needless_order pruner sensitivity sweep tune",
    "frontends.tileir": "Tokens verify_tokens",
    "trace": "Kernel Trace Workload kernel load_trace maximum minimum remap_xcd save_trace where",
    "trace.addresses": "export_addresses import_addresses",
    "frontends.triton.launch.arguments": "TensorSpec",
}

__all__ = [
    "US",
    "Arch",
    "Device",
    "DoesNotFitError",
    "Finding",
    "GpusimError",
    "Im2colMap",
    "InputError",
    "Kernel",
    "KernelError",
    "Layout",
    "LinearLayout",
    "MatrixDescriptor",
    "Result",
    "Swizzle",
    "SwizzledLayout",
    "TensorMap",
    "TensorSpec",
    "TmemAccess",
    "Tokens",
    "Trace",
    "Workload",
    "bank_conflicts",
    "budget",
    "calibrate",
    "cdiv",
    "check",
    "check_agreement",
    "check_banks",
    "coalesce",
    "compare",
    "convert_layout",
    "diff",
    "draw",
    "equivalent",
    "export_addresses",
    "fallback_cost",
    "from_triton",
    "gather_layout",
    "import_addresses",
    "injective",
    "is_tractable",
    "kernel",
    "load_arch",
    "load_trace",
    "load_workload",
    "matrix_descriptors",
    "maximum",
    "minimum",
    "needless_order",
    "occupancy",
    "parse_layout",
    "parse_tensor_map",
    "plan_tma",
    "plot_sweep",
    "pruner",
    "read_profile",
    "register_cap",
    "remap_xcd",
    "save_trace",
    "sensitivity",
    "simulate",
    "sweep",
    "tmem_allocation",
    "to_linear",
    "to_relation",
    "to_strided",
    "tune",
    "tuple_morphism",
    "validate",
    "verify_tokens",
    "where",
    "workload",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"gpusim.{module}"), name)
    raise AttributeError(f"module 'gpusim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
