"""Sets up the memory for a run, and says what had to be assumed of it."""

from gpusim.checker.views import View
from gpusim.frontends.triton.concrete.code import Code, Kernel, Question
from gpusim.frontends.triton.concrete.events import Touch
from gpusim.frontends.triton.concrete.memory import Memory
from gpusim.frontends.triton.concrete.program import World
from gpusim.frontends.triton.ttgir.ir import Op


class Worlds:
    """Makes a fresh world for each run of a launch. They share their code and their doubts."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.launch = kernel.launch
        self.doubts: dict[Op, str] = {}
        self._codes: dict[Question, Code] = {}
        signals = self.code("addresses").signals
        self.signalled = kernel.storages_of(signals) & kernel.written
        """The storages that hold locks, flags and counters."""
        self.zeroed = {x for x in self.signalled if self.launch.storages[x].values is None}
        """Those of them whose values were not given."""

    def code(self, question: Question) -> Code:
        if question not in self._codes:
            self._codes[question] = Code(self.kernel, question)
        return self._codes[question]

    def fresh(self, question: Question) -> World:
        code = self.code(question)
        return World(code, Memory(self.launch, code.tracked, self.zeroed), self.doubts)


def element_of(touch: Touch, offset: int) -> str:
    """Return the name of the element at an offset that a touch reaches."""
    if touch.pointer is None:
        return f"address {offset:#x}"
    return View(touch.pointer.view).element(touch.pointer.name, offset)
