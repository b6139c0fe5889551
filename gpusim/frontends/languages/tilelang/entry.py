"""`from_tilelang`: a call of a TileLang kernel."""

from typing import Any

from gpusim.arch import Arch
from gpusim.frontends.languages.releases import TILELANG
from gpusim.trace.workload import Plan, Workload


def from_tilelang(kernel: Any, /, *args: Any, **kwargs: Any) -> Workload:
    """Return the call `kernel(*args, **kwargs)` of a TileLang kernel as a workload.

    The kernel is compiled for whichever GPU the workload is simulated on, so none need be present.
    The compiler's errors, and arguments that do not suit the kernel, are raised then.

    Args:
        kernel: A `T.prim_func`, a compiled kernel, or a `@tilelang.jit` function of either style.
            Its `out_idx`, `pass_configs` and `compile_flags` apply.
        *args: The kernel's arguments: tensors as for `from_triton`, numbers, or None for a null
            pointer. Outputs are allocated, and so is any tensor that is left out and whose shape
            is known. A `@tilelang.jit` function that returns a kernel takes its own arguments
            first, and from the first tensor on, those of that kernel.
        **kwargs: The same by name, and the values of dynamic sizes that no tensor gives.

    Raises:
        InputError: No supported release of TileLang is installed, `kernel` is none of its kernels,
            or a tensor's description is not valid.
    """
    TILELANG.require()
    from gpusim.frontends.languages.tilelang import arguments, forms, launches

    request = forms.request_of(kernel, args, kwargs)

    def build(arch: Arch) -> Plan:
        program = request.program(arch)
        given = arguments.bind(program, request.args, request.kwargs)
        return launches.call_of(program, given, arch).workload().plan(arch)

    return Workload(request.name, build)
