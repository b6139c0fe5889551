"""The name of the one counter that every GPU has, whichever profiler names the others."""

TIME = "gpu__time_duration.sum"
"""A launch's duration in nanoseconds, in a simulated result and in a profiler's file alike."""
