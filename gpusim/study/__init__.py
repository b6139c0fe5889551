"""Questions that take several runs."""

from gpusim.study.autotune import from_triton, pruner
from gpusim.study.fallback import fallback_cost
from gpusim.study.needless import needless_order

__all__ = ["fallback_cost", "from_triton", "needless_order", "pruner"]
