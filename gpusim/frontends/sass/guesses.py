"""What the shape of the code says about unknown data, and about a test of an mbarrier."""

from collections.abc import Iterator
from typing import Any

from gpusim.frontends.sass.constants import BANK_BYTES
from gpusim.frontends.sass.expressions import Expression, compute, invert, names_in
from gpusim.frontends.sass.flow import Flow
from gpusim.frontends.sass.meaning import Meaning
from gpusim.trace import lane_arithmetic as lanes
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import TRUE, Operator, Rounding

_ORDINARY = lanes.float_word(0.03125, Rounding.NEAREST)
"""A float that is neither zero, huge, tiny nor negative, which is what fast paths are made for. It
is small, since data lies around zero, and so it leaves a ladder of thresholds half way down."""
_SINE_TABLE = "__cudart_sin_cos_coeffs"
_DEEPEST = 4
_FURTHEST = 200
"""The most instructions that are looked through."""


def is_usually_taken(flow: Flow, at: int) -> bool:
    """Say which way a conditional branch commonly goes. The first rule that applies decides.

    1. It avoids a call or a trap that follows at once, as a division's slow path is.
    2. A float that it compares with a constant is an ordinary one, as in a sine's fast path.
    3. A loop that has no other way out ends.
    4. It is not taken, so the code that it could skip runs.
    """
    step = flow.steps[at]
    if step.meaning.flow != "branch":
        return False
    (target,) = step.jumps
    if _is_rare(flow, target) != _is_rare(flow, at + 1):
        return _is_rare(flow, at + 1)
    if target > at and (verdict := _with_ordinary_floats(flow, at, step.guard)) is not None:
        return verdict == TRUE
    return target > at and _is_only_way_out(flow, at, target)


def _is_rare(flow: Flow, at: int) -> bool:
    for _ in range(_FURTHEST):
        step = flow.steps[at]
        if step.meaning.flow != "next" and step.guard != TRUE:
            return False
        if flow.listing.instructions[at].opcode in ("CALL", "BPT"):
            return True
        if step.meaning.fields.get("action") == "wait" or len(step.successors) != 1:
            return False
        (at,) = step.successors
    return False


def _with_ordinary_floats(flow: Flow, at: int, value: Expression, depth: int = 0) -> int | None:
    """Evaluate a predicate that comes from comparing a float with a constant, or return None.

    ptxas may have made the comparison long before, and kept its verdict in a register.
    """
    if isinstance(value, int):
        return value
    if isinstance(value, str):
        earlier = flow.last_write(value, at) if depth < _DEEPEST else None
        formula = None if earlier is None else dict(flow.steps[earlier].meaning.results).get(value)
        if earlier is None or formula is None:
            return None
        return _with_ordinary_floats(flow, earlier, formula, depth + 1)
    if value.operator == Operator.FLOAT_COMPARE:
        if not any(isinstance(word, int) for word in value.operands[:2]):
            return None
        words = [word if isinstance(word, int) else _ORDINARY for word in value.operands]
    elif value.operator in (Operator.LOGIC, Operator.COMPARE, Operator.COMPARE_SIGNED):
        known = [_with_ordinary_floats(flow, at, operand, depth) for operand in value.operands]
        words = [word for word in known if word is not None]
    else:
        return None
    result = compute(value.operator, *words) if len(words) == len(value.operands) else None
    return result if isinstance(result, int) else None


def _is_only_way_out(flow: Flow, at: int, target: int) -> bool:
    loops = [
        (step.jumps[0], end)
        for end, step in flow.steps.items()
        if step.meaning.flow == "branch" and step.jumps and step.jumps[0] <= at < end
    ]
    if not loops:
        return False
    start, end = min(loops, key=lambda loop: loop[1] - loop[0])
    ways_out = [
        position
        for position in range(start, end + 1)
        if position in flow.steps
        and flow.steps[position].meaning.flow == "branch"
        and any(not start <= to <= end for to in flow.steps[position].successors)
    ]
    return target > end and ways_out == [at]


def pin_table_lookups(flow: Flow) -> None:
    """Let an fp64 sine read the first row of its table, since its quadrant is not computed."""
    pointers = {
        f"c{bank * BANK_BYTES + offset}": f"c{bank * BANK_BYTES + offset + 4}"
        for variable in flow.listing.variables
        if variable.name == _SINE_TABLE
        for bank, offset in variable.references
    }
    for at, step in flow.steps.items():
        if pointers and flow.listing.instructions[at].has("CONSTANT"):
            for low in pointers.keys() & _origins(flow, at, step.meaning.inputs["low"], 2):
                step.meaning.inputs |= {"low": low, "high": pointers[low]}


def _origins(flow: Flow, at: int, value: Any, depth: int) -> Iterator[str]:
    """Yield what a value reads, by way of up to `depth` instructions that stand before it."""
    for name in names_in(value):
        yield name
        if depth and not name.startswith("c"):
            for earlier in range(at - 1, -1, -1):
                meaning = flow.steps[earlier].meaning if earlier in flow.steps else Meaning()
                if name in (results := dict(meaning.results)) or name in meaning.loaded:
                    yield from _origins(flow, earlier, results.get(name, 0), depth - 1)
                    break


def only_polls(flow: Flow, at: int) -> bool:
    """Say whether a warp whose test of an mbarrier fails does nothing but test it again."""
    (result,) = flow.steps[at].meaning.loaded
    seen: set[int] = set()
    while at not in seen and len(seen) < _FURTHEST:
        seen.add(at)
        step = flow.steps[at]
        meaning = step.meaning
        if result in dict(meaning.results):
            return False
        tests_again = meaning.action is ops.MbarrierTest and meaning.loaded == (result,)
        if step.guard == result or meaning.action is None or tests_again:
            at += 1
        elif meaning.flow == "branch" and (step.guard == TRUE or _negates(step.guard, result)):
            (at,) = step.jumps
        else:
            return False
    return at in seen


def _negates(value: Expression, predicate: str | None) -> bool:
    return predicate is not None and value == invert(predicate)
