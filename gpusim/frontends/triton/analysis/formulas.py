"""The formula of each op that only computes or rearranges integers and pointers.

A tensor's formula is a term in its axes, so an op that moves elements substitutes for the axes.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence

from gpusim import symbolic
from gpusim.frontends.triton.ttgir.ir import CONSTANT, CONVERT, Op, Type
from gpusim.symbolic import ANY, ZERO, Term, as_term, axis, less, select, substituted

MAX_FOLDED = 1024
"""The most elements that a reduction or a scan may combine into one formula."""

_SAME = (
    "tt.splat",
    "tt.unsplat",
    "tt.broadcast",
    "tt.bitcast",
    "tt.ptr_to_int",
    CONVERT,
    "amdg.in_thread_transpose",
    "arith.index_cast",
    "arith.bitcast",
)
_OVERFLOW_MATTERS = (
    "arith.muli",
    "arith.shli",
    "arith.shrsi",
    "arith.divsi",
    "arith.remsi",
    "arith.minsi",
    "arith.maxsi",
    "arith.cmpi",
    "arith.extui",
    "arith.andi",
    "arith.ori",
    "arith.xori",
    "math.absi",
)
"""A sum may outgrow its type until one of these reads it."""


def axes(shape: Sequence[int]) -> list[Term]:
    """Return the terms that stand for an element's coordinates in a tensor of this shape."""
    return [axis(dim, size) for dim, size in enumerate(shape)]


def at(term: Term, shape: Sequence[int], coordinates: Sequence[Term]) -> Term:
    """Return the formula of a tensor's element at these coordinates."""
    return substituted(term, dict(zip(axes(shape), coordinates, strict=True)))


def formula(op: Op, given: list[Term]) -> list[Term] | None:
    """Return an op's results, given its operands, or None if the op has no formula."""
    if op.name in _SAME:
        return given
    if op.name in _OVERFLOW_MATTERS:
        given = [wrapped(x, op.operands[0].type.bits) for x in given]
    if op.name in _PLAIN:
        return [_PLAIN[op.name](*given)]
    if op.name in _WITH_OP:
        found = _WITH_OP[op.name](op, *given)
        return found if isinstance(found, list) else [found]
    return None


def _sign(term: Term) -> Term:
    return 1 - 2 * less(term, 0)


def _absolute(term: Term) -> Term:
    return term if term.low >= 0 else symbolic.maximum(symbolic.maximum(term, -term), ZERO)


def _quotient(a: Term, b: Term) -> Term:
    """Divide, rounding towards zero."""
    return _absolute(a) // _absolute(b) * _sign(a) * _sign(b)


def wrapped(term: Term, bits: int) -> Term:
    """Wrap a term round as a signed integer of that width does.

    64-bit integers are taken not to overflow, and so are 32-bit ones whose range is unknown.
    """
    if bits == 1:
        return term % 2
    half = 1 << (bits - 1)
    fits = -half <= term.low and term.high < half
    is_unbounded = term.low == -ANY or term.high == ANY
    if fits or bits > 32 or (bits == 32 and is_unbounded):
        return term
    return (term + half) % (2 * half) - half


def _unsigned(term: Term, kind: Type) -> Term:
    return term if term.low >= 0 or kind.bits > 32 else term % (1 << kind.bits)


def _on_unsigned(function: Callable[[Term, Term], Term]) -> Callable[[Op, Term, Term], Term]:
    def apply(op: Op, a: Term, b: Term) -> Term:
        kind = op.result.type
        return function(*(_unsigned(wrapped(x, kind.bits), kind) for x in (a, b)))

    return apply


def _upper_half(op: Op, a: Term, b: Term) -> Term:
    """Return the upper 32 bits of a product, in two parts that each fit 64 bits."""
    if op.result.type.bits != 32:
        raise op.refusal("it steers the kernel, and is not of 32 bits")
    a = a % (1 << 32)
    b = b % (1 << 32)
    half = 1 << 16
    return (a * (b // half) + a * (b % half) // half) // half


def _compare(op: Op, a: Term, b: Term) -> Term:
    if op.keyword == "eq":
        return symbolic.equal(a, b)
    if op.keyword == "ne":
        return symbolic.negated(symbolic.equal(a, b))
    signedness, direction, strictness = list(op.keyword)  # as in `slt` or `uge`
    if direction == "g":
        a, b = b, a
    ordered = less(a, b + 1 if strictness == "e" else b)
    if signedness == "s":
        return ordered
    signs_differ = symbolic.bitwise("^", less(a, 0), less(b, 0))
    return select(signs_differ, symbolic.negated(ordered), ordered)


def _constant(op: Op) -> Term:
    text = op.literal
    if not re.fullmatch(r"-?\d+|true|false", text):
        raise op.refusal("only constants of one value can steer a kernel")
    return as_term(int({"true": "1", "false": "0"}.get(text, text)))


def _pointer_sum(op: Op, pointer: Term, offset: Term) -> Term:
    return displaced(pointer, offset, *(x.type for x in op.operands))


def displaced(pointer: Term, offset: Term, pointers: Type, offsets: Type) -> Term:
    """Return the address `offset` elements after a pointer, given the types of the two."""
    return pointer + wrapped(offset, offsets.bits) * pointers.pointee_bytes


def _widened(op: Op, term: Term) -> Term:
    bits = op.operands[0].type.bits
    return -term if bits == 1 else wrapped(term, bits)


def _expanded(op: Op, term: Term) -> Term:
    kept = axes(op.result.type.shape)
    del kept[op.number("axis")]
    return at(term, op.operands[0].type.shape, kept)


def _transposed(op: Op, term: Term) -> Term:
    order = op.numbers("order")
    new = axes(op.result.type.shape)
    return at(term, op.operands[0].type.shape, [new[order.index(d)] for d in range(len(new))])


def _reshaped(op: Op, term: Term) -> Term:
    old = op.operands[0].type.shape
    new = op.result.type.shape
    flat = sum((x * math.prod(new[d + 1 :]) for d, x in enumerate(axes(new))), ZERO)
    return at(term, old, [flat // math.prod(old[d + 1 :]) % size for d, size in enumerate(old)])


def _along(term: Term, kind: Type, dim: int, index: Term, result: Type) -> Term:
    """Return a tensor's elements at `index` along a dimension, which the result may lack."""
    coordinates = axes(result.shape)
    if len(result.shape) == len(kind.shape):
        coordinates[dim] = index
    else:
        coordinates.insert(dim, index)
    return at(term, kind.shape, coordinates)


def _halves(op: Op, term: Term) -> list[Term]:
    kind = op.operands[0].type
    result = op.result.type
    return [_along(term, kind, len(result.shape), as_term(half), result) for half in (0, 1)]


def _gathered(op: Op, term: Term, index: Term) -> Term:
    return _along(term, op.operands[0].type, op.number("axis"), index, op.result.type)


def _elements(op: Op, given: Sequence[Term]) -> list[list[Term]]:
    """Return, for each position along the axis that an op combines, its operands' elements."""
    kind = op.operands[0].type
    dim = op.number("axis")
    if kind.shape[dim] > MAX_FOLDED:
        raise op.refusal(f"it steers the kernel, and combines over {MAX_FOLDED:,} elements")
    return [
        [_along(x, kind, dim, as_term(index), op.result.type) for x in given]
        for index in range(kind.shape[dim])
    ]


def combined(op: Op, a: list[Term], b: list[Term]) -> list[Term]:
    """Return what the combiner of a reduction or a scan makes of two elements."""
    block = op.blocks[0]
    known = dict(zip(block.arguments, [*a, *b], strict=True))
    for inner in block.ops[:-1]:
        if not all(x in known or x.literal is not None for x in inner.operands):
            raise op.refusal("it steers the kernel, and its combiner uses values from outside")
        operands = [known.get(x) or _constant(x.op or op) for x in inner.operands]
        results = formula(inner, operands)
        if results is None:
            raise inner.refusal("it steers the kernel from within a reduction")
        known.update(zip(inner.results, results, strict=True))
    return [known[x] for x in block.yielded]


def _reduced(op: Op, *given: Term) -> list[Term]:
    level = _elements(op, given)
    while len(level) > 1:
        level = [combined(op, *level[at : at + 2]) for at in range(0, len(level), 2)]
    return level[0]


def _scanned(op: Op, *given: Term) -> list[Term]:
    """Work out every prefix, and choose among them by a binary search on the index."""
    index = axes(op.result.type.shape)[op.number("axis")]
    elements = _elements(op, given)
    if op.flag("reverse"):
        index = len(elements) - 1 - index
        elements = elements[::-1]
    prefixes = [elements[0]]
    for element in elements[1:]:
        prefixes.append(combined(op, prefixes[-1], element))

    def chosen(options: Sequence[Term], first: int) -> Term:
        if len(options) == 1:
            return options[0]
        half = len(options) // 2
        lower = chosen(options[:half], first)
        upper = chosen(options[half:], first + half)
        return select(less(index, first + half), lower, upper)

    return [chosen(options, 0) for options in zip(*prefixes, strict=True)]


_PLAIN: dict[str, Callable[..., Term]] = {
    "arith.addi": Term.__add__,
    "arith.subi": Term.__sub__,
    "arith.muli": Term.__mul__,
    "arith.divsi": _quotient,
    "arith.remsi": lambda a, b: _absolute(a) % _absolute(b) * _sign(a),
    "arith.floordivsi": lambda a, b: a * _sign(b) // _absolute(b),
    "arith.ceildivsi": lambda a, b: -(-a * _sign(b) // _absolute(b)),
    "arith.minsi": symbolic.minimum,
    "arith.maxsi": symbolic.maximum,
    "arith.andi": functools.partial(symbolic.bitwise, "&"),
    "arith.ori": functools.partial(symbolic.bitwise, "|"),
    "arith.xori": functools.partial(symbolic.bitwise, "^"),
    "arith.shli": lambda a, b: a * symbolic.power_of_two(b),
    "arith.shrsi": lambda a, b: a // symbolic.power_of_two(b),
    "arith.select": select,
    "math.absi": _absolute,
}
"""The ops whose formulas need only their operands. Those below also need the op itself."""

_WITH_OP: dict[str, Callable[..., Term | list[Term]]] = {
    CONSTANT: _constant,
    "arith.cmpi": _compare,
    "arith.divui": _on_unsigned(Term.__floordiv__),
    "arith.remui": _on_unsigned(Term.__mod__),
    "arith.minui": _on_unsigned(symbolic.minimum),
    "arith.maxui": _on_unsigned(symbolic.maximum),
    "arith.shrui": _on_unsigned(lambda a, b: a // symbolic.power_of_two(b)),
    "arith.extsi": _widened,
    "arith.extui": lambda op, x: _unsigned(x, op.operands[0].type),
    "arith.trunci": lambda op, x: wrapped(x, op.result.type.bits),
    "tt.mulhiui": _upper_half,
    "tt.addptr": _pointer_sum,
    "tt.make_range": lambda op: axis(0, op.result.type.size) + op.number("start"),
    "tt.expand_dims": _expanded,
    "tt.trans": _transposed,
    "tt.reshape": _reshaped,
    "tt.join": lambda op, a, b: select(axes(op.result.type.shape)[-1], b, a),
    "tt.split": _halves,
    "tt.gather": _gathered,
    "tt.reduce": _reduced,
    "tt.scan": _scanned,
}
