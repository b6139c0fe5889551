"""Questions that take several runs."""

from gpusim.study.fallback import fallback_cost
from gpusim.study.needless import needless_order

__all__ = ["fallback_cost", "needless_order"]
