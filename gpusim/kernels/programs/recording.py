"""The record of a capture, and the plan of its launches on a GPU."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from gpusim.arch import Arch
from gpusim.kernels.library import Attention, Pointwise, Product, Reduction, Transfer
from gpusim.kernels.library.base import Stride
from gpusim.kernels.programs.compiled import Binary, TritonLaunch
from gpusim.kernels.programs.cubins import CubinLaunch
from gpusim.kernels.programs.unmodelled import Span, Unmodelled
from gpusim.support.diagnostics import GpusimError
from gpusim.support.progress import BRIEF_SECONDS, progress_bar
from gpusim.trace.fields import Contents, Node
from gpusim.trace.legality import require_launchable
from gpusim.trace.model import Address
from gpusim.trace.program import Code, Guess, Schedule, Site
from gpusim.trace.workload import Plan

MAX_CALLS = 1_000_000

AnyKernel = (
    Pointwise | Reduction | Product | Attention | Transfer | Unmodelled | TritonLaunch | CubinLaunch
)


class Call(Node):
    """One use of a kernel. A stand-in may become several launches."""

    kernel: Annotated[int, Field(ge=0)]
    """Its index among the recording's kernels."""
    addresses: dict[str, Address]
    op: str
    module: str = ""


class Recording(Node):
    """All that a capture saw."""

    model_config = ConfigDict(ser_json_inf_nan="constants")  # a kernel's argument may be infinite

    name: str
    arch: str
    """The name of the GPU that PyTorch and Triton saw."""
    binaries: dict[str, Binary] = {}
    cubins: dict[str, Contents] = Field(default={}, repr=False)
    kernels: list[Annotated[AnyKernel, Field(discriminator="kind")]]
    calls: list[Call] = Field(max_length=MAX_CALLS)
    guesses: list[Guess] = []
    caveats: list[str] = []
    peak_bytes: Stride = 0

    @model_validator(mode="after")
    def _has_what_it_names(self) -> Self:
        if any(call.kernel >= len(self.kernels) for call in self.calls):
            raise ValueError(f"a call names a kernel beyond its {len(self.kernels)}")
        for kernel in self.kernels:
            if isinstance(kernel, TritonLaunch) and kernel.binary not in self.binaries:
                raise ValueError(f"it lacks the binary of {kernel.name}")
            if isinstance(kernel, CubinLaunch) and kernel.cubin not in self.cubins:
                raise ValueError(f"it lacks the cubin of {kernel.name}")
        return self

    def plan(self, arch: Arch) -> Schedule:
        """Build each distinct kernel once, and put its launches in their places."""
        codes = []
        with progress_bar(f"building the kernels of {self.name}", delay=BRIEF_SECONDS) as advance:
            for kernel in self.kernels:
                codes.append(codes_of(kernel, self.binaries, self.cubins, arch))
                advance(len(codes), len(self.kernels))
        sites = [
            Site(code, call.addresses, call.op, call.module)
            for call in self.calls
            for code in codes[call.kernel]
        ]
        caveats = list(self.caveats)
        if arch.name != self.arch:
            caveats.append(
                f"it was captured for {self.arch}, so its libraries' choices and its "
                "autotuning are those for that GPU"
            )
        return Schedule(
            [site.code.plan.traces[0].at(site.addresses) for site in sites],
            caveats=tuple(caveats),
            sites=sites,
            guesses=self.guesses,
            peak_bytes=self.peak_bytes,
        )


def codes_of(
    kernel: AnyKernel, binaries: Mapping[str, Binary], cubins: Mapping[str, bytes], arch: Arch
) -> list[Code]:
    """Return a kernel's launches on a GPU. One that cannot be built is left unmodelled."""
    if isinstance(kernel, Unmodelled):
        return [_unmodelled(kernel, kernel.reason, arch)]
    fallback = _unmodelled(kernel, "", arch)
    try:
        if isinstance(kernel, TritonLaunch):
            work = kernel.workload(binaries[kernel.binary])
            return [Code(work.plan(arch), "compiled", fallback=fallback, work=work, is_triton=True)]
        if isinstance(kernel, CubinLaunch):
            return [Code(kernel.plan(cubins[kernel.cubin], arch), "compiled", fallback=fallback)]
        plan = kernel.plan(arch)
        require_launchable(plan.traces, arch)
    except (GpusimError, ValidationError) as error:
        return [replace(fallback, reason=str(error), is_triton=isinstance(kernel, TritonLaunch))]
    first, *others = plan.traces
    main = Code(replace(plan, traces=[first]), "stand-in", fallback=fallback)
    return [main, *(Code(Plan([trace]), "stand-in") for trace in others)]


def _unmodelled(kernel: AnyKernel, reason: str, arch: Arch) -> Code:
    if isinstance(kernel, TritonLaunch | CubinLaunch | Unmodelled):
        spans = kernel.spans
    else:
        spans = (Span(name="operands", size_bytes=kernel.useful().bytes),)
    plan = Unmodelled(name=kernel.name, reason=reason, spans=spans).plan(arch)
    return Code(plan, "unmodelled", reason)
