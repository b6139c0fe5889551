"""Which of NVIDIA's machine code suits a GPU. Its features decide, so what-ifs keep their code."""

import re

from gpusim.arch import Arch

DEFAULT_SHARED_BYTES = 48 << 10
"""What a CTA may have on all of these GPUs without asking for more."""


def architecture_of(arch: Arch) -> int:
    """Return the architecture to compile for, such as 90 for sm_90."""
    if arch.has("wgmma"):
        return 90
    return 100 if arch.has("tcgen05") else 120


def suits(architecture: str, arch: Arch) -> bool:
    """Tell whether code for "sm_90a" or the like suits a GPU. sm_103 counts as sm_100."""
    return re.fullmatch(rf"sm_{architecture_of(arch) // 10}\d[af]?", architecture) is not None
