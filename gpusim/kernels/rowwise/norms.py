"""The rms_norm workload, as FlashInfer has it, and layer_norm, as PyTorch has it."""

from typing import Any

from gpusim.arch import Arch
from gpusim.kernels.library import Reduction, pytorch
from gpusim.kernels.library.reduction import Matrix, Pass
from gpusim.kernels.rowwise.rows import ELEMENT_BYTES, Rows, vector_of
from gpusim.trace import Trace, Useful

_HEAD_COLUMNS = 256
"""Rows up to this wide are those of attention heads. Each is taken by one warp."""
_HEAD_WARPS = 4
_HEAD_REGISTERS = 44
_REGISTERS = 32
_VECTORS = ("weight", "bias")
_ADDING = (
    Pass(reads=("in", "residual"), writes=("residual",), math={"fma": 2, "integer": 6}, combines=1),
    Pass(reads=("weight",), writes=("in",), math={"fma": 3, "integer": 5}),
)
"""The sum waits in shared memory between the passes, and the result replaces the input."""
_PLAIN = (
    Pass(reads=("in",), math={"fma": 1, "integer": 3}, combines=1),
    Pass(reads=("in", "weight"), writes=("out",), math={"fma": 3, "integer": 5}),
)


class _Norm(Rows):
    def _passes(self) -> tuple[Pass, ...]:
        raise NotImplementedError

    def useful(self, arch: Arch) -> Useful:
        reads = {name for one in self._passes() for name in one.reads}
        writes = {name for one in self._passes() for name in one.writes}
        rows = sum(1 if name in _VECTORS else self.rows for name in (*reads, *writes))
        return Useful(0, rows * self.cols * ELEMENT_BYTES)

    def _walked(self, name: str, arch: Arch, **form: Any) -> list[Trace]:
        passes = self._passes()
        names = dict.fromkeys(x for one in passes for x in (*one.reads, *one.writes))
        matrices = tuple(
            Matrix(name=x, element_bytes=ELEMENT_BYTES, is_row=x in _VECTORS) for x in names
        )
        shape = (1, self.rows, self.cols)
        walk = Reduction(
            name=name, shape=shape, along="rows", matrices=matrices, passes=passes, **form
        )
        return walk.launches(arch)


class RmsNorm(_Norm):
    """Scales each row by its root mean square. With `residual`, it first adds a second matrix."""

    residual: bool = False

    def family(self, arch: Arch) -> str | None:
        return "rms_norm" if self.is_aligned else None

    def _passes(self) -> tuple[Pass, ...]:
        return _ADDING if self.residual else _PLAIN

    def launches(self, arch: Arch) -> list[Trace]:
        vector = vector_of(self.cols)
        threads = self.threads(arch)
        tile = (1, threads * vector)
        registers = _REGISTERS
        if self.cols <= _HEAD_COLUMNS and not self.residual:
            tile = (_HEAD_WARPS, arch.sm.warp_size * vector)
            threads = _HEAD_WARPS * arch.sm.warp_size
            registers = _HEAD_REGISTERS
        form = {"tile": tile, "threads": threads, "vector": vector, "registers": registers}
        (trace,) = self._walked("rms_norm", arch, prologue=30, **form)
        return [trace.model_copy(update={"triggers": True})]


class LayerNorm(_Norm):
    """Gives each row a mean of 0 and a variance of 1, and then a weight and a bias."""

    def family(self, arch: Arch) -> str | None:
        return "layer_norm" if self.is_aligned else None

    def _passes(self) -> tuple[Pass, ...]:
        return pytorch.norm_passes(is_rms=False, is_half=True)

    def launches(self, arch: Arch) -> list[Trace]:
        vector = min(pytorch.NORM_FORM["vector"], vector_of(self.cols))
        return self._walked("layer_norm", arch, **pytorch.NORM_FORM | {"vector": vector})
