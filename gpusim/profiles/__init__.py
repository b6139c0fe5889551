"""Reads what NVIDIA's and AMD's profilers write into one kind of table."""

from gpusim.profiles.reading import read_profile

__all__ = ["read_profile"]
