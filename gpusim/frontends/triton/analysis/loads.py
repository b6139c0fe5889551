"""Works out what a load from global memory gives, where the tensor's values are known."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from gpusim import symbolic
from gpusim.frontends.triton.analysis import floats
from gpusim.frontends.triton.analysis.facts import Fact, Floating, Guarded, Unknown
from gpusim.frontends.triton.analysis.memory import Memory, targets
from gpusim.frontends.triton.ttgir.accesses import Access
from gpusim.frontends.triton.ttgir.ir import Op, Value
from gpusim.symbolic import ONE, ZERO, Term


@dataclass
class Loads:
    """The state of one walk through the kernel that decides whether a load can be trusted."""

    memory: Memory
    facts: Mapping[Value, Fact]
    polls: Set[Op]
    """The accesses by which programs wait for one another."""
    contended: Mapping[str, str]
    """The tensors that the kernel writes anywhere, each with the line of its first store."""
    written: dict[str, str] = field(default_factory=dict)
    """Likewise, those that this program may have written so far."""
    has_waited: bool = False

    def result(self, access: Access, pointer: Fact) -> Fact:
        """Return the fact of what a load, or a copy to shared memory, brings."""
        bits = self._bits(access, pointer)
        is_floating = "f" in access.pointer.type.element
        if is_floating and isinstance(bits, Term):
            return replace(floats.data(access.op), value=bits)
        if is_floating and isinstance(bits, Unknown):
            return Floating(bits.cause)
        return bits

    def _bits(self, access: Access, pointer: Fact) -> Fact:
        if access.op in self.polls:
            return Unknown(f"what other programs write ({access.op.source})")
        if not isinstance(pointer, Term):
            return pointer
        mask = self.facts.get(access.mask) if access.mask else None
        if isinstance(mask, Unknown):
            return mask
        flags, offset = targets(pointer)
        value = ZERO
        for name, flag in flags.items():
            read = self._read(name, offset, access.element_bytes)
            if isinstance(read, Unknown):
                return read
            value += flag * read
        fill = self._fill(access)
        if isinstance(fill, Unknown):
            return fill
        return symbolic.select(mask if isinstance(mask, Term) else ONE, value, fill)

    def _read(self, name: str, offset: Term, size: int) -> Term | Unknown:
        if self.has_waited and name in self.contended:
            return Guarded(f"{name}, which other programs write ({self.contended[name]})")
        if name in self.written:
            return Unknown(f"{name}, which the kernel itself writes ({self.written[name]})")
        return self.memory.read(name, offset, size)

    def _fill(self, access: Access) -> Term | Unknown:
        """Return the bits that a load gives where its mask is false."""
        if access.data is None:
            return ZERO
        fill = self.facts.get(access.data)
        if isinstance(fill, Floating):
            return floats.constant_bits(access.data) or fill
        return fill if isinstance(fill, Term | Unknown) else ZERO
