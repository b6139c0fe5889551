"""Choices that the library and the command line share."""

from typing import Literal

DEFAULT_ARCH = "h100"
Timing = Literal["auto", "machine-code", "ttgir"]
"""What times a Triton kernel."""
