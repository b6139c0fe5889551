"""Checks who issues the tensor cores' instructions: which warps, and one CTA or a pair.

The engine can time a kernel that breaks these rules, so they do not keep it from being simulated.
"""

from collections.abc import Iterator

from gpusim.rules.tensor_cores import WARPGROUP
from gpusim.rules.tmem import LANES, WARP_LANES
from gpusim.support.diagnostics import Finding
from gpusim.trace import Trace, ops
from gpusim.trace.model import Role
from gpusim.trace.ops.effects import Access, AccessQueue, Lease


def issuer_findings(trace: Trace) -> Iterator[Finding]:
    """Yield the roles that are no warpgroups but need to be, and any mix of `pair` settings."""
    first_warp = 0
    for name, role in trace.roles.items():
        if trace.conventions.roles_are_in_warp_order:
            yield from _warpgroup_findings(name, role, first_warp)
        yield from _lane_findings(name, role)
        first_warp += role.warps
    yield from _pair_findings(trace)


def _first_in(role: Role, queue: AccessQueue) -> ops.Op | None:
    """Return the first op of a role that joins the queue."""
    for op in role.program:
        effect = ops.traits(op).effect
        if isinstance(effect, Access) and effect.queue == queue:
            return op
    return None


def _warpgroup_findings(name: str, role: Role, first_warp: int) -> Iterator[Finding]:
    """A team of wgmma has whole warpgroups, so all of a role's teams are aligned if one is."""
    if first_warp % WARPGROUP and (op := _first_in(role, "mma")):
        message = (
            f"{op.op} at {op.source}: role {name} has warps {first_warp} to "
            f"{first_warp + role.warps - 1}, and a warpgroup starts at a multiple of {WARPGROUP}"
        )
        fix = (
            f"declare {name} first, or give the roles before it "
            f"{first_warp + -first_warp % WARPGROUP} warps in place of {first_warp}"
        )
        yield Finding("error", "mma.warpgroup", message, fix)


def _lane_findings(name: str, role: Role) -> Iterator[Finding]:
    """Any four warps in a row reach all lanes between them, whatever teams they form."""
    if role.warps < WARPGROUP and (op := _first_in(role, "tmem")):
        message = (
            f"{op.op} at {op.source}: role {name} reaches only {role.warps * WARP_LANES} of the "
            f"{LANES} lanes of tensor memory, since each warp has {WARP_LANES} of its own"
        )
        yield Finding("warning", "tmem.lanes", message, f"give {name} {WARPGROUP} warps")


def _pair_findings(trace: Trace) -> Iterator[Finding]:
    """A kernel has one `.cta_group`. A commit has no `pair` of its own, and takes the kernel's."""
    places: dict[bool, dict[str, None]] = {True: {}, False: {}}
    for _, op in trace.all_ops():
        match ops.traits(op).effect:
            case Lease(pair=pair) | Access(queue="tcgen05", pair=pair):
                places[pair][f"{op.op} at {op.source}"] = None
    if all(places.values()):
        paired, alone = (", ".join(places[pair]) for pair in (True, False))
        message = (
            f"{trace.name}: pair=True is set on {paired}, but not on {alone}; all tcgen05 "
            "instructions of a kernel must have the same .cta_group"
        )
        yield Finding("error", "tmem.cta_group", message, "set pair=True on all of them, or none")
