"""Finds the rule for a call. An op that has none is timed by the bytes of its tensors."""

from pydantic import ValidationError

from gpusim.capturing.ops import elementwise, lists
from gpusim.capturing.ops.calls import RULES, Launch, NoRuleError, OpCall, Rule, addresses
from gpusim.kernels.programs.unmodelled import Span, Unmodelled

_MOST_SPANS = 32


def launches_of(call: OpCall) -> list[Launch]:
    if not any(view.elements for view in (*call.inputs, *call.outputs)):
        return []
    try:
        if not all(view.elements for view in call.inputs) and call.name != "cat":
            return [elementwise.fill(view) for view in call.outputs if view.elements]
        return list(_rule_for(call)(call))
    except NoRuleError as error:
        return [_unmodelled(call, str(error))]
    except ValidationError:
        return [_unmodelled(call, "its sizes are beyond those of its stand-in")]


def _rule_for(call: OpCall) -> Rule:
    if call.name in RULES:
        return RULES[call.name]
    if call.name.startswith(("_foreach_", "_fused_")) and isinstance(call["self"], list):
        return lists.apply_to_lists
    if call.is_pointwise or call.is_random:
        return elementwise.pointwise_op
    raise NoRuleError("gpusim has no stand-in for it")


def _unmodelled(call: OpCall, reason: str) -> Launch:
    views = {f"in{at}": x for at, x in enumerate(call.inputs[:_MOST_SPANS])}
    views |= {f"out{at}": x for at, x in enumerate(call.outputs[:_MOST_SPANS])}
    spans = (
        Span(name=name, size_bytes=view.bytes, is_written=name.startswith("out"))
        for name, view in views.items()
    )
    return Launch(Unmodelled(name=call.name, reason=reason, spans=tuple(spans)), addresses(**views))
