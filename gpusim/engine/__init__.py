"""Time: the event loop, and one module for each hardware unit."""

from gpusim.engine.device import Device, Stream
from gpusim.engine.simulation import simulate

__all__ = ["Device", "Stream", "simulate"]
