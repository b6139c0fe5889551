"""The ring between two roles: a `full` and an `empty` mbarrier for each stage."""

from gpusim.arch import Arch
from gpusim.kernels.common import pipelines
from gpusim.kernels.common.parameters import Load
from gpusim.trace import Int, Kernel
from gpusim.trace.shared import SharedTile
from gpusim.trace.tensors import Tile


class Ring:
    """A position counts the uses of all stages together."""

    def __init__(
        self, k: Kernel, name: str, stages: int, writers: int = 1, readers: int = 1
    ) -> None:
        self._k = k
        self.stages = stages
        self.full = k.mbarriers(f"{name}_full", stages, writers)
        self.empty = k.mbarriers(f"{name}_empty", stages, readers)

    def when_empty(self, position: Int) -> Int:
        """Wait until the position's stage can be written, and return it."""
        stage = position % self.stages
        self._k.wait(self.empty[stage], parity=position // self.stages + 1)
        return stage

    def when_full(self, position: Int) -> Int:
        stage = position % self.stages
        self._k.wait(self.full[stage], parity=position // self.stages)
        return stage

    def fill_by_threads(
        self, arch: Arch, stage: Int, copies: list[tuple[SharedTile, Tile]], load: Load
    ) -> None:
        """Without TMA: each warp arrives when its copies have landed. An MMA must fence first."""
        for to, tile in copies:
            pipelines.copy_in(self._k, arch, to, tile, load)
        self._k.arrive(self.full[stage], by="warp", after_cp_async=True)
