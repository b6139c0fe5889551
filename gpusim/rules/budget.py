"""What a CTA asks of an SM, item by item, and the nearest configuration that fits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.rules.occupancy import Occupancy, occupancy
from gpusim.rules.tensor_cores import WARPGROUP
from gpusim.rules.tma.descriptor import integers
from gpusim.rules.tmem import LANES, TmemAllocation, tmem_allocation
from gpusim.support.diagnostics import Finding, InputError, errors
from gpusim.support.dtypes import element_bits
from gpusim.support.integers import cdiv, round_up

SETMAXNREG = range(24, 257, 8)
"""The register counts that setmaxnreg accepts."""
_LEAST_EDGE = 16
_HALVINGS = ((), (2,), (1,), (0,), (0, 1))
"""The dimensions of (m, n, k) to halve in a tile that does not fit, the mildest first."""
_MOST_SUGGESTIONS = 3


class SharedItem(NamedTuple):
    """A shared buffer, which takes `bytes` for each of its `stages`."""

    name: str
    bytes: int
    stages: int = 1


class RoleItem(NamedTuple):
    """A group of a CTA's warps that run the same code."""

    name: str
    warps: int
    registers: int | None = None
    """The registers that each of its threads asks for with setmaxnreg."""


@dataclass(frozen=True)
class Budget:
    """What a CTA asks of an SM, and whether it fits. It is exact for the items that it has."""

    arch: Arch
    name: str
    buffers: Sequence[SharedItem]
    roles: Sequence[RoleItem]
    registers: int
    """The registers of each thread at launch."""
    tmem: TmemAllocation
    named_barriers: int = 1
    smem_limit: int | None = None
    requested_bytes: int | None = None
    """The launch's own request, where buffers overlap or padding lies between them."""
    notes: tuple[str, ...] = ()
    """What had to be assumed."""
    accumulators: int = 0
    """The registers that the accumulators take in each thread that computes."""
    nearest: list[str] = field(default_factory=list)
    """If it does not fit, some nearby tiles and numbers of stages that do."""

    @property
    def smem_bytes(self) -> int:
        """The shared memory that a CTA asks for."""
        if self.requested_bytes is not None:
            return self.requested_bytes
        return sum(item.bytes * item.stages for item in self.buffers)

    @property
    def limit(self) -> int:
        """The most shared memory that it may ask for: `smem_limit`, or else the GPU's limit."""
        return self.arch.max_cta_smem if self.smem_limit is None else self.smem_limit

    @property
    def threads(self) -> int:
        """The threads of a CTA."""
        return sum(role.warps for role in self.roles) * self.arch.sm.warp_size

    @property
    def occupancy(self) -> Occupancy:
        """How many such CTAs an SM holds, with tensor memory among the limits."""
        found = occupancy(
            self.arch, self.threads, self.registers, self.smem_bytes, self.named_barriers
        )
        if not self.tmem.columns:
            return found
        sharing = {"tensor memory": self.arch.sm.tmem_columns // self.tmem.columns}
        return replace(found, limits=found.limits | sharing)

    @property
    def fits(self) -> bool:
        """Whether the kernel can run."""
        return not errors(self.findings)

    @property
    def findings(self) -> list[Finding]:
        """Each reason why the kernel does not fit, with its fix."""
        # A CTA that is over a limit has no occupancy either, which need not be said as well.
        found = list(self._limit_findings()) or list(self._occupancy_findings())
        found += self._accumulator_findings()
        found += self._setmaxnreg_findings()
        return found + self.tmem.findings

    def _limit_findings(self) -> Iterator[Finding]:
        sm = self.arch.sm
        allowed = f"that {self.arch.name} allows"

        def over(asked: int, what: str, limit: int, whose: str = allowed) -> str:
            excess = asked - limit
            return f"{self.name} needs {asked:,} {what}, {excess:,} over the {limit:,} {whose}"

        if self.smem_bytes > self.limit:
            whose = allowed if self.smem_limit is None else "given"
            message = over(self.smem_bytes, "B of shared memory", self.limit, whose)
            yield Finding("error", "fit.smem", message, self._fewer_stages())
        if self.threads > sm.max_cta_threads:
            message = over(self.threads, "threads in a CTA", sm.max_cta_threads)
            yield Finding("error", "fit.threads", message, "use fewer warps")
        if self.registers > sm.max_thread_registers:
            message = over(self.registers, "registers a thread", sm.max_thread_registers)
            fix = "use a smaller tile, or more warps to share it"
            yield Finding("error", "fit.registers", message, fix)

    def _occupancy_findings(self) -> Iterator[Finding]:
        for resource, ctas in self.occupancy.limits.items():
            if not ctas and resource != "tensor memory":  # the allocation has its own finding
                message = (
                    f"a CTA of {self.name}, {self.threads} threads with {self.registers} registers "
                    f"each, needs more {resource} than an SM of {self.arch.name} has"
                )
                most = register_cap(self.arch, self.threads)
                fix = f"use at most {most} registers" if resource == "registers" else "ask for less"
                yield Finding("error", "fit.occupancy", message, fix)

    def _accumulator_findings(self) -> Iterator[Finding]:
        held = min(role.registers or self.registers for role in computing(self.roles))
        if self.accumulators >= held:
            message = (
                f"the accumulators alone take {self.accumulators} of a thread's {held} registers"
            )
            yield Finding("error", "fit.accumulators", message, "use more warps or a smaller tile")

    def _fewer_stages(self) -> str:
        """Return the fix for too much shared memory."""
        rings = [item for item in self.buffers if item.stages > 1]
        stage = sum(item.bytes for item in rings)
        fewer = cdiv(self.smem_bytes - self.limit, max(stage, 1))
        stages = min((item.stages for item in rings), default=0)
        if fewer >= stages:
            return "use a smaller tile"
        noun = "stage" if fewer == 1 else "stages"
        most = stages - fewer
        return f"use {fewer} fewer {noun} of {stage:,} B (at most {most}), or a smaller tile"

    def _setmaxnreg_findings(self) -> Iterator[Finding]:
        asking = [role for role in self.roles if role.registers]
        if asking and not self.arch.has("setmaxnreg"):
            yield Finding("error", "feature", f"{self.arch.name} has no setmaxnreg", "leave it out")
            return
        first = 0
        for name, warps, registers in self.roles:
            whole_groups = first % WARPGROUP == 0 and warps % WARPGROUP == 0
            if registers and not (registers in SETMAXNREG and whole_groups):
                message = (
                    f"role {name} asks for {registers} registers in {warps} warps from {first}"
                )
                fix = "ask for a multiple of 8 from 24 to 256, in whole warpgroups"
                yield Finding("error", "fit.setmaxnreg", message, fix)
            first += warps
        launch = round_up(self.registers, SETMAXNREG.step)
        over = sum(((role.registers or launch) - launch) * role.warps for role in asking)
        if over > 0:
            name, warps, registers = max(asking, key=lambda role: role.registers or 0)
            fitting = (registers or 0) - round_up(cdiv(over, warps), SETMAXNREG.step)
            message = (
                "setmaxnreg would wait for ever: the roles ask for "
                f"{over * self.arch.sm.warp_size:,} more registers than the "
                f"CTA's {launch * self.threads:,} ({launch} a thread)"
            )
            fix = (
                f"give {name} {fitting}" if fitting in SETMAXNREG else "launch with more registers"
            )
            yield Finding("error", "fit.setmaxnreg", message, fix)


def computing(roles: Sequence[RoleItem]) -> Sequence[RoleItem]:
    """Return the roles that hold accumulators. A producer is told by its name or few registers."""
    most = max(role.registers or 0 for role in roles)
    rich = [role for role in roles if 2 * (role.registers or most) >= most]
    return [role for role in rich if not role.name.startswith(("producer", "load"))] or rich


def register_cap(arch: ArchLike, threads: int, min_ctas: int = 1) -> int:
    """Work out the most registers that a thread can have at a given occupancy.

    This is the cap that `__launch_bounds__(threads, min_ctas)` sets; a kernel that needs more
    spills.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        threads: The threads of a CTA.
        min_ctas: The CTAs that an SM must hold at once.

    Returns:
        The registers of one thread.

    Raises:
        InputError: `threads` or `min_ctas` is no positive whole number.
    """
    sm = as_arch(arch).sm
    _counts("threads and min_ctas", (threads, min_ctas))
    warps_of_scheduler = cdiv(cdiv(threads, sm.warp_size) * min_ctas, sm.schedulers)
    of_warp = sm.registers // sm.schedulers // warps_of_scheduler
    of_thread = (of_warp - of_warp % sm.register_granule) // sm.warp_size
    return max(min(of_thread, sm.max_thread_registers), 1)


def budget(
    arch: ArchLike,
    *,
    tile: Sequence[int] | None = None,
    dtype: str = "bf16",
    stages: int = 1,
    buffers: Mapping[str, int] | None = None,
    scratch: int | None = None,
    smem_limit: int | None = None,
    warps: int = 4,
    registers: int | None = None,
    roles: Mapping[str, Sequence[int]] | None = None,
    tmem: Mapping[str, int] | Sequence[int] | None = None,
) -> Budget:
    """Add up the shared memory, registers and tensor memory of a CTA, and see whether it fits.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        tile: A GEMM's (m, n, k). It adds the rings of both operands, and the accumulators.
        dtype: The type of the tile's operands.
        stages: The depth of their rings.
        buffers: Further shared buffers, in bytes by name.
        scratch: The bytes of shared memory that the compiler adds, if they are known.
        smem_limit: A limit on shared memory, in bytes, in place of the GPU's.
        warps: The warps of a CTA, if `roles` is not given.
        registers: Each thread's registers at launch. By default, the most that can launch.
        roles: For each role's name, its warps and optionally the registers that it asks for with
            setmaxnreg.
        tmem: Further allocations of tensor memory, in columns, by name or in a list.

    Returns:
        The budget. If it does not fit, `findings` says why and `nearest` lists tiles that do.

    Raises:
        InputError: A size is no positive whole number, or the type is unknown.
    """
    arch = as_arch(arch)
    role_items = [
        RoleItem(name, *_counts(name, x, 1, 2)) for name, x in (roles or {"all": [warps]}).items()
    ]
    others = dict(buffers or {})
    if scratch:
        others["compiler scratch"] = scratch
    _counts("stages, sizes and limits", [stages, *others.values(), registers or 1, smem_limit or 1])
    notes = []
    if scratch is None:
        notes.append("compiler scratch and barriers are unknown, and not counted")
    if registers is None:
        registers = register_cap(arch, sum(role.warps for role in role_items) * arch.sm.warp_size)
        notes.append(f"registers were not given; assuming {registers}, the most that can launch")
    shape = None if tile is None else _counts("tile", tile, 3, 3)
    untiled = Budget(
        arch,
        "the kernel",
        [SharedItem(name, size) for name, size in others.items()],
        role_items,
        registers,
        tmem_allocation(arch, tmem or {}),
        smem_limit=smem_limit,
        notes=tuple(notes),
    )
    if shape is None:
        return untiled
    asked = _with_tile(untiled, shape, dtype, stages)
    return asked if asked.fits else replace(asked, nearest=_nearest(untiled, shape, dtype, stages))


def _with_tile(base: Budget, tile: Sequence[int], dtype: str, stages: int) -> Budget:
    """Add the rings of a GEMM's operands, and its accumulators, to a budget."""
    m, n, k = tile
    bits = element_bits(dtype)
    a = SharedItem("a", cdiv(m * k * bits, 8), stages)
    b = SharedItem("b", cdiv(n * k * bits, 8), stages)
    tiled = replace(base, buffers=[a, b, *base.buffers])
    if base.arch.sm.tmem_columns:
        columns = {"accumulator": n * cdiv(m, LANES), **base.tmem.requests}
        return replace(tiled, tmem=tmem_allocation(base.arch, columns))
    words = 2 * m * n if bits == 64 else m * n
    threads = sum(role.warps for role in computing(base.roles)) * base.arch.sm.warp_size
    return replace(tiled, accumulators=cdiv(words, threads))


def _nearest(base: Budget, tile: Sequence[int], dtype: str, stages: int) -> list[str]:
    """Describe the nearest tiles that fit, each with as many of the stages as it can keep."""
    found = []
    for halved in _HALVINGS:
        smaller = [size // 2 if dim in halved else size for dim, size in enumerate(tile)]
        if halved and min(smaller) < _LEAST_EDGE:
            continue
        for depth in range(min(stages, 64), 0, -1):
            tried = _with_tile(base, smaller, dtype, depth)
            if tried.fits:
                edges = "x".join(map(str, smaller))
                found.append(f"tile={edges} stages={depth} ({tried.smem_bytes:,} B)")
                break
    return found[:_MOST_SUGGESTIONS]


def _counts(
    name: str, values: Sequence[int], least: int = 0, most: int = 1 << 16
) -> tuple[int, ...]:
    """Check that a user gave from `least` to `most` positive whole numbers, and return them."""
    counts = integers(name, values)
    if not least <= len(counts) <= most:
        allowed = f"{least} or {most}" if most > least else least
        raise InputError(f"{name} takes {allowed} numbers, not {counts}")
    if not all(0 < count < 1 << 40 for count in counts):
        raise InputError(f"{name} must be positive, and below 2^40: {counts}")
    return counts
