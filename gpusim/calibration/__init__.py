"""The simulator against measurements."""

from gpusim.calibration.calibrating import Calibration, calibrate
from gpusim.calibration.comparison import Comparison, compare
from gpusim.calibration.scoring import Validation, validate

__all__ = ["Calibration", "Comparison", "Validation", "calibrate", "compare", "validate"]
