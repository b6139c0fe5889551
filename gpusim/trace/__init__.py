"""The Trace: a kernel launch as a small program. Its builder, its files and its stepper."""

from gpusim.trace.builder import Kernel
from gpusim.trace.file import load_trace, save_trace
from gpusim.trace.model import Trace
from gpusim.trace.values import Int, Value, maximum, minimum, remap_xcd, where
from gpusim.trace.workload import Useful, Workload, WorkloadLike, as_workload, kernel

__all__ = [
    "Int",
    "Kernel",
    "Trace",
    "Useful",
    "Value",
    "Workload",
    "WorkloadLike",
    "as_workload",
    "kernel",
    "load_trace",
    "maximum",
    "minimum",
    "remap_xcd",
    "save_trace",
    "where",
]
