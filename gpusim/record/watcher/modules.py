"""Which cubin a kernel comes from.

CUPTI shows each cubin as it is loaded, but not the handle that the program gets for it. Names do
not settle that, since each variant of a compiled kernel has the same one.
"""

import hashlib
from typing import NamedTuple


class Cubin(NamedTuple):
    digest: str
    data: bytes


class Modules:
    def __init__(self) -> None:
        self._unclaimed: list[Cubin] = []
        self._by_handle: dict[int, Cubin] = {}

    def loaded(self, data: bytes) -> Cubin:
        self._unclaimed.append(Cubin(hashlib.sha256(data).hexdigest(), data))
        return self._unclaimed[-1]

    def claim(self, module: int, cubin: Cubin) -> None:
        """Note that a cubin was loaded during a call that concerned this module."""
        self._by_handle[module] = cubin
        self._unclaimed = [x for x in self._unclaimed if x is not cubin]

    def cubin(self, module: int, symbol: str) -> Cubin | None:
        """Return a kernel's cubin, or None if it was not seen or could be one of several."""
        name = f".text.{symbol}\0".encode()
        if module not in self._by_handle or name not in self._by_handle[module].data:
            candidates = {x.digest: x for x in self._unclaimed if name in x.data}
            if len(candidates) != 1:
                return None
            self.claim(module, *candidates.values())
        return self._by_handle[module]
