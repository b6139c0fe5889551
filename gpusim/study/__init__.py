"""Questions that take several runs."""

from gpusim.study.fallback import fallback_cost

__all__ = ["fallback_cost"]
