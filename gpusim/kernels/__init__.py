"""The built-in workloads. They use the same builder as users' kernels, and nothing more."""

from gpusim.kernels.registry import WORKLOADS, workload
from gpusim.kernels.sources import load_workload

__all__ = ["WORKLOADS", "load_workload", "workload"]
