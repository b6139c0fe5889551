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
_LEAST_EDGE = 16


class SharedItem(NamedTuple):
    name: str
    bytes: int
    stages: int = 1


class RoleItem(NamedTuple):
    name: str
    warps: int
    registers: int | None = None
    """What it asks for with setmaxnreg."""


@dataclass(frozen=True)
class Budget:
    """Exact, for the items that it is given."""

    arch: Arch
    name: str
    buffers: Sequence[SharedItem]
    roles: Sequence[RoleItem]
    registers: int
    """Of each thread at launch."""
    tmem: TmemAllocation
    named_barriers: int = 1
    smem_limit: int | None = None
    requested_bytes: int | None = None
    """The launch's own request, where buffers overlap or padding lies between them."""
    notes: tuple[str, ...] = ()
    accumulators: int = 0
    """Registers of each thread that computes."""
    nearest: list[str] = field(default_factory=list)
    """Changes that make it fit, each of them checked."""

    @property
    def smem_bytes(self) -> int:
        if self.requested_bytes is not None:
            return self.requested_bytes
        return sum(item.bytes * item.stages for item in self.buffers)

    @property
    def limit(self) -> int:
        return self.arch.max_cta_smem if self.smem_limit is None else self.smem_limit

    @property
    def threads(self) -> int:
        return sum(role.warps for role in self.roles) * self.arch.sm.warp_size

    @property
    def occupancy(self) -> Occupancy:
        found = occupancy(
            self.arch, self.threads, self.registers, self.smem_bytes, self.named_barriers
        )
        if not self.tmem.columns:
            return found
        sharing = {"tensor memory": self.arch.sm.tmem_columns // self.tmem.columns}
        return replace(found, limits=found.limits | sharing)

    @property
    def fits(self) -> bool:
        return not errors(self.findings)

    @property
    def findings(self) -> list[Finding]:
        sm = self.arch.sm
        found = []
        allows = f"that {self.arch.name} allows"
        for rule, what, asked, limit, fix in (
            ("smem", "B of shared memory", self.smem_bytes, self.limit, self._fewer_stages()),
            ("threads", "threads in a CTA", self.threads, sm.max_cta_threads, "use fewer warps"),
            (
                "registers",
                "registers a thread",
                self.registers,
                sm.max_thread_registers,
                "use a smaller tile, or more warps to share it",
            ),
        ):
            if asked > limit:
                whose = "given" if rule == "smem" and self.smem_limit is not None else allows
                message = (
                    f"{self.name} needs {asked:,} {what}, {asked - limit:,} over the {limit:,}"
                )
                found.append(Finding("error", f"fit.{rule}", f"{message} {whose}", fix))
        for resource, ctas in () if found else self.occupancy.limits.items():
            if not ctas and resource != "tensor memory":
                message = (
                    f"a CTA of {self.name}, {self.threads} threads with {self.registers} registers "
                    f"each, needs more {resource} than an SM of {self.arch.name} has"
                )
                most = register_cap(self.arch, self.threads)
                fix = f"use at most {most} registers" if resource == "registers" else "ask for less"
                found.append(Finding("error", "fit.occupancy", message, fix))
        held = min(role.registers or self.registers for role in computing(self.roles))
        if self.accumulators >= held:
            message = (
                f"the accumulators alone take {self.accumulators} of a thread's {held} registers"
            )
            found.append(
                Finding("error", "fit.accumulators", message, "use more warps or a smaller tile")
            )
        return [*found, *self._setmaxnreg_findings(), *self.tmem.findings]

    def _fewer_stages(self) -> str:
        rings = [item for item in self.buffers if item.stages > 1]
        stage = sum(item.bytes for item in rings)
        fewer = cdiv(self.smem_bytes - self.limit, max(stage, 1))
        if not rings or fewer >= (stages := min(item.stages for item in rings)):
            return "use a smaller tile"
        return (
            f"use {fewer} fewer stage{'s' * (fewer > 1)} of {stage:,} B (at most "
            f"{stages - fewer}), or a smaller tile"
        )

    def _setmaxnreg_findings(self) -> Iterator[Finding]:
        asking = [role for role in self.roles if role.registers]
        first = 0
        if asking and not self.arch.has("setmaxnreg"):
            yield Finding("error", "feature", f"{self.arch.name} has no setmaxnreg", "leave it out")
            return
        for name, warps, registers in self.roles:
            if registers and (registers not in SETMAXNREG or (first | warps) % WARPGROUP):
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
    """The roles that hold accumulators: not a producer, by its name or its few registers."""
    most = max(role.registers or 0 for role in roles)
    rich = [role for role in roles if 2 * (role.registers or most) >= most]
    return [role for role in rich if not role.name.startswith(("producer", "load"))] or rich


def register_cap(arch: ArchLike, threads: int, min_ctas: int = 1) -> int:
    """The most registers a thread can have if an SM is to hold so many CTAs of so many threads."""
    sm = as_arch(arch).sm
    _counts("threads and min_ctas", (threads, min_ctas))
    each = (
        sm.registers // sm.schedulers // cdiv(cdiv(threads, sm.warp_size) * min_ctas, sm.schedulers)
    )
    return max(min((each - each % sm.register_granule) // sm.warp_size, sm.max_thread_registers), 1)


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
    """The budget of a GEMM `tile` (m, n, k) in `stages`, and of further `buffers` in bytes.

    `roles` gives each role's warps, then the registers that it asks for with setmaxnreg.
    """
    arch = as_arch(arch)
    team = [
        RoleItem(name, *_counts(name, x, 1, 2)) for name, x in (roles or {"all": [warps]}).items()
    ]
    others = dict(buffers or {}) | ({"compiler scratch": scratch} if scratch else {})
    _counts("stages, sizes and limits", [stages, *others.values(), registers or 1, smem_limit or 1])
    notes = ["compiler scratch and barriers are unknown, and not counted"] * (scratch is None)
    if registers is None:
        registers = register_cap(arch, sum(role.warps for role in team) * arch.sm.warp_size)
        notes.append(f"registers were not given; assuming {registers}, the most that can launch")

    def of(shape: Sequence[int], depth: int) -> Budget:
        items = []
        columns = tmem_allocation(arch, tmem or {}).requests
        accumulators = 0
        if shape:
            m, n, k = shape
            sizes = {"a": m * k * element_bits(dtype), "b": n * k * element_bits(dtype)}
            items = [SharedItem(name, cdiv(bits, 8), depth) for name, bits in sizes.items()]
            if arch.sm.tmem_columns:
                columns = {"accumulator": n * cdiv(m, LANES), **columns}
            else:
                words = m * n * (1 + (element_bits(dtype) == 64))
                accumulators = cdiv(
                    words, sum(x.warps for x in computing(team)) * arch.sm.warp_size
                )
        items += [SharedItem(*item) for item in others.items()]
        memory = tmem_allocation(arch, columns)
        return Budget(
            arch,
            "the kernel",
            items,
            team,
            registers,
            memory,
            smem_limit=smem_limit,
            notes=tuple(notes),
            accumulators=accumulators,
        )

    shape = () if tile is None else _counts("tile", tile, 3, 3)
    if (asked := of(shape, stages)).fits or not shape:
        return asked
    nearest: list[str] = []
    for halved in ((), (2,), (1,), (0,), (0, 1)):
        smaller = [size // (1 + (dim in halved)) for dim, size in enumerate(shape)]
        depth = next((n for n in range(min(stages, 64), 0, -1) if of(smaller, n).fits), 0)
        if depth and (not halved or min(smaller) >= _LEAST_EDGE) and len(nearest) < 3:
            size = of(smaller, depth).smem_bytes
            nearest.append(f"tile={'x'.join(map(str, smaller))} stages={depth} ({size:,} B)")
    return replace(asked, nearest=nearest)


def _counts(
    name: str, values: Sequence[int], least: int = 0, most: int = 1 << 16
) -> tuple[int, ...]:
    counts = integers(name, values)
    if not least <= len(counts) <= most:
        raise InputError(
            f"{name} takes {least}{f' or {most}' * (most > least)} numbers, not {counts}"
        )
    if not all(0 < count < 1 << 40 for count in counts):
        raise InputError(f"{name} must be positive, and below 2^40: {counts}")
    return counts
