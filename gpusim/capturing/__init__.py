"""The virtual GPU, and a program's calls as launches.

- `ops` says which kernels each of PyTorch's ops launches.
- `virtual` makes PyTorch and Triton see a GPU. Only it imports them, and only when it is entered.
"""

from gpusim.capturing.entering import capture, virtual_gpu

__all__ = ["capture", "virtual_gpu"]
