"""Which warp touches each element of an access to global memory."""

import functools

import numpy as np
from numpy.typing import NDArray

from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.accesses import Access, access_of
from gpusim.frontends.triton.ttgir.ir import CONTROL, CONVERT, Block, Module, Type, Value, walk
from gpusim.layout.linear import BLOCK, WARP

SEVERAL = -1
"""In place of a warp's number: several warps each touch the element."""

_HANDS_ROUND = (*CONTROL, "scf.condition", CONVERT, "ttg.local_alloc", "ttg.local_store")


def warps_of(access: Access, module: Module) -> NDArray[np.int16]:
    """Return the warp for each element of the tile.

    Where several warps hold an element, only the first stores it or makes an atomic on it. They all
    load it, but that counts only if the others do something with what they read.
    """
    owners, has_copies = _owners(access.tile, module.warps * module.ctas)
    is_load = access.kind == "load" and not access.order
    if has_copies and is_load and _spreads(access.op.result, module):
        return np.full_like(owners, SEVERAL)
    return owners


@functools.lru_cache(maxsize=256)
def _owners(kind: Type, warps: int) -> tuple[NDArray[np.int16], bool]:
    """Return the first warp that holds each element, and whether any other holds it too."""
    if not kind.shape:
        return np.zeros((), np.int16), warps > 1
    layout = tiles.held(kind)
    columns = layout.columns()
    within_warp = len(columns) - len(layout.columns(WARP, BLOCK))
    elements = np.zeros(1, np.int64)
    holders = np.zeros(1, np.int16)
    for bit, column in enumerate(columns):
        if not (elements == column).any():
            elements = np.concatenate([elements, elements ^ column])
            warp = 1 << (bit - within_warp) if bit >= within_warp else 0
            holders = np.concatenate([holders, holders | warp])
    owners = np.zeros(kind.size, np.int16)
    owners[elements] = holders
    return owners.reshape(kind.shape, order="F"), len(np.unique(holders)) < warps


@functools.lru_cache(maxsize=1)
def _heirs(body: Block) -> dict[Value, list[Value]]:
    """Return, for each value, those that a branch or a loop passes it on as."""
    heirs: dict[Value, list[Value]] = {}
    for op in walk(body.ops):
        for value in op.defined:
            for source in value.sources:
                heirs.setdefault(source, []).append(value)
    return heirs


def _spreads(loaded: Value, module: Module) -> bool:
    """Tell whether a value reaches control flow, a larger tile or another layout."""
    heirs = _heirs(module.body)
    seen = set[Value]()
    todo = [loaded]
    while todo:
        if (value := todo.pop()) in seen:
            continue
        seen.add(value)
        if value.type.size > loaded.type.size:
            return True
        todo += heirs.get(value, ())
        for user in value.users:
            is_carried = user.name in (*CONTROL, "scf.condition") and value in heirs
            if user.name in _HANDS_ROUND and not is_carried:
                return True
            if user.name not in CONTROL and not (access_of(user) and "atomic" in user.name):
                todo += user.results
    return False
