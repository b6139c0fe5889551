"""A workload's tuning parameters, and how to change them so that it still does the same job."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from gpusim.arch import Arch
from gpusim.study.footprints import Footprint, footprint_of, is_same_job
from gpusim.support.diagnostics import InputError
from gpusim.support.text.words import scaled
from gpusim.trace import Trace, Workload, ops
from gpusim.trace.editing import looped
from gpusim.trace.ops import shapes
from gpusim.trace.resources import LOCAL
from gpusim.trace.workload import Plan, padded_sizes

Purpose = Literal["warps", "stages", "register cap", "span", "splits", "order", "page", "tile"]
Values = dict[str, Any]

_NAMES: dict[Purpose, str] = {
    "warps": r"(num_)?warps",
    "stages": r".*stages",
    "register cap": r"maxnreg|max_registers|min_ctas",
    "span": r"split_len",
    "splits": r".*split.*",
    "order": r"group(_size)?(_[mn])?|swizzle(_size)?",
    "page": r"page_size",
    "tile": r".?(block|tile|chunk).*|b[a-z]",
}
"""What a parameter is taken to be for, by its name in any case. The first match counts."""
_MOST_GRIDS = 12
_USUAL_TILES = (32, 64, 128)
_LARGEST_TILE_BYTES = 1 << 16
"""No tile is grown beyond this. The compiler would take long, and spill."""


class Knobs:
    """The parameters of one workload on one GPU.

    A built-in workload knows which of its parameters only tune it. In any other, a change is
    accepted only if the kernel then touches the same bytes, if need be with another grid.
    """

    def __init__(self, work: Workload, arch: Arch) -> None:
        self.work = work
        self.arch = arch
        self.plan = work.plan(arch)
        self.is_built_in = work.rebuild is not None
        self.settings: Values = {**work.defaults, **self.plan.parameters} if work.remake else {}
        inner = self.plan.compiled_with if work.remake else {}
        self._purposes = {
            name: purpose
            for name, value in self.settings.items()
            if type(value) is int
            and (name in work.defaults or name not in inner)
            and (purpose := _purpose(name))
        }
        # A function around a Triton launch may set its options from parameters of its own.
        covered = set(self._purposes.values()) if work.defaults else set()
        self._pins = {} if covered else dict(inner)
        """An autotuner would choose anew, unless it is given all that it chose."""
        for name, value in inner.items():
            if (purpose := _purpose(name) or "tile") not in covered:
                self._purposes[name] = purpose
                self.settings[name] = value
        self.grid: Sequence[int] | None = self.plan.fixed_grid if work.remake else None
        """The grid, if it is given as numbers and so does not follow the parameters."""

    def of(self, purpose: Purpose) -> dict[str, int]:
        """Return the parameters that have a purpose, with their values."""
        return {name: self.settings[name] for name, x in self._purposes.items() if x == purpose}

    def choices(self) -> dict[str, list[int]]:
        """Return the values that are worth trying for a compiled kernel. Tiles come first."""
        found = {name: [x // 2, 2 * x, *_USUAL_TILES] for name, x in self.of("tile").items()}
        found |= {name: [2, 4, 8, 16] for name in self.of("warps")}
        found |= {name: [x // 4, x, 4 * x, 16 * x] for name, x in self.of("splits").items()}
        if any(any(looped(trace)) for trace in self.plan.traces):
            found |= {name: [1, 2, 3, 4, 5] for name in self.of("stages")}
        found |= {name: [1, 4, 8, 16] for name in self.of("order")}
        return {name: sorted({*x, self.settings[name]} - {0}) for name, x in found.items()}

    def turned(self, changes: Mapping[str, Any]) -> tuple[Values, Workload]:
        """Return the changes, with the grid if it must change too, and the workload with them.

        Raises InputError if the kernel cannot be made so, or would do another job.
        """
        if self.is_built_in:
            return dict(changes), self.work.varied(self.arch, **changes)
        self._require_room(changes)
        for complete in self._with_grids(dict(changes)):
            work = self.work.changed(self.arch, **self._pins | complete)
            plan = work.plan(self.arch)
            if self._keeps_job(complete, plan):
                return complete, replace(work, build=functools.partial(_given, plan))
        raise InputError("it would touch other elements, or gpusim cannot tell that it would not")

    @functools.cached_property
    def footprint(self) -> Footprint | None:
        return footprint_of(self.plan.traces)

    def _require_room(self, changes: Mapping[str, Any]) -> None:
        growth = math.prod(changes.get(name, x) / x for name, x in self.of("tile").items() if x)
        largest = max(map(_largest_tile, self.plan.traces), default=0)
        if growth > 1 and largest * growth > _LARGEST_TILE_BYTES:
            raise InputError(f"a tile could hold {scaled(largest * growth)}, and is not tried")

    def _keeps_job(self, changes: Values, plan: Plan) -> bool:
        purposes = {self._purposes.get(name) for name in changes}
        if purposes <= {"warps", "stages", "register cap"} and self.plan.compiled_with:
            return True  # These are the compiler's business.
        if changes == padded_sizes({name: self.settings.get(name) for name in changes}):
            return True  # The job is meant to grow a little.
        if self.footprint is None:
            return False
        return is_same_job(self.footprint, footprint_of(plan.traces), "tile" in purposes)

    def _with_grids(self, changes: Values) -> Iterator[Values]:
        """Yield the changes with each grid that might go with them, the likeliest first."""
        if self.grid is None or "grid" in changes:
            yield changes
            return
        axes = range(len(self.grid))
        options = []
        for name, value in changes.items():
            purpose = self._purposes.get(name)
            is_inner = name not in self.work.defaults
            if purpose in ("tile", "splits") and is_inner and value != self.settings[name]:
                growth = value / self.settings[name]
                # Tiles are usually listed in the order of the grid's axes, and splits go last.
                usual = list(self.of("tile")).index(name) if purpose == "tile" else len(axes)
                factor = 1 / growth if purpose == "tile" else growth
                nearest = sorted(axes, key=lambda axis: abs(axis - usual))
                options.append([*((axis, factor) for axis in nearest), (0, 1.0)])
        grids = dict.fromkeys(_scaled_grid(self.grid, x) for x in itertools.product(*options))
        for grid in itertools.islice(grids, _MOST_GRIDS):
            yield changes if grid == tuple(self.grid) else changes | {"grid": grid}


def _largest_tile(trace: Trace) -> int:
    uses = (ops.traits(op).tensor for _, op in trace.all_ops() if trace.tensor_of(op) != LOCAL)
    return max((shapes.tile_bytes(use.shape, trace) for use in uses if use), default=0)


def _purpose(name: str) -> Purpose | None:
    return next((x for x, pattern in _NAMES.items() if re.fullmatch(pattern, name.lower())), None)


def _scaled_grid(grid: Sequence[int], factors: Sequence[tuple[int, float]]) -> tuple[int, ...]:
    sizes = [float(size) for size in grid]
    for axis, factor in factors:
        sizes[axis] *= factor
    return tuple(math.ceil(round(size, 6)) for size in sizes)


def _given(plan: Plan, _: Arch) -> Plan:
    return plan
