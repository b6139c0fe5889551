"""Lowers matrix products, and the ops of Blackwell's tensor memory."""

import re
from collections import Counter

from gpusim.frontends.triton.backend.hazards import is_mbarrier
from gpusim.frontends.triton.lowering.role import Role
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
    """Return the rows and the columns of one CTA's accumulators. A batch counts as rows."""
    splits = [basis for basis in tiles.bases(tiles.held(result), BLOCK) if any(basis)]
    elements = result.size >> len(splits)
    columns = result.shape[-1] >> sum(1 for basis in splits if basis[-1])
    return elements // columns, columns


def _operand(role: Role, op: Op, view: Value) -> ops.Slot:
    return role.slot(op, view, role.view(op, view).corner)


def _stated_dtypes(op: Op) -> list[str]:
    """Return the types that a block-scaled product names, since its operands are plain bytes."""
    return [_SCALED.get(name, name) for name in re.findall(r"[lr]hs = (\w+)", op.form)]


def _dot(role: Role, op: Op) -> None:
    """Write a product of registers: as mma.sync or MFMA, or else as FMAs."""
    a = op.operands[0].type
    result = op.result.type
    per_thread = tiles.held(result).inputs[REGISTER]
    own = _dtype(a) if "tf32" in op.form else dtype_name(a.element)
    dtypes = _stated_dtypes(op) or [own, own]
    depth = a.shape[-1] * (2 if dtypes[0] == "fp4" else 1)
    encoding = tiles.encoding_of(result.encoding).name
    if encoding == "blocked":
        pipe = "double" if own == "fp64" else "fma"
        role.compute(op, Counter({pipe: per_thread * depth}), chain=depth)
        return
    role.settle(op.operands)
    name = "mfma" if encoding == "amd_mfma" else "mma_sync"
    shape = tensor_cores.SHAPES[name]
    rows, _ = _own_part(result)
    m = round_up(rows, shape.m)
    n = round_up(per_thread * role.threads // m, shape.n_step)  # warps that hold copies work too
    k = round_up(depth, tensor_cores.k_step(*dtypes))
    b_dtype = None if dtypes[1] == dtypes[0] else dtypes[1]
    role.emit(ops.Mma, op=name, m=m, n=n, k=k, dtype=dtypes[0], b_dtype=b_dtype)


def _wgmma(role: Role, op: Op) -> None:
    """Write one product, or one for each instruction's k if ptxas waits for each of those."""
    role.settle(op.operands)
    a, b = op.operands[:2]
    m, n = _own_part(op.result.type)
    dtype = _dtype(a.type)
    depth = a.type.shape[-1]
    serial = role.launch.resources.serial_wgmma
    k = tensor_cores.k_step(dtype) if serial else depth
    a_slot = _operand(role, op, a) if a.type.kind == "shared" else None
    b_slot = _operand(role, op, b)
    for _ in range(depth // k):
        role.emit(ops.Mma, op="wgmma", m=m, n=n, k=k, dtype=dtype, a=a_slot, b=b_slot)
        role.emit(ops.Commit, queue="mma")
        if serial or not op.flag("isAsync"):
            role.emit(ops.WaitGroup, queue="mma", pending=0)


def _wait_for_wgmma(role: Role, op: Op) -> None:
    role.settle()
    role.emit(ops.WaitGroup, queue="mma", pending=op.number("pendings"))


def _refuse_pairs(op: Op) -> None:
    if op.flag("two_ctas") or op.flag("multicast"):
        raise op.refusal("products of several CTAs are only followed in machine code")


def _tcgen05(role: Role, op: Op) -> None:
    """Write a product into tensor memory, and a commit for each mbarrier that it signals."""
    _refuse_pairs(op)
    role.settle(op.operands)
    barriers = [value for value in op.picked(r"(%\d+)\[%\d+\]") if is_mbarrier(value)]
    predicates = op.of_kind("scalar")[1:]  # the first flag says whether it accumulates
    enabled, *signalled = (role.term(op, value, "predicate") for value in predicates)
    with role.emitter.when(enabled):
        _tcgen05_products(role, op)
        for barrier, flag in zip(barriers, signalled, strict=True):
            with role.emitter.when(flag):
                role.emit(ops.MmaCommit, barrier=role.mbarrier(op, barrier))


def _tcgen05_products(role: Role, op: Op) -> None:
    a, b, accumulator, *scales = (x for x in op.of_kind("shared", "tmem") if not is_mbarrier(x))
    a_dtype, b_dtype = _stated_dtypes(op) or (_dtype(a.type), _dtype(b.type))
    result = accumulator.type
    sizes = zip(tiles.cta_shape(result), result.shape, result.whole, strict=True)
    m, n = (own * sliced // whole for own, sliced, whole in sizes)
    k = a.type.size // result.shape[0]
    if a_dtype == "fp4":  # two to a byte
        k *= 2
    columns = role.columns(op, accumulator)
    a_slot = _operand(role, op, a) if a.type.kind == "shared" else None
    a_columns = None if a_slot else role.columns(op, a)
    b_slot = _operand(role, op, b)
    scale_columns = (
        role.columns(op, scales[0]) if scales and scales[0].type.kind == "tmem" else None
    )
    blocks = max(tensor_cores.accumulator_columns(m, n, False) // columns.count, 1)
    for _ in range(blocks):  # two blocks of 64 rows share their columns
        role.emit(
            ops.Mma,
            op="tcgen05",
            m=m // blocks if m > 64 else m,
            n=n if m > 64 else n // blocks,
            k=k,
            dtype=a_dtype,
            b_dtype=b_dtype,
            a=a_slot,
            a_columns=a_columns,
            b=b_slot,
            accumulator=columns,
            scales=scale_columns,
        )


def _commit(role: Role, op: Op) -> None:
    _refuse_pairs(op)
    with role.predicated(op):
        role.emit(ops.MmaCommit, barrier=role.mbarrier(op, op.operands[0]))


def _transfer(role: Role, op: Op) -> None:
    """Write a load or a store of tensor memory, which the compiler waits for at once."""
    if op.name == "ttng.tmem_alloc" and not op.operands:
        return
    role.settle(op.operands)
    view = (op.of_kind("tmem") or op.results)[0]
    token = role.emitter.new_register()
    kind = "tmem_load" if op.name == "ttng.tmem_load" else "tmem_store"
    with role.predicated(op):
        for columns in role.column_runs(op, view):
            role.emit(ops.TmemTransfer, op=kind, columns=columns, token=token)
        role.emitter.wait_for(token)


def _copy(role: Role, op: Op) -> None:
    source, target, *barriers = op.operands
    columns = role.columns(op, target)
    role.emit(ops.TmemTransfer, op="tmem_copy", columns=columns, shared=role.slot(op, source))
    for barrier in barriers:
        role.emit(ops.MmaCommit, barrier=role.mbarrier(op, barrier))


HANDLERS = {
    "tt.dot": _dot,
    "tt.dot_scaled": _dot,
    "ttng.warp_group_dot": _wgmma,
    "ttng.warp_group_dot_wait": _wait_for_wgmma,
    "ttng.tc_gen5_mma": _tcgen05,
    "ttng.tc_gen5_mma_scaled": _tcgen05,
    "ttng.tc_gen5_commit": _commit,
    **dict.fromkeys(("ttng.tmem_alloc", "ttng.tmem_load", "ttng.tmem_store"), _transfer),
    "ttng.tmem_copy": _copy,
}
