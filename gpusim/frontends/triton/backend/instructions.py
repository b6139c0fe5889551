"""The machine instructions behind each elementwise op.

The longer sequences were counted in the SASS that Triton 3.6 makes for sm_90, without the slow
paths for huge or subnormal arguments. They stand in for other targets' too.
"""

import re
from collections import Counter
from typing import NamedTuple

from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import RESHAPES, Op, Value
from gpusim.layout.linear import REGISTER
from gpusim.support.integers import is_power_of_two


class Mix(NamedTuple):
    """Instructions for each element, by pipe."""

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
"""Of the device libraries, and of the `math` dialect."""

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
    "scaled_upcast_fp8": Mix(1, 2),
    **_each("scaled_upcast_fp4 upcast_mxfp", Mix(1, 3)),
}

_DIVISIONS = ("divsi", "divui", "remsi", "remui")
_BY_SHARED_DIVISOR = {"divf": Mix(3, 1), **_each(" ".join(_DIVISIONS), Mix(4, 9))}
_BY_CONSTANT = Mix(2.5, 2)
_BY_POWER_OF_TWO = Mix(0, 3)
_WIDE_INTEGER = 2
_DOUBLE = 2
_DOUBLE_FUNCTION = 8
"""64-bit work against 32-bit work. The last is a rough figure."""


def instructions(op: Op, only_addresses: bool) -> Counter[str] | None:
    """Each thread's; None if the op is not elementwise.

    What only feeds addresses and masks is needed once for each vector, and the last steps of that
    are in the price of the access.
    """
    if op.name in RESHAPES:
        return Counter()
    if op.name == "tt.map_elementwise":  # the lanes of a warp go down every branch
        each = sum(
            (instructions(x, False) or Counter() for b in op.blocks for x in b.ops), Counter[str]()
        )
        calls = tiles.per_thread(op.result) / op.number("pack")
        return Counter({pipe: n * calls for pipe, n in each.items()})
    if (mix := _mix(op)) is None:
        return None
    result = op.result
    name = op.name.split(".")[-1]
    count = float(tiles.per_thread(result))
    if only_addresses and result.type.shape:
        count = 0 if name in ("addptr", "andi", "extsi") else count / _vector(result)
        count = min(count, 1) if name == "addi" else count  # the rest are constant offsets
    bits = max(x.type.bits for x in (result, *op.operands) if not x.type.is_pointer or x is result)
    if bits == 64 and name not in ("addptr", "extsi"):
        exact = result.type.is_integer or mix in (FMA, INTEGER)
        count *= _WIDE_INTEGER if result.type.is_integer else _DOUBLE if exact else _DOUBLE_FUNCTION
    elif bits == 16 and name in ("addf", "subf", "mulf"):
        count /= 2
    return Counter({pipe: each * count for pipe, each in mix._asdict().items() if each})


def _vector(value: Value) -> int:
    layout = tiles.held(value.type)
    return (
        max((layout.vector_width(dim) for dim in value.dims), default=1)
        if tiles.bases(layout, REGISTER)
        else 1
    )


def library_function(op: Op) -> str:
    """Its name without library and type, or its symbol if it is none that is known."""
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
        if (function := library_function(op)) not in _FUNCTIONS:
            raise op.refusal(f"gpusim does not know the cost of {function}")
        return _FUNCTIONS[function]
    if name == "elementwise_inline_asm":
        return _assembly(op)
    if dialect not in ("arith", "math", "tt", "ttg", "amdg", "ub"):
        return None
    if name in ("addf", "subf") and any(_fuses(x) for x in op.operands):
        return FREE
    if name in ("andi", "ori") and op.result.type.element == "i1":
        return FREE  # a comparison takes another predicate along
    if name == "select" and any(x.name == "scf.if" for x in op.operands[0].users):
        return FREE  # it sinks into the branch on the same flag
    if name in _BY_SHARED_DIVISOR:
        return _division(op, name)
    return _OPS.get(name) or (_FUNCTIONS.get(name) if dialect == "math" else None)


def _fuses(value: Value) -> bool:
    return value.op is not None and value.op.name == "arith.mulf" and len(value.users) == 1


def _division(op: Op, name: str) -> Mix:
    divisor = op.operands[1]
    if divisor.op and divisor.op.name == "arith.constant":
        digits = re.sub(r"dense<|>|\s", "", divisor.op.form)
        shifts = digits.isdigit() and is_power_of_two(int(digits))
        return FMA if name == "divf" else _BY_POWER_OF_TWO if shifts else _BY_CONSTANT
    own = _OPS[name]
    shared = _BY_SHARED_DIVISOR[name]
    share = tiles.per_thread(divisor) / tiles.per_thread(op.result)
    return Mix(*(b + (a - b) * share for a, b in zip(own, shared, strict=True)))


def _assembly(op: Op) -> Mix:
    text = op.form.split('"')[1].replace("\\0A", ";")
    names = re.findall(r"(?:^|[;{}])\s*(?:@!?\S+\s+)?([a-z][\w.:]*)", text)
    if memory := [
        x for x in names if re.match(r"(ld|st|atom|red|cp|bar|mbarrier|global|ds|buffer)[._]", x)
    ]:
        raise op.refusal(f"its {memory[0]} reaches memory or a barrier")
    special = sum(bool(re.match(r"ex2|lg2|tanh|rcp|r?sqrt|sin|cos", x)) for x in names)
    fma = sum(bool(re.match(r"(add|sub|mul|fma)\..*f\d", x)) for x in names)
    return Mix(
        *(x / op.number("packed_element") for x in (fma, len(names) - fma - special, special))
    )
