"""Chooses what to run of a launch that does the same kind of work very many times.

A large grid keeps a few runs of CTAs. A persistent kernel keeps the first rounds of its loop over
tiles. Each instruction then stands for as many executions as the survey counted in the whole.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.fast.outline import BUDGET, USUAL_CTAS, Loop, Outline
from gpusim.engine.fast.surveying import MOST_VISITS
from gpusim.rules.occupancy import concurrent_clusters
from gpusim.support.integers import round_up

RUNS = 3
WAVES_IN_A_RUN = 2
"""A grid keeps so many runs of neighbouring CTAs, each of at least so many waves."""
FEWEST_ROUNDS = 2
_ROUNDS_BUDGETS = 2
"""Rounds get so many budgets, since the CTAs must end as evenly after them as after all."""
LARGEST_SHARE = 1 / 2
"""Thinning must leave no more than this share of the work."""
_CACHE_FILLS = 8
"""What is kept must fill the last cache so often that the writes which stay there matter little."""
_LONGEST_CTA = 1 / 4
"""No CTA may have more than this share of a slot's work, or it could end long after the rest."""
_UNEVEN_ROUNDS = 1 / 8
"""The busiest persistent CTA may have this share more work than the average."""


@dataclass(frozen=True)
class Thinning:
    outline: Outline
    kept: float
    """The share of the work that is expected to run."""
    holes: list[tuple[int, int]] = field(default_factory=list)
    """See `skipping.Hole`."""
    rounds: dict[Loop, int] = field(default_factory=dict)
    """The trips after which these loops end."""
    unevenness: float = 1.0
    """The work of the busiest persistent CTA, or GPC with a fixed share, over the average one's."""

    def write(self, launch: int) -> None:
        """Tell the engine of it, for the launch in that row."""
        storage = self.outline.storage
        storage.allocate("holes", RUNS)[: len(self.holes)] = self.holes or 0
        storage.set("skipper", holes=len(self.holes))
        storage["launches"]["ctas"][launch] -= sum(ctas for _, ctas in self.holes)
        for loop, trips in self.rounds.items():
            storage["shortcuts"]["rounds"][loop.edge] = trips

    def weights(self, executions: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return how many executions each of an instruction's own stands for."""
        return np.asarray(np.maximum(self.outline.runs / np.maximum(executions, 1), 1))

    def slowdown(self, times: NDArray[np.int64], weights: NDArray[np.float64]) -> float:
        """Return how many times as long the whole launch holds the SMs, by its pacing role."""
        outline = self.outline
        pacer = outline.pacer(outline.loops)
        own = np.array([step.role == pacer for step in outline.program.steps])
        return float(times[own] @ weights[own] / max(times[own].sum(), 1))


def find_thinning(outline: Outline, arch: Arch, kept: float, gapped: set[Loop]) -> Thinning | None:
    """Return a thinning if a launch exceeds the budget, though its gap leaves only `kept` of it."""

    def cost() -> float:
        # The gap's scalar code still runs.
        return float(outline.cost * kept + outline.runs.sum() * (1 - kept))

    if cost() * LARGEST_SHARE <= BUDGET:
        return None
    if len(outline.visits) == USUAL_CTAS:  # Otherwise there are no more, or they take too long.
        outline.survey(MOST_VISITS)
    if not cost():
        return None
    cache_lines = (arch.l3 or arch.l2).size_bytes / LINE_BYTES
    requests = outline.requests.sum()
    share = max(BUDGET / cost(), _CACHE_FILLS * cache_lines / requests if requests else 0)
    trace = outline.program.trace
    clusters = concurrent_clusters(arch, trace.cluster) * outline.program.occupancy.ctas
    slots = clusters * trace.cluster
    if trace.ctas > slots:
        # Where CTAs have a fixed GPC, each must stay on its own.
        gpcs = len(arch.gpc_sizes) if arch.gpc.dispatch == "fixed" else 1
        found = _of_grid(outline, math.lcm(slots, gpcs), gpcs, share)
    else:
        found = _of_rounds(outline, share, gapped)
    return found if found and found.kept <= LARGEST_SHARE else None


def _of_grid(outline: Outline, wave: int, gpcs: int, share: float) -> Thinning | None:
    """Keep the first and the last CTAs, and others at even steps of the work between them."""
    ctas = outline.program.trace.ctas
    visits = np.sort(outline.visits, order="cta")
    waves = (ctas - 1) // wave
    length = max(int(waves * share / RUNS), WAVES_IN_A_RUN)
    if waves <= RUNS * length or visits["cost"].max() > outline.cost / wave * _LONGEST_CTA:
        return None
    done = np.cumsum(visits["cost"]) / visits["cost"].sum()
    holes = []
    start = 0  # The first wave of the run before.
    for run in range(1, RUNS):
        latest = waves - (RUNS - run) * length
        middle = int(np.interp(run / (RUNS - 1), done, visits["cta"]))
        wanted = latest if run == RUNS - 1 else middle // wave - length // 2
        following = min(max(wanted, start + length), latest)
        holes.append((run * length * wave, (following - start - length) * wave))
        start = following
    owners = visits["cta"] % gpcs
    means = np.bincount(owners, visits["cost"]) / np.maximum(np.bincount(owners), 1)
    kept = 1 - sum(size for _, size in holes) / ctas
    return Thinning(outline, kept, holes, {}, float(means.max() / visits["cost"].mean()))


def _of_rounds(outline: Outline, share: float, gapped: set[Loop]) -> Thinning | None:
    """End each role's loop over tiles early. All must have one, with as many trips."""
    seen = outline.seen
    outermost = [x for x in outline.loops if outline.is_outermost(x) and seen["most"][x.edge]]
    roles = [loop.role for loop in outermost]
    costs = outline.visits["cost"]
    if not outermost or len(set(roles)) < len(roles) or gapped & set(outermost):
        return None
    # Without a loop within it, it is a pipeline, whose last trips differ from the others.
    if not any(x.holds(inner) for x in outermost for inner in outline.loops):
        return None
    if (unevenness := float(costs.max() / costs.mean())) > 1 + _UNEVEN_ROUNDS:
        return None
    strides = outline.strides(outermost)
    done = np.cumsum(outline.round_costs) / outline.round_costs.sum()
    turns = math.lcm(*strides.values())
    rounds = max(int(np.searchsorted(done, share * _ROUNDS_BUDGETS)), FEWEST_ROUNDS)
    rounds = round_up(rounds, turns)
    if any(seen["fewest"][x.edge] * stride <= rounds for x, stride in strides.items()):
        return None
    kept = float(done[min(rounds, len(done)) - 1])
    ends = {loop: rounds // stride for loop, stride in strides.items()}
    return Thinning(outline, kept, [], ends, unevenness)
