"""The version of gpusim, which the build reads from here, and that of its descriptions."""

VERSION = "0.1.0"

DESCRIPTION_VERSION = 2
"""That of the .toml files that describe a workload. Version 1 lacks a buffer's `known` parts."""
