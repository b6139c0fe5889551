"""What the compiler can prove about alignment, which limits how wide it makes an access."""

import math

from gpusim.frontends.triton.ttgir.accesses import Access
from gpusim.frontends.triton.ttgir.ir import CONTROL, Op, Value, reached

_ANY_MULTIPLE = 1 << 30
"""Stands for a value that sets no limit."""
_HINTS = ("tt.divisibility", "tt.contiguity", "tt.constancy")


def is_hinted(access: Access) -> bool:
    """Tell whether the kernel makes promises, such as `tl.multiple_of`, about an access."""
    ops = (value.op for value in reached(access.steering) if value.op)
    return any(hint in op.attributes for op in ops for hint in _HINTS)


def known_multiple(value: Value, dim: int | None, seen: frozenset[Value] = frozenset()) -> int:
    """Return what the compiler knows the start of each run along `dim` to be a multiple of.

    With no `dim` that holds for every element. For a pointer it is in bytes, and for a mask it is
    how many neighbours agree. The compiler sees of an argument only whether 16 divides it, so it
    may know less than is true. `seen` holds the loop-carried values that are being worked out.
    """
    hint = _divisibility_hint(value)
    if hint and "[" not in hint:
        return int(hint.removeprefix("dense<").split(">")[0].split()[0])
    if hint or value in seen:
        return _ANY_MULTIPLE
    is_mask = value.type.element == "i1"
    if value.op is None:
        return _ANY_MULTIPLE if is_mask else 1
    if is_mask and dim not in value.dims:
        return _ANY_MULTIPLE
    return _of_result(value.op, value, dim, seen | {value} if value.sources else seen)


def _divisibility_hint(value: Value) -> str | None:
    if value.op is None:
        return value.attributes.get("tt.divisibility")
    return value.op.attributes.get("tt.divisibility") if value in value.op.results else None


def _of_result(op: Op, value: Value, dim: int | None, seen: frozenset[Value]) -> int:
    def of(operand: Value, along: int | None = dim) -> int:
        return known_multiple(operand, along, seen)

    if op.name in CONTROL:
        start_and_step = op.bounds[::2]  # a loop's index is the only value here without sources
        return math.gcd(*map(of, value.sources or start_and_step))
    match op.name.split(".")[1]:
        case "constant":
            is_integer = op.literal.lstrip("-").isdigit()
            return math.gcd(int(op.literal), _ANY_MULTIPLE) if is_integer else _ANY_MULTIPLE
        case "make_range":
            return 1 if dim is None else math.gcd(op.number("start"), value.type.size)
        case "expand_dims" if dim is not None:
            new = op.number("axis")
            if dim == new:
                return of(op.operands[0], None)
            return of(op.operands[0], dim - 1 if dim > new else dim)
        case "trans" if dim is not None:
            return of(op.operands[0], op.numbers("order")[dim])
        case "splat":
            return of(op.operands[0], None)
        case "muli":
            return min(math.prod(of(factor, None) for factor in op.operands), _ANY_MULTIPLE)
        case "addptr":
            pointer, offset = map(of, op.operands)
            return math.gcd(pointer, offset * value.type.pointee_bytes)
        case "cmpi" if any(x.op and x.op.name == "arith.divsi" for x in op.operands):
            return _ANY_MULTIPLE  # whole runs share a quotient, where the formula says so
        case "cmpi" if not op.keyword.endswith(("lt", "ge", "gt", "le")):
            return 1
        case "select":
            return math.gcd(*map(of, op.operands[1:]))
        case "addi" | "subi" | "remsi" | "minsi" | "maxsi" | "andi" | "ori" | "xori" | "cmpi":
            return math.gcd(*map(of, op.operands))
        case "broadcast" | "extsi" | "extui" | "trunci" | "bitcast" | "convert_layout":
            return of(op.operands[0])
        case "reshape" | "poison":
            return _ANY_MULTIPLE
    return 1
