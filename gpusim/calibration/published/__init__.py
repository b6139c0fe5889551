"""Other people's tables of B200 and MI300X measurements, each simulated by its own method."""

from gpusim.calibration.published.reading import TABLES, read_tables

__all__ = ["TABLES", "read_tables"]
