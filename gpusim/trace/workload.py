"""Workloads: functions from a GPU to the launches that do a job on it."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.rules.architectures import suits
from gpusim.support.defaults import Timing
from gpusim.support.diagnostics import GpusimError, InputError, unknown
from gpusim.support.integers import round_up
from gpusim.trace.builder import Kernel
from gpusim.trace.model import Trace

Launches = Trace | Kernel | Sequence[Trace | Kernel]

MACHINE_CODE = "machine-code"
TTGIR = "ttgir"
"""The families of compiled kernels, by what times them."""
DEFAULT_GEMM = "default_gemm"
"""The family of the GEMMs whose tile gpusim chose. They are scored against cuBLAS."""
ALIGNED = 16
"""Compilers make vectors of accesses whose sizes and addresses are multiples of this."""
_LEAST_PADDED = 64
"""A smaller size would grow too much by being padded."""


def padded_sizes(sizes: Mapping[str, Any]) -> dict[str, int]:
    """Return the next multiple of `ALIGNED` for each large whole number that is none."""
    return {
        name: round_up(size, ALIGNED)
        for name, size in sizes.items()
        if type(size) is int and size >= _LEAST_PADDED and size % ALIGNED
    }


@dataclass(frozen=True)
class Useful:
    """The least arithmetic and traffic that a job needs, against which waste is counted."""

    flops: int
    bytes: int


@dataclass(frozen=True)
class Plan:
    """A workload's launches for one GPU, with what is known about them."""

    traces: list[Trace]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The parameters as given, with the defaults that were chosen for this GPU."""
    family: str | None = None
    """The measured family that these launches belong to, if any."""
    useful: Useful | None = None
    caveats: tuple[str, ...] = ()
    """What had to be estimated to make the launches."""
    machine_code: "Callable[[], Plan] | None" = None
    """Plans the same launches as machine programs. That takes a while, so `timed` calls it."""
    compiled_with: Mapping[str, int] = field(default_factory=dict)
    """The options and constants of a compiled kernel that may tune it. `changed` takes them."""
    fixed_grid: Sequence[int] | None = None
    """The grid, if it was given as numbers and `changed` takes another as `grid`."""
    aligned: "Callable[[], tuple[list[str], Plan] | None] | None" = None
    """Compiles the launch with its sizes and pointers aligned, if any is not, and lists how."""
    source: object = field(default=None, repr=False)
    """For the checker: a Triton launch as its front end keeps it, or a cuTile kernel's Tile IR."""

    def timed(self, arch: Arch, timing: Timing = "auto") -> "Plan":
        """Return the plan in which each trace has the machine code that is to time it, if any.

        By default that is so on Hopper, where it was measured to be the more accurate.
        """
        if timing not in get_args(Timing):
            raise unknown("timing", timing, get_args(Timing))
        if self.aligned or self.source:  # They hold the user's code, which a timed plan must not.
            return replace(self, aligned=None, source=None).timed(arch, timing)
        if timing == "ttgir":
            traces = [trace.with_machine_code(None) for trace in self.traces]
            family = TTGIR if any(trace.machine_code for trace in self.traces) else self.family
            return replace(self, traces=traces, family=family, machine_code=None)
        if self.machine_code is None or (timing == "auto" and not arch.has("wgmma")):
            if timing != "auto" and not all(trace.timed.machine for trace in self.traces):
                raise InputError("this workload has no cubin, so its machine code cannot time it")
            return replace(self, machine_code=None)
        try:
            machine = self.machine_code()
        except InputError as error:
            if timing != "auto":
                raise
            return self.despite(error, arch)
        traces = list(map(Trace.with_machine_code, self.traces, machine.traces))
        return Plan(traces, self.parameters, machine.family, self.useful, machine.caveats)

    def persisting(self, tensor: str, hit_ratio: float) -> "Plan":
        """Return the plan with an access policy window over a tensor, in all its forms."""
        if type(self) is not Plan:
            raise InputError("a window is set on one workload's tensor, not in a whole program")
        if tensor not in (names := footprint(self.traces)):
            raise unknown("tensor", tensor, names)
        machine_code = self.machine_code
        return replace(
            self,
            traces=[trace.persisting(tensor, hit_ratio) for trace in self.traces],
            machine_code=machine_code and (lambda: machine_code().persisting(tensor, hit_ratio)),
            aligned=None,
        )

    def despite(self, error: GpusimError, arch: Arch) -> "Plan":
        """Return the plan without its machine code, which this error kept from running."""
        caveat = f"it is timed from its TTGIR, since its machine code cannot run: {error}"
        return replace(self.timed(arch, "ttgir"), caveats=(*self.caveats, caveat))


@dataclass(frozen=True)
class Workload:
    """A job that can be launched on any GPU. Calling it with a GPU returns its traces.

    Get one from `gpusim.workload`, `load_workload` or `from_triton`, or by calling a function that
    is decorated with `gpusim.kernel`.
    """

    name: str
    """The name under which results show it."""
    build: Callable[[Arch], Launches | Plan]
    """Makes the launches for a GPU, in order."""
    remake: "Callable[[Arch, dict[str, Any]], Workload] | None" = None
    """Implements `changed`. It is None if the workload takes no parameters."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The values of the parameters that were not given, and are the same on every GPU."""
    rebuild: "Callable[[dict[str, Any]], Workload] | None" = None
    """Implements `varied`, if the workload chooses some tuning parameters itself."""
    choices: Callable[[Arch], Mapping[str, Sequence[Any]]] = lambda _: {}
    """Gives, for a GPU, the values worth trying for each tuning parameter that was not given."""

    def varied(self, arch: ArchLike, **parameters: Any) -> "Workload":
        """Return the workload as if made with these parameters, with its tuning chosen anew.

        Raises InputError if it does not take them.
        """
        if not parameters:
            return self
        return self.rebuild(parameters) if self.rebuild else self.changed(arch, **parameters)

    def settings(self, arch: ArchLike) -> dict[str, Any]:
        """Return the value on a GPU of every parameter that `changed` can change."""
        return {**self.defaults, **self.plan(arch).parameters} if self.remake else {}

    def changed(self, arch: ArchLike, **parameters: Any) -> "Workload":
        """Return the workload with these parameters, keeping the tuning chosen for `arch`.

        Raises InputError if it does not take them.
        """
        if self.remake is None:
            raise InputError(f"{self.name} is a finished trace, and takes no parameters")
        return self.remake(as_arch(arch), parameters)

    def persisting(self, tensor: str, hit_ratio: float = 1.0) -> "Workload":
        """Return the workload with a tensor kept in L2, as by CUDA's access policy window.

        The share `hit_ratio` of its lines persists, as far as `l2.persisting_bytes` has room, and
        the others are evicted first. An access with a hint of its own keeps that.
        """
        if not (isinstance(hit_ratio, int | float) and 0 < hit_ratio <= 1):
            raise InputError(f"a hit ratio is above 0 and at most 1, not {hit_ratio!r}")
        window = tensor, hit_ratio
        remake, rebuild = self.remake, self.rebuild
        return replace(
            self,
            build=lambda arch: self.plan(arch).persisting(*window),
            remake=remake and (lambda arch, changes: remake(arch, changes).persisting(*window)),
            rebuild=rebuild and (lambda changes: rebuild(changes).persisting(*window)),
        )

    def plan(self, arch: ArchLike) -> Plan:
        """Return the launches for a GPU, together with the parameters that were chosen for it."""
        gpu = as_arch(arch)
        built = self.build(gpu)
        return built if isinstance(built, Plan) else _plan_of(built, gpu, {})

    def __call__(self, arch: ArchLike) -> list[Trace]:
        """Return the launches for a GPU, in order."""
        gpu = as_arch(arch)
        return self.plan(gpu).timed(gpu).traces


WorkloadLike = Workload | Launches | Callable[[Arch], Launches]


def kernel(function: Callable[..., Launches | Workload]) -> Callable[..., Workload]:
    """Turn `function(arch, **parameters)` into a maker of workloads.

    The function gets an `Arch`, and returns a `Kernel`, a `Trace`, a list of them or a workload.
    Calling the decorated function with the other parameters returns a `Workload`, whose parameters
    sweeps and tuning can change. An unknown parameter raises InputError. They can also change
    the parameters of a workload that the function returns, such as a Triton launch's `num_warps`.
    """

    known = dict(list(inspect.signature(function).parameters.items())[1:])
    defaults = {name: x.default for name, x in known.items() if x.default is not x.empty}

    def foreign(names: Iterable[str]) -> list[str]:
        takes_any = any(x.kind is x.VAR_KEYWORD for x in known.values())
        return [] if takes_any else [name for name in names if name not in known]

    def made(given: Sequence[Any], named: dict[str, Any], inner: dict[str, Any]) -> Workload:
        """`inner` holds changes to the workload that the function returns."""
        parameters = dict(zip(known, given, strict=False)) | named

        def build(arch: Arch) -> Plan:
            built = function(arch, *given, **named)
            if isinstance(built, Workload):
                plan = (built.changed(arch, **inner) if inner else built).plan(arch)
                return replace(plan, parameters=parameters | inner)
            return _plan_of(built, arch, parameters)

        def remake(arch: Arch, changes: dict[str, Any]) -> Workload:
            passed = {name: changes[name] for name in foreign(changes)}
            own = {name: x for name, x in changes.items() if name not in passed}
            for name, value in passed.items():
                if not _takes(function(arch, **parameters | own), arch, name, value):
                    raise unknown(f"{function.__name__} parameter", name, known)
            return made((), parameters | own, inner | passed)

        return Workload(function.__name__, build, remake, defaults)

    @functools.wraps(function)
    def bind(*given: Any, **named: Any) -> Workload:
        for name in foreign(named):
            raise unknown(f"{function.__name__} parameter", name, known)
        return made(given, named, {})

    bind.is_kernel = True  # type: ignore[attr-defined]
    return bind


def _takes(built: Launches | Workload, arch: Arch, name: str, value: Any) -> bool:
    try:
        return isinstance(built, Workload) and bool(built.changed(arch, **{name: value}))
    except InputError:
        return False


def as_workload(work: WorkloadLike) -> Workload:
    """Return a workload for whatever stands for one: launches, or a function that makes them."""
    if isinstance(work, Workload):
        return work
    if callable(work):
        if getattr(work, "is_kernel", False):
            raise InputError(f"call {work.__name__}(...) with its parameters to get a workload")
        return Workload(getattr(work, "__name__", "kernel"), work)
    traces = _traces(work)
    return Workload(traces[0].name if traces else "nothing", lambda _: traces)


def _plan_of(launches: Launches, arch: Arch, parameters: Mapping[str, Any]) -> Plan:
    """Plan finished launches, which may hold machine code that was compiled for another GPU."""
    traces = _traces(launches)
    architectures = {machine.architecture for trace in traces if (machine := trace.timed.machine)}
    caveats = tuple(
        f"the code's order and stall counts are those of {name}, not of {arch.name}'s architecture"
        for name in sorted(architectures)
        if not suits(name, arch)
    )
    return Plan(traces, parameters, caveats=caveats)


def _traces(launches: object) -> list[Trace]:
    items: Sequence[Any] = launches if isinstance(launches, list | tuple) else [launches]
    for item in items:
        if not isinstance(item, Trace | Kernel):
            raise InputError(
                "expected a workload (see gpusim.workload), a Kernel, a Trace or a list of them, "
                f"not {type(item).__name__}"
            )
    return [item.trace() if isinstance(item, Kernel) else item for item in items]


class Allocator:
    """Gives tensors addresses as a caching allocator would. A name keeps its memory."""

    SMALL_BLOCK = 512
    LARGE_BLOCK = 2 << 20

    def __init__(self) -> None:
        self.end = self.LARGE_BLOCK
        self._blocks: dict[str, tuple[int, int]] = {}

    def place(self, traces: Iterable[Trace], arch: Arch | None = None) -> dict[str, int]:
        """Return each tensor's address. One that has outgrown its block moves to a new one."""
        sizes = footprint(traces, arch)
        for name, size in sizes.items():
            if size > self._blocks.get(name, (0, 0))[1]:
                block = self.LARGE_BLOCK if size > self.LARGE_BLOCK // 2 else self.SMALL_BLOCK
                self._blocks[name] = (round_up(self.end, block), round_up(size, block))
                self.end = sum(self._blocks[name])
        return {name: self._blocks[name][0] for name in sizes}


def footprint(traces: Iterable[Trace], arch: Arch | None = None) -> dict[str, int]:
    """Return the bytes of each tensor. Given a GPU, count all its copies of local memory."""
    sizes: dict[str, int] = {}
    for trace in traces:
        for name, tensor in trace.tensors.items():
            sizes[name] = max(sizes.get(name, 0), tensor.bytes_on(arch) if arch else tensor.bytes)
    return sizes
