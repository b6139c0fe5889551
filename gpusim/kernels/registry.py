"""Built-in workloads by name."""

from typing import Any

from pydantic import ValidationError

from gpusim.arch import Arch
from gpusim.diagnostics import unknown
from gpusim.files.validation import invalid
from gpusim.kernels.gemm import Gemm
from gpusim.kernels.grouped_gemm import GroupedGemm
from gpusim.kernels.movement import Copy, Gather, Transpose
from gpusim.kernels.paged_attention import PagedAttention
from gpusim.kernels.parameters import Description
from gpusim.kernels.pressure import RegisterLadder
from gpusim.kernels.ragged_attention import RaggedAttention
from gpusim.kernels.tma_stream import TmaStream
from gpusim.trace import Workload

WORKLOADS: dict[str, type[Description]] = {
    "gemm": Gemm,
    "grouped_gemm": GroupedGemm,
    "paged_attention": PagedAttention,
    "ragged_attention": RaggedAttention,
    "tma_stream": TmaStream,
    "copy": Copy,
    "gather": Gather,
    "transpose": Transpose,
    "register_ladder": RegisterLadder,
}


def workload(name: str, /, **parameters: Any) -> Workload:
    """A built-in workload. Tuning parameters that are left out are chosen for the GPU."""
    if not isinstance(name, str) or name not in WORKLOADS:
        raise unknown("workload", name, WORKLOADS)
    description = WORKLOADS[name]
    for key in parameters:
        if key not in description.model_fields:
            raise unknown(f"{name} parameter", key, description.model_fields)
    try:
        described = description(**parameters)
    except ValidationError as error:
        raise invalid(error, name) from None

    def remake(arch: Arch, changes: dict[str, Any]) -> Workload:
        """A compiler's figures hold only for the kernel that they came from."""
        chosen = dict(described.plan(arch).parameters) | parameters
        kept = {key: x for key, x in chosen.items() if key not in ("registers", "smem_bytes")}
        return workload(name, **kept | changes)

    return Workload(name, described.plan, remake)
