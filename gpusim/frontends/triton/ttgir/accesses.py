"""One form for all the ops that reach global memory through pointers."""

from dataclasses import dataclass
from typing import Literal

from gpusim.frontends.triton.ttgir.ir import Op, Type, Value

Kind = Literal["load", "store", "atomic", "cp_async", "lds_load"]


@dataclass(frozen=True)
class Access:
    """A load, store, atomic or copy to shared memory, with its operands by name."""

    op: Op
    kind: Kind
    pointer: Value
    offsets: Value | None = None
    """AMD's buffer ops take one pointer and a tile of offsets, in place of a tile of pointers."""
    mask: Value | None = None
    data: Value | None = None
    """What is stored, or what a load gives where its mask is false."""

    @property
    def tile(self) -> Type:
        """The type that has the shape and the layout of the access."""
        return (self.offsets or self.pointer).type

    @property
    def element_bytes(self) -> int:
        return self.pointer.type.pointee_bytes

    @property
    def steering(self) -> list[Value]:
        """The operands that decide which bytes are touched."""
        return [value for value in (self.pointer, self.offsets, self.mask) if value]


_FORMS: dict[str, tuple[Kind, str]] = {
    "tt.load": ("load", "pointer mask data"),
    "tt.store": ("store", "pointer data mask"),
    "tt.atomic_load": ("load", "pointer mask"),
    "tt.atomic_store": ("store", "pointer data mask"),
    "tt.atomic_rmw": ("atomic", "pointer data mask"),
    "tt.atomic_cas": ("atomic", "pointer - data"),
    "ttg.async_copy_global_to_local": ("cp_async", "pointer - mask data"),
    "amdg.buffer_load": ("load", "pointer offsets mask data"),
    "amdg.buffer_store": ("store", "data pointer offsets mask"),
    "amdg.buffer_atomic_rmw": ("atomic", "data pointer offsets mask"),
    "amdg.buffer_atomic_cas": ("atomic", "- data pointer offsets"),
    "amdg.buffer_load_to_local": ("lds_load", "pointer offsets mask data"),
}
"""Each op's kind, and its operands in order. A dash is one that `Access` does not keep."""

GLOBAL_OPS = tuple(_FORMS)


def access_of(op: Op) -> Access | None:
    """Return the access that an op makes, or None if it is not one of `GLOBAL_OPS`."""
    if op.name not in _FORMS:
        return None
    kind, order = _FORMS[op.name]
    trailing = op.picked(r"(?:stride =|into) (%\d+)")
    operands = op.operands[: len(op.operands) - len(trailing)]
    named = dict(zip(order.split(), operands, strict=False))
    named.pop("-", None)
    return Access(op, kind, **named)
