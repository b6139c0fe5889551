"""What the descriptions of the built-in workloads have in common."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from gpusim.arch import Arch
from gpusim.arch.schema import Feature
from gpusim.kernels.inputs import read_lengths
from gpusim.rules.features import require
from gpusim.support.diagnostics import DoesNotFitError, errors
from gpusim.support.integers import cdiv, is_power_of_two
from gpusim.trace import Kernel, Trace, Useful
from gpusim.trace.legality import op_findings
from gpusim.trace.workload import Plan

MAX_SEQUENCES = 65535
AUTO = 0
"""The default of a tuning parameter: it is chosen once the GPU is known."""


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _power_of_two(value: int) -> int:
    if not is_power_of_two(value):
        raise ValueError("must be a power of two")
    return value


def _lengths(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return read_lengths(value)
    return _as_list(value)


def _as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] if isinstance(value, int) else value


def _has_tokens(lengths: tuple[int, ...]) -> tuple[int, ...]:
    if not any(lengths):
        raise ValueError("must hold at least one length above 0")
    return lengths


Count = Annotated[int, Field(ge=1, le=(1 << 31) - 1), BeforeValidator(_no_flag)]
Amount = Annotated[int, Field(ge=0, le=(1 << 31) - 1), BeforeValidator(_no_flag)]
Small = Annotated[int, Field(ge=1, le=1024), BeforeValidator(_no_flag)]
Edge = Annotated[int, Field(ge=8, le=4096, multiple_of=8)]
Warps = Annotated[Small, AfterValidator(_power_of_two)]
Lengths = Annotated[
    tuple[Amount, ...],
    Field(max_length=MAX_SEQUENCES),
    BeforeValidator(_lengths),
    AfterValidator(_has_tokens),
]
Counts = Annotated[tuple[Count, ...], BeforeValidator(_as_list)]
Load = Literal["tma", "gather4", "cp_async", "buffer", "direct", "plain"]
DenseLoad = Literal["tma", "cp_async", "buffer", "direct", "plain"]
AMD_LOADS: tuple[Load, ...] = ("buffer", "direct")
_LOAD_FEATURES: dict[Load, Feature] = {
    "tma": "tma",
    "gather4": "tma_gather",
    "cp_async": "cp_async",
    "buffer": "buffer_loads",
    "direct": "lds_direct",
}
Half = Literal["bf16", "fp16"]
Choices = dict[str, Sequence[Any]]


class Description(BaseModel):
    """A workload's parameters. Subclasses say how they become launches."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def plan(self, arch: Arch) -> Plan:
        if feature := _LOAD_FEATURES.get(getattr(self, "load", "plain")):
            require(arch, feature)
        tuned = self.tuned(arch)
        shown = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in sorted(tuned, key=lambda field: field[0] in Compiled.model_fields)
            if value is not None and not isinstance(value, np.ndarray)
        }
        launches = tuned.launches(arch)
        if illegal := errors(finding for trace in launches for finding in op_findings(trace, arch)):
            raise DoesNotFitError(illegal)
        return Plan(
            launches,
            shown,
            None if getattr(tuned, "spill_bytes", 0) else tuned.family(arch),
            tuned.useful(arch),
            tuned.caveats(),
        )

    @classmethod
    def choices(cls, arch: Arch) -> Choices:
        """What `tune` tries. It starts from every combination of the first three."""
        return {}

    def tuned(self, arch: Arch) -> Self:
        """The description with every tuning parameter chosen."""
        return self

    def launches(self, arch: Arch) -> list[Trace]:
        raise NotImplementedError

    def family(self, arch: Arch) -> str | None:
        """The measured family whose error applies; None for a variant that was not measured."""
        raise NotImplementedError

    def useful(self, arch: Arch) -> Useful | None:
        return None

    def caveats(self) -> tuple[str, ...]:
        return ()

    def _defaults(self, **defaults: Any) -> Self:
        """A copy with these values wherever none was given."""
        missing = {name: value for name, value in defaults.items() if not getattr(self, name)}
        return self.model_copy(update=missing)


class Compiled(Description):
    """Kernels whose resources a compiler decides. Its figures are estimated unless given."""

    registers: Small = AUTO
    smem_bytes: Count = AUTO
    spill_bytes: Annotated[Amount, Field(le=4096)] | None = None

    def spill(self, k: Kernel) -> None:
        """What each thread stores and reloads on every trip of the main loop."""
        if words := cdiv(self.spill_bytes or 0, 4):
            k.local_store(words)
            k.local_load(words)  # the compiler issues reloads long before their use


def loads(arch: Arch, *more: Load) -> list[Load]:
    """The asynchronous ways to load that the GPU has."""
    ways: tuple[Load, ...] = ("tma", "cp_async", *AMD_LOADS, *more)
    return [way for way in ways if arch.has(_LOAD_FEATURES[way])]


def best_load(arch: Arch, tma_possible: bool = True) -> DenseLoad:
    if tma_possible and arch.has("tma"):
        return "tma"
    return "cp_async" if arch.has("cp_async") else "buffer" if arch.has("buffer_loads") else "plain"
