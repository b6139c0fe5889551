"""Tells whether a profiled kernel's local memory holds spilled registers or arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gpusim.calibration.metrics import LOCAL_LOADS, LOCAL_STORES

SPILLS = "sass__inst_executed_register_spilling"
STACK = "launch__stack_size"
DEFAULT_STACK = 1024
"""The driver's default, which a kernel without any stack shows too. Only more is evidence."""
_LOCAL_SPILLS = (f"{SPILLS}_mem_local", "derived__local_spilling_requests")
_INSTRUCTIONS = (
    ("sass__inst_executed_local_loads", "sass__inst_executed_local_stores"),
    ("smsp__sass_inst_executed_op_local_ld.sum", "smsp__sass_inst_executed_op_local_st.sum"),
    tuple(f"l1tex__t_requests_pipe_lsu_mem_local_op_{verb}.sum" for verb in ("ld", "st")),
)
_MOSTLY = 0.9
"""The counters come from different passes, so they need not agree exactly."""
_FEWER_REGISTERS = "use smaller tiles or more warps, or lift the register cap"
_CONSTANT_INDICES = "index them by constants, or move them to shared memory"


@dataclass(frozen=True)
class LocalMemory:
    """What a kernel uses local memory for, and that in words with its fix."""

    use: Literal["none", "spills", "arrays", "both", "unattributed", "unknown"]
    """"unattributed" means that it is in use, for a reason that the profile does not show."""
    explanation: str

    @property
    def used(self) -> bool:
        return self.use not in ("none", "unknown")


def local_memory(measured: Mapping[str, float | None]) -> LocalMemory:
    """Judge a launch's counters. Only those of spills tell spills from arrays."""
    known = {name: x for name, x in measured.items() if x is not None and not math.isnan(x)}
    spills = next((known[name] for name in _LOCAL_SPILLS if name in known), None)
    if spills is None and SPILLS in known:
        spills = known[SPILLS] - known.get(f"{SPILLS}_mem_shared", 0)
    accesses = next(
        (sum(known[name] for name in pair) for pair in _INSTRUCTIONS if known.keys() >= set(pair)),
        None,
    )
    traffic = [known[name] for name in (LOCAL_LOADS, LOCAL_STORES) if name in known]
    if spills:
        cause = f"register spills to local memory ({spills:,.0f} instructions"
        if accesses and spills < _MOSTLY * accesses:
            fixes = f"{_FEWER_REGISTERS}; for the arrays, {_CONSTANT_INDICES}"
            rest = f"{accesses - spills:,.0f}"
            return LocalMemory("both", f"{cause}) and local arrays ({rest}); {fixes}")
        return LocalMemory("spills", f"{cause}); {_FEWER_REGISTERS}")
    if not (accesses or any(traffic)) and (accesses == 0 or len(traffic) == 2):
        return LocalMemory("none", "the kernel uses no local memory")
    stack = known.get(STACK, 0)
    if not (accesses or any(traffic) or stack > DEFAULT_STACK):
        needed = f"{LOCAL_STORES}, {LOCAL_LOADS} and {SPILLS} (the raw page of --set full)"
        return LocalMemory("unknown", f"local memory, for spills or arrays; profile {needed}")
    frame = f" (a stack of {stack:,.0f} B a thread)" if stack > DEFAULT_STACK else ""
    if spills == 0:
        arrays = f"arrays in local memory{frame}, and no register spills"
        return LocalMemory("arrays", f"{arrays}; {_CONSTANT_INDICES}")
    return LocalMemory("unattributed", f"local memory{frame}; {SPILLS} tells spills from arrays")
