"""What the lowering of one launch knows, and the declarations that its roles collect."""

from dataclasses import dataclass, field

from gpusim.arch import Arch
from gpusim.frontends.triton.analysis.evaluation import Evaluation
from gpusim.frontends.triton.analysis.origins import filled_from
from gpusim.frontends.triton.backend.binary import Resources
from gpusim.frontends.triton.backend.exchanges import Exchange
from gpusim.frontends.triton.backend.hazards import Hazards
from gpusim.frontends.triton.backend.placement import Places
from gpusim.frontends.triton.ttgir.ir import Module, Op, Value
from gpusim.layout import Layout
from gpusim.symbolic import Term
from gpusim.trace.resources import Barriers, Buffer, Descriptor

TMEM = "tensor memory"
"""The name of the one allocation of tensor memory, which the compiler shares out itself."""


@dataclass
class Launch:
    """The results of the earlier passes. The fields with defaults fill as ops are lowered."""

    module: Module
    arch: Arch
    resources: Resources
    evaluation: Evaluation
    exchanges: dict[Op, Exchange]
    places: dict[str, Places]
    hazards: Hazards
    rank: Term
    """The CTA's rank in its cluster."""
    data: set[Value]
    """The values that serve for more than addresses and masks."""
    units: dict[str, int]
    """The bytes of each tensor's narrowest access, which the trace takes as its element."""
    buffers: dict[str, Buffer] = field(default_factory=dict)
    barriers: dict[str, Barriers] = field(default_factory=dict)
    descriptors: dict[str, Descriptor] = field(default_factory=dict)
    names: dict[Value, str] = field(default_factory=dict)

    def name_of(self, allocation: Value, holds_data: bool = False) -> str:
        """Return an allocation's name in the trace, with a number if it is taken.

        The compiler names a buffer after whatever it is used for. One that is filled from a tensor
        gets that tensor's name instead, unless its own already starts like it.
        """
        if allocation not in self.names:
            plain = "buffer" if allocation.name.isdigit() else allocation.name
            tensor = filled_from(allocation, self.module, self.evaluation) if holds_data else None
            if tensor and plain.lower().split("_")[0] != tensor.lower().split("_")[0]:
                plain = tensor
            taken = sum(name.split("#")[0] == plain for name in self.names.values())
            self.names[allocation] = f"{plain}#{taken + 1}" if taken else plain
        return self.names[allocation]

    def declare_buffer(self, name: str, stage_bytes: int, stages: int = 1) -> None:
        """Declare shared memory as plain bytes. Each access brings its own layout."""
        self.buffers[name] = Buffer(dtype="uint8", layout=Layout(stage_bytes, 1), stages=stages)

    def declare_descriptor(self, descriptor: Descriptor) -> str:
        """Return a descriptor's name, declaring it unless an equal one has been."""
        for name, known in self.descriptors.items():
            if known == descriptor:
                return name
        name = f"{descriptor.tensor}.map{len(self.descriptors)}"
        self.descriptors[name] = descriptor
        return name
