"""What a run of machine code assumed, wherever a condition depended on data that is not known."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.results.records import LaunchRecord
from gpusim.results.stalls import with_instructions
from gpusim.trace import ops


@dataclass(frozen=True)
class Assumption:
    """An instruction whose condition was not known, and what it was taken to be."""

    kernel: str
    address: int
    source: str
    instruction: str
    assumed: str
    """What the lanes in doubt did, such as "the branch is not taken"."""
    buffer: str | None
    """The buffer whose contents are missing. None if the value is one that is not computed."""
    executions: int
    """The number of times that a warp met the instruction with a lane in doubt."""


def assumptions(launches: Sequence[LaunchRecord]) -> list[Assumption]:
    """Return the assumptions, the most frequent first."""
    counts: Counter[tuple[str, int, str, str, str, str | None]] = Counter()
    for launch in launches:
        origins = [None, *launch.trace.tensors]
        for record, at in with_instructions(launch):
            # A cp.async has two conditions, and both may be in doubt at once.
            executions = round(min(record.counts["assumed"], record.counts["executions"]))
            if record.op and executions:
                buffer = origins[round(record.counts["assumed_from"])]
                place = (launch.trace.name, at.address, at.source, at.text)
                counts[*place, _assumed(record.op), buffer] += executions
    return [Assumption(*what, executions) for what, executions in counts.most_common()]


def _assumed(op: ops.Op) -> str:
    match op:
        case ops.Branch(skips=False):
            return "the branch is taken" if op.assume_taken else "the branch is not taken"
        case ops.IndirectBranch():
            return "it jumps to its first target"
        case ops.Exit():
            return "the lanes do not trap" if op.trap else "the lanes do not exit"
        case ops.Converge(action="leave"):
            return "the lanes stay at their barrier"
        case _:
            return "the lanes take part"
