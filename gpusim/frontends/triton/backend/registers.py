"""Which values are data, and how many registers they take when no binary says."""

import itertools

from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.accesses import GLOBAL_OPS, access_of
from gpusim.frontends.triton.ttgir.ir import Module, Value, reached, walk
from gpusim.support.integers import round_up

_FOR_ADDRESSES_AND_CONTROL = 24
_REGISTER_BITS = 32
_GRANULE = 8


def data_values(module: Module) -> set[Value]:
    """Return what is stored or multiplied, and all that it is computed from, back to its loads.

    The values that are left serve only addresses and masks.
    """
    ops = list(walk(module.body.ops))
    stored = [access.data for access in map(access_of, ops) if access and access.data]
    computed = [value for op in ops for value in op.of_kind("tensor") if _holds_data(value)]
    through = {op.name for op in ops}.difference(GLOBAL_OPS)
    return set(reached(stored + computed, tuple(through)))


def _holds_data(value: Value) -> bool:
    return not (value.type.is_integer or value.type.is_pointer) or "dot_op" in value.type.encoding


def estimated_registers(module: Module, data: set[Value]) -> int:
    """Estimate a thread's registers: the most `data` that it holds at once, and a few more."""
    order = {op: at for at, op in enumerate(walk(module.body.ops))}
    changes = [0.0] * (len(order) + 1)
    for op, at in order.items():
        for value in op.defined:
            repeats_a_region = op.blocks and value in op.results
            if value in data and _fills_registers(value) and not repeats_a_region:
                words = tiles.per_thread(value) * value.type.bits / _REGISTER_BITS
                last_use = max((order[user] for user in value.users), default=at)
                changes[at] += words
                changes[last_use] -= words
    most = int(max(itertools.accumulate(changes)))
    return round_up(most + _FOR_ADDRESSES_AND_CONTROL, _GRANULE)


def _fills_registers(value: Value) -> bool:
    """Masks live in predicates, and a broadcast of one number takes next to nothing."""
    return value.type.kind == "tensor" and value.type.bits > 1 and bool(value.dims)
