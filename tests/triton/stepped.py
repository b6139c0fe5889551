"""The bytes that a trace reads and writes, in the form that interpreted.py prints."""

import re
from collections import defaultdict

import numpy as np
from interpreted import runs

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
