"""The tensors in global memory that a launch is given."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpusim import symbolic
from gpusim.frontends.triton.analysis.facts import Unknown
from gpusim.symbolic import ONE, ZERO, Term

ASSUMED_BYTES = 1 << 28
"""Of a tensor that is known only by its address, unless another follows sooner."""
_ALL_ASSUMED_BYTES = 1 << 35
_KEPT_ALIGNMENT = 512


@dataclass(frozen=True)
class Allocation:
    bytes: int
    values: NDArray[np.integer] | None = None

    @functools.cached_property
    def bounds(self) -> tuple[int, int]:
        assert self.values is not None
        return int(self.values.min()), int(self.values.max())


def targets(pointer: Term) -> tuple[dict[str, Term], Term]:
    """Each tensor that a pointer can lie in, with the flag that says it does; and its byte."""
    found = {x.name: symbolic.base(x.name) for x in symbolic.atoms(pointer) if x.kind == "base"}
    nowhere = dict.fromkeys(found.values(), ZERO)
    offset = symbolic.substituted(pointer, nowhere)
    if len(found) == 1:
        return dict.fromkeys(found, ONE), offset
    flags = {
        name: symbolic.substituted(pointer, nowhere | {x: ONE}) - offset
        for name, x in found.items()
    }
    return {name: symbolic.clamped(flag, 0, 1) for name, flag in sorted(flags.items())}, offset


class Memory(dict[str, Allocation]):
    def read(self, name: str, offset: Term, size: int) -> Term | Unknown:
        allocation = self[name]
        if allocation.values is None:
            return Unknown(f"the values of {name}, of which only the shape was given")
        if allocation.values.itemsize != size:
            return Unknown(f"the values of {name}, which it reads as another type")
        return symbolic.operator("lookup", (offset // size,), *allocation.bounds, name)

    def table_size(self, name: str) -> int:
        values = self[name].values
        assert values is not None
        return len(values)

    def table(self, values: NDArray[np.int64], index: Term) -> Term:
        """A look-up in values that gpusim worked out. Equal tables are one."""
        name = f"table {hashlib.sha256(values.tobytes()).hexdigest()[:12]}"
        allocation = self.setdefault(name, Allocation(values.nbytes, values))
        return symbolic.operator("lookup", (index,), *allocation.bounds, name)

    def pointed_at(self, address: Term) -> Term | Unknown:
        """An address from a table. All that the table points to counts as one tensor."""
        if targets(address)[0]:
            return address
        tables = [x for x, n in address.parts if x.kind == "lookup" and n == 1 and x.high >> 16]
        if not tables and address.constant >> 32 > 0:  # a number, or a table of one
            start = address.constant - address.constant % _KEPT_ALIGNMENT
            self[f"*{start:#x}"] = Allocation(ASSUMED_BYTES)
            return address - start + symbolic.base(f"*{start:#x}")
        if len(tables) != 1:
            return Unknown("an address that is neither an argument's nor a table's")
        (table,) = tables
        name = f"*{tables[0].name}"
        values = self[table.name].values
        assert values is not None
        distinct, which = np.unique(values.astype(np.int64), return_inverse=True)
        room = min(ASSUMED_BYTES, 1 << (_ALL_ASSUMED_BYTES // len(distinct)).bit_length() - 1)
        gaps = np.diff(distinct, prepend=0)
        places = np.cumsum(np.minimum(gaps, room + gaps % _KEPT_ALIGNMENT))
        self[name] = Allocation(int(places[-1]) + room)
        self[f"{name} places"] = packed = Allocation(8 * len(which), places[which])
        place = symbolic.operator("lookup", table.arguments, *packed.bounds, f"{name} places")
        return address - symbolic.summed(0, [(table, 1)]) + symbolic.base(name) + place
