"""Explains a run in which nobody can go on: who waits for whom, and what each barrier lacks."""

from gpusim.checker.order.agents import Agent
from gpusim.checker.order.leases import Refusal
from gpusim.checker.order.meetings import Round
from gpusim.checker.order.phases import Barrier
from gpusim.checker.order.witness import Witnesses, action, told
from gpusim.trace.ops import effects

Obstacle = Barrier | Round | Agent | Refusal
"""What an agent waits for. An agent is its sibling, or itself in a run that was cut short."""


def report(stuck: dict[Agent, Obstacle], found: Witnesses) -> None:
    """Add a finding for each barrier whose own counts are wrong, or else for a cycle of waits."""
    awaited = {agent: _awaited(agent, obstacle, stuck) for agent, obstacle in stuck.items()}
    roots = [x for x, obstacle in stuck.items() if not awaited[x] or _miscounted(obstacle)]
    if not roots:
        chain = _chain(next(iter(stuck)), awaited)
        cycle = chain[chain.index(awaited[chain[-1]][0]) :]
        roots = [max(cycle, key=lambda agent: _suspicion(agent, stuck[agent]))]
    for root in {id(stuck[root]): root for root in reversed(roots)}.values():
        _report(root, stuck, awaited, found)


def _report(
    root: Agent, stuck: dict[Agent, Obstacle], awaited: dict[Agent, list[Agent]], found: Witnesses
) -> None:
    lack, fix = _lack(stuck[root])
    lines = [f"{told(root.now())} waits for ever: {lack}"]
    chain = _chain(root, awaited)
    if root in awaited[chain[-1]]:
        links = "".join(f" waits for {agent.name}, which" for agent in chain[1:])
        lines.append(f"  The cycle: {root.name}{links} waits for {root.name}.")
    others = {agent.team: action(agent.now().step) for agent in stuck if agent.team != root.team}
    lines += [f"  Also stuck: {team} in {what}" for team, what in list(others.items())[:6]]
    found.add("deadlock", [root.now()], lambda: ("\n".join(lines), fix))


def _chain(start: Agent, awaited: dict[Agent, list[Agent]]) -> list[Agent]:
    chain = [start]
    while (others := awaited[chain[-1]]) and others[0] not in chain:
        chain.append(others[0])
    return chain


def _awaited(waiter: Agent, obstacle: Obstacle, stuck: dict[Agent, Obstacle]) -> list[Agent]:
    """Return the other stuck agents that could set the waiter free."""
    if isinstance(obstacle, Round):
        return [agent for agent in obstacle.absent if agent in stuck]
    if isinstance(obstacle, Barrier):
        wait = waiter.now().step
        assert isinstance(wait.effect, effects.WaitPhase)
        meant = (wait.effect.barrier.barriers, wait[wait.effect.barrier.index])
        others = (x for x in stuck if x.team != waiter.team and _will_signal(x, meant))
        return sorted(others, key=lambda agent: agent.rank != waiter.rank)
    return [obstacle] if isinstance(obstacle, Agent) else []


def _will_signal(agent: Agent, barrier: tuple[str, int]) -> bool:
    return any(
        (step.effect.barrier.barriers, step[step.effect.barrier.index]) == barrier
        for step in agent.steps[agent.at :]
        if isinstance(step.effect, effects.Signal | effects.SignalAtEnd | effects.Deliver)
    )


def _miscounted(obstacle: Obstacle) -> bool:
    return isinstance(obstacle, Barrier) and obstacle.pending == 0


def _suspicion(agent: Agent, obstacle: Obstacle) -> tuple[bool, bool, int]:
    """Rank a cycle's agents: a phase that has begun says most, then whoever has done least."""
    begun = isinstance(obstacle, Barrier) and bool(obstacle.open.signals)
    return begun, isinstance(obstacle, Barrier), -agent.at


def _lack(obstacle: Obstacle) -> tuple[str, str]:
    """Word what an obstacle lacks, and the fix."""
    if isinstance(obstacle, Refusal):
        return obstacle
    if isinstance(obstacle, Agent):
        return "its warpgroup's other warps never issue the wgmma", "bring them to it"
    if isinstance(obstacle, Round):
        needed = obstacle.warps or obstacle.arrived + sum(
            agent.warps for agent in obstacle.absent if not agent.exited
        )
        lack = f"{obstacle.arrived} of {needed} warps have come to {obstacle.meeting.name}"
        return lack, "bring the rest to it, or count only those that come"
    missing = obstacle.pending
    arrivals = "1 arrival" if missing == 1 else f"{missing or 'no'} arrivals"
    tx = obstacle.tx
    owed = f"{tx:,} B outstanding" if tx > 0 else f"{-tx:,} B never expected"
    lack = (
        f"phase {obstacle.phase} of {obstacle.name} has {arrivals} missing and "
        f"{owed if tx else 'no bytes outstanding'}{obstacle.ledger()}"
    )
    return lack, _phase_fix(obstacle)


def _phase_fix(barrier: Barrier) -> str:
    signals = barrier.open.signals
    expected = sum(max(signal.tx, 0) for signal in signals)
    if barrier.tx < 0 and not expected:
        return f"in this CTA too, arrive_expect_tx the {-barrier.tx:,} B that it receives"
    if barrier.tx:
        fix = f"expect the {expected - barrier.tx:,} B that are delivered"
        return f"{fix}, or copy the rest" if barrier.tx > 0 else fix
    if any(signal.tx > 0 and not signal.arrivals for signal in signals):
        return "expect_tx does not arrive: use arrive_expect_tx"
    if signals:
        arrived = barrier.expected - barrier.pending
        return f"give it a count of {arrived}, or add the missing arrivals"
    if barrier.phase == 0:
        return (
            "signal it; or if this wait should pass at first, use parity 1, as a new barrier does"
        )
    return f"signal it again; or if phase {barrier.phase - 1} was meant, flip the parity"
