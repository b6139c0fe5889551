"""The tensors in global memory that a launch is given, and the tables that the analysis adds."""

import functools
import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusim import symbolic
from gpusim.frontends.triton.analysis.facts import NotGiven, Unknown
from gpusim.support.integers import log2
from gpusim.symbolic import ONE, ZERO, Atom, Term

ASSUMED_BYTES = 1 << 28
"""The size of a tensor that is known only by its address, unless another follows sooner."""
_ALL_ASSUMED_BYTES = 1 << 35
"""The most that the tensors behind one table of addresses are given together."""
_KEPT_ALIGNMENT = 512
"""Such tensors are moved, but by multiples of this, so that their accesses coalesce as before."""


@dataclass(frozen=True)
class Allocation:
    """A block of global memory. `values` are its contents as integers, where they are known."""

    bytes: int
    values: NDArray[np.integer] | None = None

    @functools.cached_property
    def bounds(self) -> tuple[int, int]:
        assert self.values is not None
        return int(self.values.min()), int(self.values.max())


class Targets(NamedTuple):
    """Where a pointer points."""

    flags: dict[str, Term]
    """Each tensor that it can lie in, with the flag that is set where it does."""
    offset: Term
    """Its distance in bytes from the start of that tensor."""


def targets(pointer: Term) -> Targets:
    """Split a pointer into the tensors that it can lie in, and its offset."""
    names = [atom.name for atom in symbolic.atoms(pointer) if atom.kind == "base"]
    bases = {name: symbolic.base(name) for name in names}
    nowhere = dict.fromkeys(bases.values(), ZERO)
    offset = symbolic.substituted(pointer, nowhere)
    if len(bases) == 1:
        return Targets(dict.fromkeys(bases, ONE), offset)
    weights = {
        name: symbolic.substituted(pointer, nowhere | {base: ONE}) - offset
        for name, base in bases.items()
    }
    return Targets({name: symbolic.clamped(weights[name], 0, 1) for name in sorted(names)}, offset)


class Memory(dict[str, Allocation]):
    """A launch's allocations by name."""

    def read(self, name: str, offset: Term, size: int) -> Term | Unknown:
        """Return the integer of `size` bytes that lies `offset` bytes into a tensor."""
        allocation = self[name]
        if allocation.values is None:
            return NotGiven(f"the values of {name}, of which only the shape was given")
        if allocation.values.itemsize != size:
            return Unknown(f"the values of {name}, which it reads as another type")
        return self._lookup(name, offset // size)

    def values_of(self, name: str) -> NDArray[np.integer]:
        """Return the contents of a table, which must be known."""
        values = self[name].values
        assert values is not None
        return values

    def table(self, values: NDArray[np.int64], index: Term) -> Term:
        """Return a look-up in values that gpusim worked out. Equal tables are stored once."""
        name = f"table {hashlib.sha256(values.tobytes()).hexdigest()[:12]}"
        self.setdefault(name, Allocation(values.nbytes, values))
        return self._lookup(name, index)

    def pointed_at(self, address: Term) -> Term | Unknown:
        """Turn an integer into a pointer, making up a tensor for it if it lies in none."""
        if targets(address).flags:
            return address
        tables = [
            atom
            for atom, times in address.parts
            if atom.kind == "lookup" and times == 1 and atom.high >> 16  # less is an offset
        ]
        if len(tables) == 1:
            return self._behind_table(address, tables[0])
        if not tables and address.constant >= 1 << 32:  # a number, or a table of one entry
            start = address.constant - address.constant % _KEPT_ALIGNMENT
            name = f"*{start:#x}"
            self[name] = Allocation(ASSUMED_BYTES)
            return address - start + symbolic.base(name)
        return Unknown("an address that is neither an argument's nor a table's")

    def _behind_table(self, address: Term, entry: Atom) -> Term:
        """Pack all that a table of addresses points to into one tensor, closing the wide gaps."""
        addresses = self.values_of(entry.name).astype(np.int64)
        distinct, which = np.unique(addresses, return_inverse=True)
        room = min(ASSUMED_BYTES, 1 << log2(_ALL_ASSUMED_BYTES // len(distinct)))
        gaps = np.diff(distinct, prepend=0)
        places = np.cumsum(np.minimum(gaps, room + gaps % _KEPT_ALIGNMENT))
        name = f"*{entry.name}"
        self[name] = Allocation(int(places[-1]) + room)
        self[f"{name} places"] = Allocation(8 * len(which), places[which])
        place = self._lookup(f"{name} places", entry.arguments[0])
        return address - entry.term + symbolic.base(name) + place

    def _lookup(self, name: str, index: Term) -> Term:
        return symbolic.operator("lookup", (index,), *self[name].bounds, name)
