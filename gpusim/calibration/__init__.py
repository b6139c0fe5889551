"""The simulator against measurements."""

from gpusim.calibration.scoring import Validation, validate

__all__ = ["Validation", "validate"]
