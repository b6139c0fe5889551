"""The same counts from a kernel's PTX and from its trace. Bytes are each thread's."""

import re
from collections import Counter

from gpusim.rules.banks import shared_instruction
from gpusim.trace import ops


def counted_in_ptx(ptx):
    found = Counter()
    ptx = re.sub(r"shfl\.sync\.idx\.b32\s+%\w+, %\w+, 0, 31", "", ptx)  # the warp's number
    for name in re.findall(r"^\s*(?:@!?%?\w+\s+)?([a-z][\w.:]+)", ptx, re.MULTILINE):
        vector = int((re.findall(r"\.[vx](\d)", name) or [1])[0])
        if name.startswith(("bar.sync", "barrier.sync")):
            found["barriers"] += 1
        elif name.startswith("fence.proxy.async"):
            found["fences"] += 1
        elif name.startswith(("shfl", "redux")):
            found["shuffles"] += 1
        elif re.match("(ld|st)matrix", name):
            found[f"{name[:2]} bytes"] += 4 * vector
        elif re.match(r"(ld|st)\.shared", name):
            found[f"{name[:2]} bytes"] += vector * int(re.findall(r"\d+$", name)[0]) // 8
    return found


def counted_in_trace(trace):
    found = Counter()
    for role, op in trace.all_ops():
        threads = 32 * trace.roles[role].warps
        if isinstance(op, ops.Sync):
            found["barriers"] += 1
        elif isinstance(op, ops.Fence) and op.kind == "proxy_async":
            found["fences"] += 1
        elif isinstance(op, ops.Compute):
            found["shuffles"] += op.counts.get("shuffle", 0)
        elif isinstance(op, ops.SharedAccess):
            kind = shared_instruction(op.instruction)
            found[f"{op.instruction[:2]} bytes"] += op.lanes.size * kind.lane_bytes // threads
    return found
