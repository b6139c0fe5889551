"""Finds the arguments whose contents steer a kernel, and those that it writes to."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpusim.frontends.triton.analysis.steering import steered_by, stored
from gpusim.frontends.triton.ttgir.accesses import access_of
from gpusim.frontends.triton.ttgir.ir import CONTROL, Module, Op, Value, allocations_of, walk

_DESCRIPTOR_WRITE = re.compile("store|scatter|reduce|local_to_global")


class Effects(NamedTuple):
    """Each set holds positions among the kernel's parameters."""

    steering: frozenset[int]
    written: frozenset[int]
    multiplies: bool
    """Whether it uses the tensor cores, whose results are never computed."""


def effects(module: Module) -> Effects:
    ops = list(walk(module.body.ops))
    needed, staged = _needed(ops)
    read: list[Value] = []
    written: list[Value] = []
    for op in ops:
        if access := access_of(op):
            filled = (x for view in op.of_kind("shared") for x in allocations_of(view))
            if needed.intersection(op.results) or staged.intersection(filled):
                read.append(access.pointer)
            if access.kind in ("store", "atomic"):
                written.append(access.pointer)
        elif _DESCRIPTOR_WRITE.search(op.name):
            written += op.of_kind("descriptor")
    multiplies = any(re.search("dot|mma", op.name) for op in ops)
    return Effects(bases(read, module), bases(written, module), multiplies)


def _needed(ops: Sequence[Op]) -> tuple[set[Value], set[Value]]:
    """Return the numbers that steer, and the shared buffers through which some of them pass."""
    needed: set[Value] = set()
    staged: set[Value] = set()
    todo = [value for op in ops for value in steered_by(op)]
    while todo:
        value = todo.pop()
        op = value.op
        if value in needed or value.type.kind not in ("scalar", "tensor"):
            continue
        needed.add(value)
        todo += value.sources or (op.operands if op and op.name not in CONTROL else [])
        if op and op.name == "ttg.local_load":
            staged.update(allocations_of(op.operands[0]))
            todo += [x for each in ops for x in stored(each, staged)]
    return needed, staged


def bases(pointers: Iterable[Value], module: Module) -> frozenset[int]:
    """Return the positions of the parameters that some pointers or descriptors are made from."""
    seen = set()
    todo = list(pointers)
    while todo:
        value = todo.pop()
        if value not in seen and _addresses(value):
            seen.add(value)
            todo += value.sources or (value.op.operands if value.op else [])
            # A descriptor that the kernel makes is written to scratch memory first.
            todo += [x for op in value.users if "tensormap_create" in op.name for x in op.operands]
    return frozenset(at for at, value in enumerate(module.body.arguments) if value in seen)


def _addresses(value: Value) -> bool:
    is_cast = value.op is not None and value.op.name == "tt.ptr_to_int"
    return value.type.is_pointer or value.type.kind == "descriptor" or is_cast
