"""An agent's queues of asynchronous work: joining them, and waiting for their entries to end."""

from gpusim.checker.order import agents
from gpusim.checker.order.agents import QUEUES, Agent, Mark, order_only
from gpusim.checker.order.steps import Script
from gpusim.rules.tensor_cores import WARPGROUP
from gpusim.trace.op_rules import instructions_per_warp
from gpusim.trace.ops import effects


def issue(agent: Agent, access: effects.Access, script: Script) -> Mark:
    """Put the agent's current step into its queue, and return the mark of its end."""
    if access.queue in ("global", "shared"):
        end = _issue_by_threads(agent, access, script)
    else:
        end = agent.issue(QUEUES[access.queue])
    if access.queue == "mma":
        agent.multiplied.append(agent.now())
    step = agent.step
    if token := step.values.get(step.traits.token or ""):
        queue, _, count = end
        agent.tokens[token] = (queue, count)
    return end


def _issue_by_threads(agent: Agent, access: effects.Access, script: Script) -> Mark:
    """Only s_waitcnt counts the threads' own instructions one by one."""
    writes = any(use.writes for use in access.uses)
    if script.counts_instructions:
        count = instructions_per_warp(script.trace, agent.step.op, agent.team_warps, script.arch)
        end = agent.issue(QUEUES[access.queue], count)
        if access.queue == "shared" and not writes:
            agent.last_read = agent.issued[agents.LDS]
        return end
    if access.queue == "global":
        return agent.issue(agents.CP_ASYNC)
    return agent.mark(agents.VISIBLE if writes else agents.ORDER)


def close_group(agent: Agent, effect: effects.CloseGroup) -> None:
    queue = QUEUES[effect.queue]
    agent.groups[queue].append(agent.issued[queue])


def wait_groups(agent: Agent, effect: effects.WaitGroups) -> Agent | None:
    """Retire all but the newest groups. Returns the sibling that must go on first, if any."""
    queue = QUEUES[effect.queue]
    groups = agent.groups[queue]
    count = groups[-1 - effect.pending] if len(groups) > effect.pending else 0
    return _retire(agent, queue, count)


def wait_token(agent: Agent, effect: effects.WaitToken) -> Agent | None:
    """Retire a queue up to a token's entry. Returns the sibling that must go on first, if any."""
    entry = agent.tokens.get(agent.step[effect.token])
    return _retire(agent, *entry) if entry else None


def wait_pending(agent: Agent, effect: effects.WaitPending) -> None:
    for queue, limit in ((agents.VM, effect.global_limit), (agents.LDS, effect.shared_limit)):
        if limit is not None:
            agent.retire(queue, agent.issued[queue] - limit)


def _retire(agent: Agent, queue: int, count: int) -> Agent | None:
    """A wgmma ends for a whole warpgroup at once, so the sibling must have issued it too."""
    other = agent.sibling
    if queue == agents.MMA and count and other and agent.team_warps == WARPGROUP:
        if other.issued[queue] < count:
            return other
        issued = order_only(other.multiplied[count - 1].told())
        issued[queue, other.number] = count
        agent.learn(issued)
    agent.retire(queue, count)
    return None
