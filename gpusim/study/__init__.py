"""Questions that take several runs."""

from gpusim.study.autotune import from_triton, pruner
from gpusim.study.difference import diff
from gpusim.study.fallback import fallback_cost
from gpusim.study.levers import sensitivity
from gpusim.study.needless import needless_order
from gpusim.study.sweeping import sweep
from gpusim.study.tuning import tune

__all__ = [
    "diff",
    "fallback_cost",
    "from_triton",
    "needless_order",
    "pruner",
    "sensitivity",
    "sweep",
    "tune",
]
