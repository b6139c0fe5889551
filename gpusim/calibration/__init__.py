"""The simulator against measurements."""

from gpusim.calibration.comparison import Comparison, compare
from gpusim.calibration.scoring import Validation, validate

__all__ = ["Comparison", "Validation", "compare", "validate"]
