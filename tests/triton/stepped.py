"""The bytes that a trace reads and writes, in the form that interpreted.py prints."""

import re
from collections import defaultdict

import numpy as np
from interpreted import runs

from gpusim.checker.effort import Effort
from gpusim.checker.grid.schedules import Schedule
from gpusim.checker.grid.worlds import Worlds
from gpusim.frontends.triton.concrete.kernel import Kernel
from gpusim.trace.stepper import Stepper, teams


def touched(trace):
    found = defaultdict(list)
    for who in teams(trace):
        for op in (stepper := Stepper(trace, *who)):
            direction = "write" if re.search("store|atomic|reduce", op.op) else "read"
            for start, size in stepper.accesses(op):
                if not trace.tensors[tensor := trace.tensor_of(op)].local:
                    found[f"{direction} {tensor}"].append(np.arange(start, start + size))
    return {key: runs(np.unique(np.concatenate(parts))) for key, parts in found.items()}


class Toucher:
    def __init__(self):
        self.found = defaultdict(list)

    def see(self, program, touch):
        if getattr(touch, "pointer", None):
            direction = "read" if touch.site.kind == "load" else "write"
            each_byte = touch.offsets[:, None] + np.arange(touch.site.size)
            self.found[f"{direction} {touch.storage.name}"].append(each_byte.ravel())


def touched_on_numbers(launch):
    """The same, from the checker's run of every program with all of its values."""
    toucher = Toucher()
    world = Worlds(Kernel(launch), Effort()).fresh("values")
    assert Schedule(world, range(launch.programs)).run(Effort(), toucher)
    return {key: runs(np.unique(np.concatenate(parts))) for key, parts in toucher.found.items()}
