"""The built-in workloads, and the loading of workloads from files.

The built-in ones use the same builder as users' kernels, and nothing more. Their ops are attributed
to lines of these modules by file name alone, so no two modules here may share a name.
"""

from gpusim.kernels.registry import WORKLOADS, workload
from gpusim.kernels.sources import load_workload

__all__ = ["WORKLOADS", "load_workload", "workload"]
