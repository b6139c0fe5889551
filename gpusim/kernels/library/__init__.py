"""Stand-ins for the kernels of PyTorch, cuBLAS and cuDNN, whose code a capture cannot see.

Each is plain data that says how the real kernel walks its tensors, and builds its launches for any
GPU.
"""

from gpusim.kernels.library.attention import Attention
from gpusim.kernels.library.base import StandIn
from gpusim.kernels.library.pointwise import Pointwise
from gpusim.kernels.library.product import Product
from gpusim.kernels.library.reduction import Reduction
from gpusim.kernels.library.transfer import Transfer

__all__ = ["Attention", "Pointwise", "Product", "Reduction", "StandIn", "Transfer"]
