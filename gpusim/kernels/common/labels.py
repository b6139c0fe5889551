"""Names a built-in kernel's ops by what they do, since its source lines are not the user's."""

from gpusim.trace import Trace, ops
from gpusim.trace.ops import effects

_VERBS = {"read": "load of", "write": "store to", "update": "atomic on"}
_ACTIVITIES = {
    ops.Activity.TENSOR_CORES: "wait for MMAs",
    ops.Activity.TENSOR_MEMORY: "use of tensor memory",
    ops.Activity.SHARED_MEMORY: "shuffles",
    ops.Activity.WAITING_FOR_LOADS: "wait for loads",
    ops.Activity.STORES: "wait for stores",
    ops.Activity.WAITING_TO_ALLOCATE: "wait for tensor memory",
}


def labelled(trace: Trace) -> Trace:
    """Return the trace with a description as the `source` of each op."""
    roles = {
        name: role.model_copy(update={"program": tuple(_labelled(x, trace) for x in role.program)})
        for name, role in trace.roles.items()
    }
    return trace.model_copy(update={"roles": roles})


def _labelled(op: ops.Op, trace: Trace) -> ops.Op:
    return op.model_copy(update={"source": f"the {_description(op, trace)}"})


def _description(op: ops.Op, trace: Trace) -> str:
    traits = ops.traits(op)
    if traits.tensor:
        return f"{_VERBS[traits.tensor.mode]} {trace.tensor_of(op)}"
    if traits.mma_dtypes:
        return "MMAs"
    for use in traits.shared_uses:
        return f"{_VERBS['write' if use.writes else 'read']} {use.slot.buffer}"
    if isinstance(traits.effect, effects.WaitPhase):
        return f"wait on {traits.effect.barrier.barriers}"
    return _ACTIVITIES.get(traits.activity, traits.activity.value)
