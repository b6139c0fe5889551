"""Which ops use each buffer in shared memory."""

from typing import NamedTuple

from gpusim.trace import Trace, ops
from gpusim.trace.ops.effects import SharedUse


class User(NamedTuple):
    """An op, with one of its uses of a buffer."""

    op: ops.Op
    use: SharedUse


def users_by_buffer(trace: Trace) -> dict[str, list[User]]:
    """Return the users of each buffer, in the order of the roles and their programs."""
    users: dict[str, list[User]] = {name: [] for name in trace.buffers}
    for _, op in trace.all_ops():
        for use in ops.traits(op).shared_uses:
            users[use.slot.buffer].append(User(op, use))
    return users
