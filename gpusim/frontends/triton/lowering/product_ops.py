"""Matrix products, and Blackwell's tensor memory."""

import re
from collections import Counter
from typing import Any

from gpusim.frontends.triton.analysis.facts import View
from gpusim.frontends.triton.backend.hazards import is_mbarrier
from gpusim.frontends.triton.lowering.context import Role
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Op, Type, Value
from gpusim.layout.linear import BLOCK, REGISTER
from gpusim.rules import tensor_cores
from gpusim.support.dtypes import dtype_name
from gpusim.support.integers import round_up
from gpusim.trace import ops

_SCALED = {"e4m3": "fp8", "e5m2": "fp8", "e2m3": "fp6", "e3m2": "fp6", "e2m1": "fp4"}


def _dtype(kind: Type) -> str:
    name = dtype_name(kind.element)
    return "tf32" if name == "fp32" else name


def _own_part(result: Type) -> tuple[int, int]:
    """The rows and columns of a CTA's accumulators. A batch counts as rows."""
    blocks = tiles.bases(tiles.held(result), BLOCK)
    columns = result.shape[-1] >> sum(bool(x[-1]) for x in blocks)
    return (result.size >> sum(map(any, blocks))) // columns, columns


def _dot(role: Role, op: Op) -> None:
    a = op.operands[0].type
    result = op.result.type
    each = tiles.held(result).inputs[REGISTER]
    depth = a.shape[-1]
    encoding = tiles.encoding_of(result.encoding).name
    full_precision = a.bits == 64 or (a.bits == 32 and "tf32" not in op.form)
    if encoding == "blocked" or full_precision:  # where matrix cores take these, it is at that rate
        role.compute(op, Counter(fma=each * depth * max(a.bits // 32, 1)), depth)
        return
    role.settle(op.operands)
    name = "mfma" if encoding == "amd_mfma" else "mma_sync"
    shape = tensor_cores.SHAPES[name]
    dtype = _dtype(a)
    m = round_up(_own_part(result)[0], shape.m)
    n = round_up(each * role.threads // m, shape.n_step)  # warps that hold copies work as well
    role.emit(
        ops.Mma, op=name, m=m, n=n, k=round_up(depth, tensor_cores.k_step(dtype)), dtype=dtype
    )


def _operand(role: Role, op: Op, view: Value) -> Any:
    return role.slot(op, view, role.known(op, view, View, "buffer").corner)


def _wgmma(role: Role, op: Op) -> None:
    role.settle(op.operands)
    (a, b) = op.operands[:2]
    (m, n) = _own_part(op.result.type)
    dtype = _dtype(a.type)
    depth = a.type.shape[-1]
    serial = role.launch.resources.serial_wgmma
    step = tensor_cores.k_step(dtype) if serial else depth
    places = {
        "a": _operand(role, op, a) if a.type.kind == "shared" else None,
        "b": _operand(role, op, b),
    }
    for _ in range(depth // step):
        role.emit(ops.Mma, op="wgmma", m=m, n=n, k=step, dtype=dtype, **places)
        role.emit(ops.Commit, queue="mma")
        if serial or not op.flag("isAsync"):
            role.emit(ops.WaitGroup, queue="mma", pending=0)


def _wait_for_wgmma(role: Role, op: Op) -> None:
    role.settle()
    role.emit(ops.WaitGroup, queue="mma", pending=op.number("pendings"))


def _refuse_pairs(op: Op) -> None:
    if op.flag("two_ctas") or op.flag("multicast"):
        raise op.refusal("products of CTA pairs are unsupported")


def _tcgen05(role: Role, op: Op) -> None:
    _refuse_pairs(op)
    role.settle(op.operands)
    a, b, accumulator, *scales = (x for x in op.of_kind("shared", "tmem") if not is_mbarrier(x))
    dtypes = [_SCALED.get(x, x) for x in re.findall(r"[lr]hs = (\w+)", op.form)]
    dtypes = dtypes or [_dtype(a.type), _dtype(b.type)]
    m, n = tiles.cta_shape(accumulator.type)
    n = n * accumulator.type.shape[-1] // accumulator.type.whole[-1]
    depth = a.type.size // accumulator.type.shape[0] * (1 + (dtypes[0] == "fp4"))
    signals = op.picked(r"(%\d+)\[%\d+\]")
    signals = [x for x in signals if is_mbarrier(x)]
    flags = [role.term(op, x, "predicate") for x in op.of_kind("scalar")[1:]]
    with role.program.when(flags[0]):
        columns = role.columns(op, accumulator)
        source = (
            {"a": _operand(role, op, a)}
            if a.type.kind == "shared"
            else {"a_columns": role.columns(op, a)}
        )
        blocks = max(tensor_cores.accumulator_columns(m, n, False) // columns.count, 1)
        scaled = scales and scales[0].type.kind == "tmem"
        for _ in range(blocks):  # two blocks of 64 rows share their columns
            role.emit(
                ops.Mma,
                op="tcgen05",
                m=m // blocks if m > 64 else m,
                n=n if m > 64 else n // blocks,
                k=depth,
                dtype=dtypes[0],
                b_dtype=dtypes[1],
                b=_operand(role, op, b),
                accumulator=columns,
                **source,
                scales=role.columns(op, scales[0]) if scaled else None,
            )
        for barrier, flag in zip(signals, flags[1:], strict=True):
            with role.program.when(flag):
                role.emit(ops.MmaCommit, barrier=role.mbarrier(op, barrier))


def _commit(role: Role, op: Op) -> None:
    _refuse_pairs(op)
    with role.program.when(role.predicate(op)):
        role.emit(ops.MmaCommit, barrier=role.mbarrier(op, op.operands[0]))


def _transfer(role: Role, op: Op) -> None:
    if op.name == "ttng.tmem_alloc" and not op.operands:
        return
    role.settle(op.operands)
    view = (op.of_kind("tmem") or op.results)[0]
    token = role.program.new_register()
    kind = "tmem_load" if op.name == "ttng.tmem_load" else "tmem_store"
    with role.program.when(role.predicate(op)):
        role.emit(ops.TmemTransfer, op=kind, columns=role.columns(op, view), token=token)
        role.program.wait_for(token)


def _copy(role: Role, op: Op) -> None:
    source, target, *barrier = op.operands
    places = {"columns": role.columns(op, target), "shared": role.slot(op, source)}
    role.emit(ops.TmemTransfer, op="tmem_copy", **places)
    for each in barrier:
        role.emit(ops.MmaCommit, barrier=role.mbarrier(op, each))


HANDLERS = {
    "tt.dot": _dot,
    "ttng.warp_group_dot": _wgmma,
    "ttng.warp_group_dot_wait": _wait_for_wgmma,
    "ttng.tc_gen5_mma": _tcgen05,
    "ttng.tc_gen5_mma_scaled": _tcgen05,
    "ttng.tc_gen5_commit": _commit,
    **dict.fromkeys(("ttng.tmem_alloc", "ttng.tmem_load", "ttng.tmem_store"), _transfer),
    "ttng.tmem_copy": _copy,
}
