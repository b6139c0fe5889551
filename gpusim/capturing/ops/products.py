"""Matrix products, which cuBLAS runs."""

from collections.abc import Iterator
from typing import Any

from gpusim.capturing.ops.calls import Launch, NoRuleError, OpCall, View, addresses, rule
from gpusim.capturing.ops.elementwise import contiguous
from gpusim.kernels.library import Product
from gpusim.kernels.library.product_problem import Factor, Problem
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import dtype_name

_FACTORS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "_int_mm": ("self", "mat2"),
    "_scaled_mm": ("self", "mat2"),
    "_scaled_mm_v2": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "_addmm_activation": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
    "addmv": ("mat", "vec"),
}
"""The names of each op's two factors."""


def type_of(view: View, allows_tf32: bool) -> Any:
    """Return the type in which a tensor is multiplied."""
    try:
        dtype = dtype_name(view.dtype)
    except InputError:
        raise NoRuleError(f"it multiplies {view.dtype}") from None
    return "tf32" if dtype == "fp32" and allows_tf32 else dtype


def product(
    name: str, a: View, b: View, c: View, addend: View | None = None, /, **sizes: Any
) -> Launch:
    problem = Problem(output_bytes=c.element_bytes, adds=addend is not None, **sizes)
    return Launch(Product(name=name, problem=problem), addresses(a=a, b=b, c=c, addend=addend))


def _factor(view: View, depth: int) -> Factor | None:
    """Describe a matrix whose dimension `depth` is k. Returns None if cuBLAS cannot take it."""
    edge = -3 - depth
    is_batched = len(view.shape) == 3 and view.shape[0] > 1
    broadcast = is_batched and view.strides[0] == 0
    for transposed, inner, outer in ((False, depth, edge), (True, edge, depth)):
        if view.strides[inner] == 1 or view.shape[inner] == 1:
            if view.shape[inner] == 1 < view.shape[outer] and view.strides[outer] == 1:
                continue
            is_padded = view.strides[outer] > view.shape[inner] and not is_batched
            pitch = view.strides[outer] if is_padded else 0
            return Factor(transposed=transposed, pitch=pitch, broadcast=broadcast)
    return None


@rule(*_FACTORS)
def _multiply(call: OpCall) -> Iterator[Launch]:
    a, b = (call[name] for name in _FACTORS[call.name])
    if len(b.shape) == 1:
        b = View(b.address, (*b.shape, 1), (*b.strides, 1), b.dtype, b.element_bytes)
    factors = {}
    views = {"a": a, "b": b}
    for name, depth in (("a", -1), ("b", -2)):
        if _factor(views[name], depth) is None:
            copies, views[name] = contiguous(call, views[name], name)
            yield from copies
        factors[name] = _factor(views[name], depth)
    m, n = a.shape[-2], b.shape[-1]
    if n < 8 <= m:  # The narrow side is the one that a tile can fit.
        m, n = n, m
        views = {"a": views["b"], "b": views["a"]}
        factors = {"a": factors["b"], "b": factors["a"]}
    is_added = "add" in call.name and call["beta"] and call["self"].bytes == call.out.bytes
    yield product(
        "cublas_gemm",
        views["a"],
        views["b"],
        call.out,
        call["self"] if is_added and m > 1 else None,
        batch=a.shape[0] if len(a.shape) == 3 else 1,
        m=m,
        n=n,
        k=a.shape[-1],
        dtype=type_of(a, call.allows_tf32),
        **factors,
    )


@rule("_grouped_mm", "_scaled_grouped_mm")
def _grouped(call: OpCall) -> Iterator[Launch]:
    """The groups that `offs` leaves empty are dropped."""
    a, b, ends = call["self"], call["mat2"], call["offs"]
    if ends is not None:
        call.caution("the groups of a grouped product are taken to be of equal size")
    m, k, n = a.shape[-2], a.shape[-1], b.shape[-1]
    groups = a.shape[0] if ends is None else len(set(ends.values().tolist()) - {0}) or 1
    if len(a.shape) == 2 and len(b.shape) == 2:
        k = max(k // groups // 8, 1) * 8
    elif len(a.shape) == 2:
        m = max(m // groups, 1)
    elif len(b.shape) == 2:
        n = max(n // groups // 8, 1) * 8
    dtype = type_of(a, call.allows_tf32)
    yield product("grouped_gemm", a, b, call.out, batch=groups, m=m, n=n, k=k, dtype=dtype)
