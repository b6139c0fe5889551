"""Takes a cause away where no parameter does, by editing the launch's ops or changing the GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpusim.advice.smaller_gpu import smaller_gpu
from gpusim.arch import Arch, load_arch
from gpusim.results.causes import Cause
from gpusim.results.causes.accesses import VECTOR_BYTES, lane_bytes
from gpusim.support.integers import cdiv
from gpusim.trace import Trace, ops
from gpusim.trace.arithmetic import Operator
from gpusim.trace.editing import edited
from gpusim.trace.fields import Operand

_DEPTH = 4
_MOST_WAYS = 64
_UNEVEN_SHARE = 1 / 4
"""Uneven work is run on this share of the SMs that it kept busy, which hides its longest CTA."""


class Ideal(NamedTuple):
    """A launch and a GPU without a cause. Its time outside launch overhead counts `scale` times."""

    trace: Trace
    arch: Arch
    basis: str
    scale: float = 1.0


def ideal_of(cause: Cause, arch: Arch) -> Ideal | None:
    """Return what to simulate for a cause's absence, or None if that has no meaning."""
    trace = cause.launch.trace
    match cause.kind:
        case "spill":
            return Ideal(_edit(cause, _free), arch, "local memory taking no time")
        case "hot atomics":
            return Ideal(_edit(cause, _free), arch, "those atomics taking no time")
        case "bank conflicts":
            return Ideal(_edit(cause, _free), arch, "no bank conflicts")
        case "strided":
            return Ideal(_packed(cause), arch, "each such tensor laid out along the lanes")
        case "partial writes":
            return Ideal(trace, load_arch(arch, {"l2.partial_ways": 0}), "no reads behind them")
        case "translation":
            free = dict.fromkeys(("tlb.miss_ns", "tlb.miss_interval_ns", "tlb.walk_ns"), 0)
            return Ideal(trace, load_arch(arch, free), "misses of the TLBs taking no time")
        case "unaligned" | "small elements":
            return _widened(cause, arch)
        case "exposed loads":
            basis = f"1/{_DEPTH} of memory's latency, to stand for {_DEPTH} trips' loads in flight"
            return Ideal(trace, _sooner(arch, _DEPTH), basis)
        case "uneven CTAs" | "idle SMs":
            return _spread(cause, arch)
        case "read again from HBM":
            level = "l3" if arch.l3 else "l2"
            growth = f"{_MOST_WAYS // (arch.l3 or arch.l2).ways}x"
            larger = {f"{level}.{key}": growth for key in ("size_bytes", "ways")}
            basis = f"an {level.upper()} {growth} as large, to stand for a better order"
            return Ideal(trace, load_arch(arch, larger), basis)
        case "padding":
            faster = load_arch(arch, {"tensor.flops_16bit": f"{cause.size + 1:.3f}x"})
            return Ideal(trace, faster, "the padding taking no time in the tensor cores")
    return None


def _edit(cause: Cause, change: Callable[[Any], ops.Op]) -> Trace:
    """Change the ops that a cause blames."""
    culprits = {id(record.op) for record in cause.culprits}
    trace = cause.launch.trace
    places = ((name, at, op) for name, x in trace.roles.items() for at, op in enumerate(x.program))
    return edited(trace, {(name, at): change(op) for name, at, op in places if id(op) in culprits})


def _free(op: ops.Op) -> ops.Op:
    if isinstance(op, ops.GlobalAccess):  # It stays, masked, since its token is waited for.
        return op.model_copy(update={"region": op.region.model_copy(update={"valid_rows": 0})})
    if isinstance(op, ops.LaneAccess | ops.SharedAccess):
        return op.model_copy(update={"ideal": "free"})
    return op


def _packed(cause: Cause) -> Trace:
    """Transpose each tensor in units of a row of the access, as `engine.warps.packing` does."""
    trace = cause.launch.trace
    tensors = dict(trace.tensors)

    def change(op: ops.GlobalAccess | ops.LaneAccess) -> ops.Op:
        if isinstance(op, ops.LaneAccess):
            return op.model_copy(update={"ideal": "packed"})
        region = op.region
        run = region.columns
        stride = region.pitch
        if region.per_row or stride <= run:
            return op
        tensor = trace.tensors[region.tensor]
        column_size = cdiv(tensor.elements, stride) * run
        elements = max(cdiv(stride, run) * column_size, tensors[region.tensor].elements)
        tensors[region.tensor] = tensor.model_copy(update={"elements": elements})
        steps: tuple[tuple[Operator, str, Operand, Operand], ...] = (
            ("%", "column", region.offset, stride),
            ("//", "column", "column", run),
            ("*", "column", "column", column_size),
            ("//", "packed", region.offset, stride),
            ("*", "packed", "packed", run),
            ("+", "packed", "packed", "column"),
        )
        per_row = tuple(ops.Arith(operator=x, target=to, a=a, b=b) for x, to, a, b in steps)
        packed = region.model_copy(update={"offset": "packed", "pitch": run, "per_row": per_row})
        return op.model_copy(update={"region": packed})

    return _edit(cause, change).model_copy(update={"tensors": tensors})


def _sooner(arch: Arch, factor: int, more_keys: str = "") -> Arch:
    """Return a GPU whose memory answers sooner. By Little's law, that is as if more were asked."""
    keys = f"l1.miss_latency l2.latency_ns l2.fabric_latency_ns hbm.latency_ns {more_keys}"
    keys += " l3.latency_ns" if arch.l3 else ""
    return load_arch(arch, dict.fromkeys(keys.split(), f"{1 / factor}x"))


def _widened(cause: Cause, arch: Arch) -> Ideal:
    """A vector does the work of several narrow accesses, for one request and one wait.

    If each thread had only one element, as many times fewer CTAs are needed too.
    """
    factor = VECTOR_BYTES // min(lane_bytes(x) or VECTOR_BYTES for x in cause.culprits)
    keys = "l1.request_cycles l1.access_cycles l2.fabric_header_bytes"
    if cause.kind == "small elements":
        keys += " launch.cta_interval_ns launch.warp_interval_ns launch.trigger_ns"
        keys += " launch.cta_latency"
    basis = f"each request costing 1/{factor} of its time, to stand for vectors of {VECTOR_BYTES} B"
    return Ideal(cause.launch.trace, _sooner(arch, factor, keys), basis)


def _spread(cause: Cause, arch: Arch) -> Ideal:
    """Run the launch on a part of the GPU that it fills, and scale that up to the whole."""
    trace = cause.launch.trace
    if cause.kind == "uneven CTAs":
        wanted = round(arch.sm.count * (1 - cause.size) * _UNEVEN_SHARE)
    else:
        resident = min(cause.launch.occupancy.ctas, cdiv(trace.ctas, arch.sm.count))
        wanted = cdiv(trace.ctas, resident * cdiv(trace.ctas, resident * arch.sm.count))
    smaller = smaller_gpu(arch, wanted, trace.cluster)
    basis = (
        f"the work filling {smaller.sm.count} SMs and their share of the memory system, and "
        f"scaled to all {arch.sm.count}"
    )
    return Ideal(trace, smaller, basis, smaller.sm.count / arch.sm.count)
