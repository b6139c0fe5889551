"""Says which kernels each of PyTorch's ops launches, as stand-ins. It does not import PyTorch.

The rules follow the launch code of PyTorch 2.11 for CUDA. Each file holds a family of ops.
"""

from gpusim.capturing.ops import (  # noqa: F401 (importing them registers their rules)
    attention,
    convolutions,
    images,
    indexing,
    lists,
    norms,
    ordering,
    products,
    reductions,
)
from gpusim.capturing.ops.calls import Launch, OpCall, View
from gpusim.capturing.ops.choosing import launches_of

__all__ = ["Launch", "OpCall", "View", "launches_of"]
