"""A role's program as the checker sees it: the ops that matter to order, and who does them."""

import itertools
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.checker.order.footprints import Footprints
from gpusim.trace import Trace, ops
from gpusim.trace.fields import Operand
from gpusim.trace.model import Role
from gpusim.trace.ops.effects import Access, Effect, UseValues, WaitToken
from gpusim.trace.stepper import Stepper


@dataclass(slots=True)
class Step:
    """One execution of an op. `step[operand]` is the value that the operand had."""

    op: ops.Op
    traits: ops.Traits
    effect: Effect
    values: dict[str, int]

    def __getitem__(self, operand: Operand) -> int:
        return self.values[operand] if isinstance(operand, str) else operand


@dataclass(slots=True)
class Watched:
    """An op that matters to order, with the registers whose values tell what it does."""

    traits: ops.Traits
    effect: Effect
    registers: list[str]


def _matters(effect: Effect, arch: Arch) -> bool:
    """Under s_waitcnt every global access counts, and arithmetic waits for its LDS reads."""
    if isinstance(effect, UseValues) or (isinstance(effect, Access) and not effect.uses):
        return arch.has("waitcnt")
    return not isinstance(effect, WaitToken)


def watched(trace: Trace, arch: Arch) -> dict[int, Watched]:
    """Return the ops that matter to order, by their `id`. Waits for tokens are left out."""
    found = {}
    for _, op in trace.all_ops():
        traits = ops.traits(op)
        if traits.effect and _matters(traits.effect, arch):
            registers = [x for x in traits.effect.operands if isinstance(x, str)]
            found[id(op)] = Watched(traits, traits.effect, registers)
    return found


def warps_apart(role: Role) -> list[int]:
    """Return the sizes of the parts of a team that can drift apart: its first warp, and the rest.

    A team that has no work for the other warps stays whole, like a single thread.
    """
    shared_out = any(ops.traits(op).issuer == "all warps" for op in role.program)
    return [1, role.team - 1] if shared_out and role.team > 1 else [role.team]


class Script:
    """A launch, with whatever is the same in all its clusters."""

    def __init__(self, trace: Trace, arch: Arch) -> None:
        self.trace = trace
        self.arch = arch
        self.counts_instructions = arch.has("waitcnt")
        self.footprints = Footprints(trace, arch)
        self._watched = watched(trace, arch)
        for role in trace.roles.values():
            self._watch_tokens(role)

    def _watch_tokens(self, role: Role) -> None:
        """Waits for tokens matter only in a role where an op that matters sets one."""
        setters = [x for op in role.program if (x := self._watched.get(id(op))) and x.traits.token]
        for setter in setters:
            setter.registers.append(str(setter.traits.token))
        for op in role.program if setters else ():
            traits = ops.traits(op)
            if isinstance(traits.effect, WaitToken):
                self._watched[id(op)] = Watched(traits, traits.effect, [str(traits.effect.token)])

    def steps(self, cta: int, role: str, team: int, most: int) -> list[Step]:
        """Return a team's steps in order, stopping at one more than `most`."""
        stepper = Stepper(self.trace, cta, role, team)
        steps = (
            Step(op, it.traits, it.effect, {name: stepper.value(name) for name in it.registers})
            for op in stepper
            if (it := self._watched.get(id(op)))
        )
        return list(itertools.islice(steps, most + 1))
