"""The ops that reach global memory through pointers, in one form, and how wide their lanes are."""

import math
from dataclasses import dataclass
from typing import Literal

from gpusim.frontends.triton.ttgir.ir import CONTROL, Op, Type, Value, reached

_ANY_MULTIPLE = 1 << 30


@dataclass(frozen=True)
class Access:
    op: Op
    kind: Literal["load", "store", "atomic", "cp_async", "lds_load"]
    pointer: Value
    offsets: Value | None = None
    """AMD's buffer ops add these to one pointer."""
    mask: Value | None = None
    data: Value | None = None
    """What is stored, or what a masked load gives."""

    @property
    def tile(self) -> Type:
        return (self.offsets or self.pointer).type

    @property
    def element_bytes(self) -> int:
        return self.pointer.type.pointee_bytes

    @property
    def steering(self) -> list[Value]:
        return [x for x in (self.pointer, self.offsets, self.mask) if x]


_FORMS: dict[str, tuple[Literal["load", "store", "atomic", "cp_async", "lds_load"], str]] = {
    "tt.load": ("load", "pointer mask data"),
    "tt.store": ("store", "pointer data mask"),
    "tt.atomic_load": ("load", "pointer mask"),
    "tt.atomic_store": ("store", "pointer data mask"),
    "tt.atomic_rmw": ("atomic", "pointer data mask"),
    "tt.atomic_cas": ("atomic", "pointer - data"),
    "ttg.async_copy_global_to_local": ("cp_async", "pointer - mask data"),
    "amdg.buffer_load": ("load", "pointer offsets mask data"),
    "amdg.buffer_store": ("store", "data pointer offsets mask"),
    "amdg.buffer_atomic_rmw": ("atomic", "data pointer offsets mask"),
    "amdg.buffer_atomic_cas": ("atomic", "- data pointer offsets"),
    "amdg.buffer_load_to_local": ("lds_load", "pointer offsets mask data"),
}
GLOBAL_OPS = tuple(_FORMS)


def access_of(op: Op) -> Access | None:
    if op.name not in _FORMS:
        return None
    kind, order = _FORMS[op.name]
    skipped = op.picked(r"(?:stride =|into) (%\d+)")
    operands = op.operands[: len(op.operands) - len(skipped)]
    named = dict(zip(order.split(), operands, strict=False))
    return Access(op, kind, **{name: value for name, value in named.items() if name != "-"})


def is_hinted(access: Access) -> bool:
    """Whether the kernel promises more of its addresses or mask than their formulas show."""
    hints = ("tt.divisibility", "tt.contiguity", "tt.constancy")
    return any(x.op and hint in x.op.attributes for x in reached(access.steering) for hint in hints)


def known_multiple(value: Value, dim: int | None, seen: frozenset[Value] = frozenset()) -> int:
    """What the compiler knows the start of each run along `dim` to be a multiple of.

    For a pointer that is in bytes, and for a mask it is how many neighbours agree. The compiler
    sees of an argument only whether 16 divides it, so it may know less than is true.
    """
    op = value.op
    hints = value.attributes if op is None else op.attributes if value in op.results else {}
    if (hint := hints.get("tt.divisibility")) and "[" not in hint:
        return int(hint.removeprefix("dense<").split(">")[0].split()[0])
    if value in seen or hint:
        return _ANY_MULTIPLE
    if op is None:
        return _ANY_MULTIPLE if value.type.element == "i1" else 1
    if value.type.element == "i1" and (dim is None or dim not in value.dims):
        return _ANY_MULTIPLE

    def of(*operands: Value, dim: int | None = dim) -> list[int]:
        inner = seen | {value} if value.sources else seen
        return [known_multiple(x, dim, inner) for x in operands]

    if op.name in CONTROL:
        return math.gcd(*of(*value.sources or op.operands[:3:2]))
    match op.name.split(".")[1]:
        case "constant":
            digits = op.form.strip().removeprefix("dense<").rstrip(">")
            return math.gcd(int(digits) if digits.lstrip("-").isdigit() else 0, _ANY_MULTIPLE)
        case "make_range":
            return 1 if dim is None else math.gcd(op.number("start"), value.type.size)
        case "expand_dims" if dim is not None:
            new = op.number("axis")
            return of(op.operands[0], dim=None if dim == new else dim - (dim > new))[0]
        case "trans" if dim is not None:
            return of(op.operands[0], dim=op.numbers("order")[dim])[0]
        case "splat":
            return of(op.operands[0], dim=None)[0]
        case "muli":
            return min(math.prod(of(*op.operands, dim=None)), _ANY_MULTIPLE)
        case "addptr":
            pointer, offset = of(*op.operands)
            return math.gcd(pointer, offset * value.type.pointee_bytes)
        case "cmpi" if any(x.op and x.op.name == "arith.divsi" for x in op.operands):
            return _ANY_MULTIPLE  # whole runs share a quotient, where the formula says so
        case "cmpi" if op.form.strip()[1:3] not in ("lt", "ge", "gt", "le"):
            return 1
        case "select":
            return math.gcd(*of(*op.operands[1:]))
        case "addi" | "subi" | "remsi" | "minsi" | "maxsi" | "andi" | "ori" | "xori" | "cmpi":
            return math.gcd(*of(*op.operands))
        case "broadcast" | "extsi" | "extui" | "trunci" | "bitcast" | "convert_layout":
            return of(op.operands[0])[0]
        case "reshape" | "poison":
            return _ANY_MULTIPLE
    return 1
