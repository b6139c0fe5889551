"""Sets up the memory for a run, and says what had to be assumed of it."""

from collections.abc import Iterator

from gpusim.checker.effort import SECOND, Effort
from gpusim.checker.views import View
from gpusim.frontends.triton.backend.instructions import REACHES_MEMORY, mnemonics
from gpusim.frontends.triton.concrete.code import Code, Question
from gpusim.frontends.triton.concrete.events import Touch
from gpusim.frontends.triton.concrete.frame import World
from gpusim.frontends.triton.concrete.kernel import Kernel
from gpusim.frontends.triton.concrete.memory import Memory, Roles
from gpusim.frontends.triton.ttgir.ir import Op, walk

_LONGEST_LOOP = 0.5 * SECOND


class Worlds:
    """Makes a fresh world for each run of a launch. They share their code and their doubts."""

    def __init__(self, kernel: Kernel, effort: Effort) -> None:
        self.kernel = kernel
        self.launch = kernel.launch
        self.doubts: dict[Op, str] = {}
        self.shortened = set[str]()
        self._longest_loop = _LONGEST_LOOP * effort.scale
        self._codes: dict[Question, Code] = {}
        signals = self.code("addresses").signals
        self.signalled = kernel.storages_of(signals) & kernel.written
        """The storages that hold locks, flags and counters."""
        self.zeroed = {x for x in self.signalled if self.launch.storages[x].values is None}
        """Those of them whose values were not given."""
        self.assembly = _assembly(kernel)
        """The inline assembly that may order or touch memory, in words, if there is any."""

    @property
    def has_doubtful_signals(self) -> bool:
        """Whether unknown data has decided if some signal was sent or seen."""
        sites = (self.kernel.sites.get(op) for op in walk(self.doubts))
        return not self.signalled.isdisjoint(self.kernel.storages_of(filter(None, sites)))

    def code(self, question: Question) -> Code:
        if question not in self._codes:
            self._codes[question] = Code(self.kernel, question)
        return self._codes[question]

    def fresh(self, question: Question) -> World:
        code = self.code(question)
        memory = Memory(
            self.launch, Roles(code.tracked, self.code("addresses").read, self.signalled)
        )
        return World(code, memory, self.doubts, self._longest_loop, self.shortened)

    def assumptions(self) -> Iterator[str]:
        yield from self.doubts.values()
        if self.assembly:
            yield f"what {self.assembly} does to memory is left out"
        for name in sorted(self.zeroed):
            yield f"{name} was given no values, and is taken to start at 0"
        for line in sorted(self.shortened):
            yield f"of the long loop at {line}, a sample of trips at each end was run on numbers"


def _assembly(kernel: Kernel) -> str:
    for op in kernel.ops:
        names = mnemonics(op) if op.name.endswith("inline_asm") else []
        if any(REACHES_MEMORY.match(x) or x.startswith(("fence", "membar")) for x in names):
            return f"the inline assembly at {op.source}"
    return ""


def element_of(touch: Touch, offset: int) -> str:
    """Return the name of the element at an offset that a touch reaches."""
    if touch.pointer is None:
        return f"address {offset:#x}"
    return View(touch.pointer.view).element(touch.pointer.name, offset)
