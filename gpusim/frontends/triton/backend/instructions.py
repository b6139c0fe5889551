"""Counts the machine instructions behind each elementwise op.

The longer sequences were counted in the SASS that Triton 3.6 makes for sm_90, without the slow
paths for huge or subnormal arguments. They stand in for other targets' too.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import IF, RESHAPES, Op, Value
from gpusim.layout.linear import REGISTER
from gpusim.support.integers import is_power_of_two


class Mix(NamedTuple):
    """The instructions that an op takes for each element, by the pipe that runs them."""

    fma: float = 0
    integer: float = 0
    special: float = 0


FMA = Mix(1)
INTEGER = Mix(0, 1)
SPECIAL = Mix(0, 0, 1)
FREE = Mix()


def _each(names: str, mix: Mix) -> dict[str, Mix]:
    return dict.fromkeys(names.split(), mix)


_FUNCTIONS = {
    **_each("exp2 sqrt rsqrt floor ceil trunc rint nearbyint roundeven", SPECIAL),
    **_each("fabs abs neg float_as_int int_as_float float_as_uint uint_as_float", FREE),
    **_each("fmax fmin max min copysign isnan isinf finite isfinited signbit popc clz", INTEGER),
    **_each("brev byte_perm", INTEGER),
    **_each("fast_exp fast_exp10 fast_log fast_log2 fast_log10 fast_sin fast_cos", Mix(1, 0, 1)),
    **_each("fast_tanh fast_fdivide fast_divide", Mix(1, 0, 1)),
    **_each("fma fma_rn fadd_rn fsub_rn fmul_rn mulhi umulhi saturate", FMA),
    **_each("exp exp10", Mix(7, 1.5, 1)),
    **_each("log log2 log10 log1p", Mix(16, 10, 0)),
    **_each("sin cos", Mix(14, 12, 1)),
    **_each("asin acos", Mix(12, 4, 1)),
    **_each("sqrt_rn frcp_rn frsqrt_rn fsqrt_rn", Mix(5, 6, 1)),
    **_each("round llround llrint float2int_rn", Mix(1, 1, 1)),
    "tan": Mix(15, 12, 2),
    "expm1": Mix(14, 9, 2),
    "tanh": Mix(11, 7, 2),
    "sinh": Mix(17, 11, 3),
    "cosh": Mix(10, 6, 3),
    "atan": Mix(19, 20, 2),
    "asinh": Mix(26, 24, 4),
    "acosh": Mix(38, 25, 1),
    "atanh": Mix(21, 18, 1),
    "erf": Mix(17.5, 9.5, 1),
    "erfc": Mix(36, 8, 4),
    "cbrt": Mix(6, 3, 3),
    "erfinv": Mix(21, 11, 3),
    "pow": Mix(58, 52, 5),
    "atan2": Mix(26, 30, 2),
    "hypot": Mix(7, 8, 1),
    "fmod": Mix(25, 31, 4),
    "lgamma": Mix(133, 61, 5),
    "fdiv_rn": Mix(7, 5, 1),
    "fast_pow": Mix(1, 0, 2),
}
"""The functions of the device libraries, and the ops of the `math` dialect."""

_OPS = {
    **_each("addf subf mulf muli mulhiui", FMA),
    **_each("addi subi andi ori xori shli shrsi shrui minsi maxsi minui maxui absi", INTEGER),
    **_each("cmpi cmpf select maxnumf minnumf maximumf minimumf sitofp uitofp", INTEGER),
    **_each("fptosi fptoui", SPECIAL),
    **_each("constant bitcast trunci extui negf absf index_cast poison make_range", FREE),
    **_each("int_to_ptr ptr_to_int get_program_id get_num_programs", FREE),
    **_each("divsi divui remsi remui floordivsi ceildivsi", Mix(9, 12, 3)),
    "extsi": Mix(0, 0.5),
    "addptr": Mix(1, 1),
    "clampf": Mix(0, 2),
    "extf": Mix(0.5, 0.5),
    "truncf": Mix(0, 0.5),
    "fp_to_fp": Mix(0.5, 1),
    "fp4_to_fp": Mix(0, 2),
    "exp": Mix(3, 1, 1),
    "divf": Mix(5, 2.5, 1),
    "approx_divf": Mix(1, 0, 1),
    "precise_divf": _FUNCTIONS["fdiv_rn"],
    "precise_sqrt": _FUNCTIONS["sqrt_rn"],
    "remf": _FUNCTIONS["fmod"],
    **_each("scaled_upcast_fp8 scaled_downcast_fp8 scaled_downcast_fp4", Mix(1, 2)),
    **_each("scaled_upcast_fp4 upcast_mxfp", Mix(1, 3)),
}
"""The other ops, by their names without the dialect."""

_DIALECTS = ("arith", "math", "tt", "ttg", "amdg", "ub")
_BY_SHARED_DIVISOR = {"divf": Mix(3, 1), **_each("divsi divui remsi remui", Mix(4, 9))}
"""What a division costs once the reciprocal of its divisor has been worked out."""
_BY_CONSTANT = Mix(2.5, 2)
_BY_POWER_OF_TWO = Mix(0, 3)
_WIDE_INTEGER = 2
_DOUBLE_FUNCTION = 4
"""These two are the cost of 64-bit work as a multiple of 32-bit work. The second is rough."""

REACHES_MEMORY = re.compile(r"(ld|st|atom|red|cp|bar|mbarrier|global|ds|buffer)[._]")
_ON_SPECIAL_PIPE = re.compile(r"ex2|lg2|tanh|rcp|r?sqrt|sin|cos")
_ON_FMA_PIPE = re.compile(r"(add|sub|mul|fma)\..*f\d")


def instructions(op: Op, only_addresses: bool) -> Counter[str] | None:
    """Count each thread's instructions by pipe, or return None if the op is not elementwise.

    `only_addresses` says that the result feeds nothing but addresses and masks.
    """
    if op.name in RESHAPES:
        return Counter()
    if op.name == "tt.map_elementwise":  # the lanes of a warp go down every branch
        body = [inner for block in op.blocks for inner in block.ops]
        return repeated(body, tiles.per_thread(op.result) / op.number("pack"))
    mix = _mix(op)
    if mix is None:
        return None
    name = op.name.split(".")[-1]
    count = _elements(op.result, name, only_addresses)
    pipes = _on_own_type(op, name, mix)
    return Counter({pipe: each * count for pipe, each in pipes.items() if each})


def repeated(ops: Iterable[Op], times: float) -> Counter[str]:
    """Count the instructions of a scalar function, such as a combiner, called so many times."""
    once = Counter[str]()
    for op in ops:
        once += instructions(op, only_addresses=False) or Counter()
    return Counter({pipe: count * times for pipe, count in once.items()})


def _elements(result: Value, name: str, only_addresses: bool) -> float:
    """Count the elements that a thread computes. It needs only one address for each vector."""
    held = float(tiles.per_thread(result))
    if not (only_addresses and result.type.shape):
        return held
    if name in ("addptr", "andi", "extsi"):
        return 0  # these last steps are in the price of the access
    vectors = held / _vector_width(result)
    return min(vectors, 1) if name == "addi" else vectors  # the other sums are constant offsets


def _on_own_type(op: Op, name: str, mix: Mix) -> dict[str, float]:
    """Return an op's instructions for each element, given those that it takes on 32 bits."""
    numbers = [operand for operand in op.operands if not operand.type.is_pointer]
    bits = max(value.type.bits for value in (op.result, *numbers))
    factor = 0.5 if bits == 16 and name in ("addf", "subf", "mulf") else 1
    if bits == 64 and name not in ("addptr", "extsi"):
        if not op.result.type.is_integer:
            length = 1 if mix in (FMA, INTEGER) else _DOUBLE_FUNCTION
            return {"double": (mix.fma + mix.special) * length, "integer": 2 * mix.integer}
        factor = _WIDE_INTEGER
    return {pipe: each * factor for pipe, each in mix._asdict().items()}


def _vector_width(value: Value) -> int:
    layout = tiles.held(value.type)
    if not tiles.bases(layout, REGISTER):
        return 1
    return max((layout.vector_width(dim) for dim in value.dims), default=1)


def library_function(op: Op) -> str:
    """Return the name of the function that an op calls, without its library and its type.

    A function that gpusim does not know keeps its whole symbol.
    """
    symbol = op.attributes["symbol"].strip('"')
    plain = re.sub(
        r"^(__nv_|__ocml_|__triton_hip_|llvm\.amdgcn\.|llvm\.)|[_.]f(16|32|64)$", "", symbol
    )
    plain = re.sub(r"_r[zdu]$", "_rn", plain)  # the way to round is only a field of an instruction
    candidates = (
        plain,
        plain.removesuffix("f"),
        plain.replace("f_", "_"),
        re.sub(r"^d(?=\w+_rn)", "f", plain),
    )
    return next((x for x in candidates if x in _FUNCTIONS), symbol)


def _mix(op: Op) -> Mix | None:
    dialect, _, name = op.name.partition(".")
    if name == "extern_elementwise":
        function = library_function(op)
        if function not in _FUNCTIONS:
            raise op.refusal(f"gpusim does not know the cost of {function}")
        return _FUNCTIONS[function]
    if name == "elementwise_inline_asm":
        return _assembly(op)
    if dialect not in _DIALECTS:
        return None
    if name in ("addf", "subf") and any(map(_is_lone_product, op.operands)):
        return FREE  # it fuses with the product into one fma
    if name in ("andi", "ori") and op.result.type.element == "i1":
        return FREE  # a comparison takes another predicate along
    if name == "select" and any(user.name == IF for user in op.operands[0].users):
        return FREE  # it sinks into the branch on the same flag
    if name in _BY_SHARED_DIVISOR:
        return _division(op, name)
    if name in _OPS:
        return _OPS[name]
    return _FUNCTIONS.get(name) if dialect == "math" else None


def _is_lone_product(value: Value) -> bool:
    return value.op is not None and value.op.name == "arith.mulf" and len(value.users) == 1


def _division(op: Op, name: str) -> Mix:
    """Price a division, which is cheaper by a constant or by a divisor that elements share."""
    divisor = op.operands[1]
    if (literal := divisor.literal) is not None:
        if name == "divf":
            return FMA
        is_shift = literal.isdigit() and is_power_of_two(int(literal))
        return _BY_POWER_OF_TWO if is_shift else _BY_CONSTANT
    distinct = tiles.per_thread(divisor) / tiles.per_thread(op.result)
    pipes = zip(_OPS[name], _BY_SHARED_DIVISOR[name], strict=True)
    return Mix(*(shared + (whole - shared) * distinct for whole, shared in pipes))


def mnemonics(op: Op) -> list[str]:
    """Return the instructions in an op of inline assembly."""
    text = op.form.split('"')[1].replace("\\0A", ";")
    return re.findall(r"(?:^|[;{}])\s*(?:@!?\S+\s+)?([a-z][\w.:]*)", text)


def _assembly(op: Op) -> Mix:
    """Count the instructions in inline assembly. Any that is not arithmetic is refused."""
    names = mnemonics(op)
    if memory := [name for name in names if REACHES_MEMORY.match(name)]:
        raise op.refusal(f"its {memory[0]} reaches memory or a barrier")
    special = sum(1 for name in names if _ON_SPECIAL_PIPE.match(name))
    fma = sum(1 for name in names if _ON_FMA_PIPE.match(name))
    integer = len(names) - fma - special
    elements = op.number("packed_element")
    return Mix(fma / elements, integer / elements, special / elements)
