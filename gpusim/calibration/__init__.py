"""Holds the simulator against measurements: comparison, validation and calibration."""
