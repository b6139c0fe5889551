"""The mbarriers by which one role hands a ring of buffers to another."""

from gpusim.arch import Arch
from gpusim.kernels.common import pipelines
from gpusim.kernels.common.parameters import Load
from gpusim.trace import Int, Kernel
from gpusim.trace.shared import SharedTile
from gpusim.trace.tensors import Tile


class Ring:
    """A `full` and an `empty` mbarrier for each stage of a ring.

    A position counts the uses of all stages together, so it gives both a stage and a parity.
    `writers` and `readers` are the arrivals that fill and that free a stage.
    """

    def __init__(
        self, k: Kernel, name: str, stages: int, writers: int = 1, readers: int = 1
    ) -> None:
        self._k = k
        self.stages = stages
        self.full = k.mbarriers(f"{name}_full", stages, writers)
        self.empty = k.mbarriers(f"{name}_empty", stages, readers)

    def when_empty(self, position: Int) -> Int:
        """Wait until the position's stage can be written, and return the stage."""
        stage = position % self.stages
        self._k.wait(self.empty[stage], parity=position // self.stages + 1)
        return stage

    def when_full(self, position: Int) -> Int:
        """Wait until the position's stage can be read, and return the stage."""
        stage = position % self.stages
        self._k.wait(self.full[stage], parity=position // self.stages)
        return stage

    def fill_by_threads(
        self, arch: Arch, stage: Int, copies: list[tuple[SharedTile, Tile]], load: Load
    ) -> None:
        """Fill a stage without TMA. An MMA that reads it must issue a proxy fence first."""
        for to, tile in copies:
            pipelines.copy_in(self._k, arch, to, tile, load)
        self._k.arrive(self.full[stage], by="warp", after_cp_async=True)
