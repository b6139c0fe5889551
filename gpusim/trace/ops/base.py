"""What every tile op states about itself: its traits, and its own rules of validity."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from gpusim.arch import Arch
from gpusim.arch.schema import Feature
from gpusim.support.diagnostics import Finding
from gpusim.trace.fields import Operand
from gpusim.trace.ops.effects import Access, Deliver, Effect, GlobalUse, SharedUse, TmemUse
from gpusim.trace.ops.places import Slot
from gpusim.trace.ops.scalar import Located
from gpusim.trace.ops.shapes import Lanes, Shape
from gpusim.trace.resources import Resources

Issuer = Literal["one thread", "all warps", "uniform"]
"""Who does an op: a thread that the team elects, or each warp a share of it. In a uniform op, such
as a wait, all warps do the same, so it does not make them drift apart."""


class Activity(StrEnum):
    """The heading under which a result counts the time that a team spends in an op."""

    CONTROL = "addresses and control"
    ISSUING_LOADS = "issuing loads"
    STORES = "stores"
    SHARED_MEMORY = "shared memory"
    TENSOR_CORES = "tensor cores"
    TENSOR_MEMORY = "tensor memory"
    ARITHMETIC = "arithmetic"
    BARRIERS = "barriers and fences"
    WAITING_FOR_LOADS = "waiting for loads"
    WAITING_ON_MBARRIER = "waiting on mbarrier"
    ISSUING = "issuing instructions"
    BRANCHING = "branches"
    WAITING_FOR_RESULTS = "waiting for shared memory and slow arithmetic"
    WAITING_TO_ALLOCATE = "waiting for tensor memory to allocate"


@dataclass(slots=True, kw_only=True)
class Traits:
    """All that the passes know of an op.

    What every op must decide has no default, so that mypy refuses an op that forgets it.
    """

    issuer: Issuer
    activity: Activity
    tensor: GlobalUse | None
    """What it does to global memory."""
    effect: Effect | None
    """What it does to the SM's memories, queues and barriers."""
    features: tuple[Feature, ...] = ()
    """What the GPU must have."""
    mma_dtypes: tuple[str, ...] = ()
    """The types of the operands that it multiplies on the tensor cores, if it does."""
    operands: tuple[Operand, ...] = ()
    """What the op reads from registers, beyond what `tensor` and `effect` already name."""
    token: str | None = None
    """The register that it sets to a token, for which a later op can wait."""

    @property
    def uses(self) -> tuple[SharedUse | TmemUse, ...]:
        """The op's uses of shared and tensor memory."""
        return self.effect.uses if isinstance(self.effect, Access | Deliver) else ()

    @property
    def shared_uses(self) -> list[SharedUse]:
        """The op's uses of shared memory."""
        return [use for use in self.uses if isinstance(use, SharedUse)]

    @property
    def shape(self) -> Shape | None:
        """The shape of the op's data: in global memory, or else at its first shared place."""
        if self.tensor:
            return self.tensor.shape
        return uses[0].shape if (uses := self.shared_uses) else None

    @property
    def lane_accesses(self) -> list[tuple[Slot, Lanes]]:
        """The loads and stores of shared memory that the team's threads make themselves."""
        return [(use.slot, use.shape) for use in self.shared_uses if isinstance(use.shape, Lanes)]


def uniform(activity: Activity, effect: Effect | None, *features: Feature) -> Traits:
    """Return the traits of an op that all warps do alike, and that uses no global memory."""
    return Traits(
        issuer="uniform", activity=activity, tensor=None, effect=effect, features=features
    )


@dataclass(slots=True)
class Site:
    """Where an op is to run: in which launch, in how large a team and CTA, and on which GPU."""

    resources: Resources
    team_warps: int
    cta_warps: int
    arch: Arch


class TileOp(Located):
    """The base of every op that is not part of the register machine.

    Mark a concrete op `@final`: mypy then refuses it if it lacks `declare`.
    """

    # A slot, unlike `cached_property`, is left behind by `model_copy` and so cannot go stale.
    __slots__ = ("_traits",)

    @abstractmethod
    def declare(self) -> Traits:
        """State the op's traits, from its fields alone."""

    @property
    def traits(self) -> Traits:
        """What `declare` returns, computed once."""
        known: Traits | None = getattr(self, "_traits", None)
        if known is None:
            known = self.declare()
            object.__setattr__(self, "_traits", known)
        return known

    def form_problems(self, resources: Resources) -> Iterator[str]:
        """Yield what makes the op malformed on any GPU. The names in it are known to exist."""
        yield from ()

    def launch_problems(self, site: Site) -> Iterator[Finding]:
        """Yield what keeps the op from running there, beyond the rules that traits imply."""
        yield from ()


def problem(rule: str, message: str, fix: str) -> Finding:
    """Make an error for `launch_problems`. The caller adds the op's name and source line."""
    return Finding("error", rule, message, fix)
