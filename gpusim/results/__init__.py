"""What a run produced, and what it means."""

from gpusim.results.accuracy import Shortcuts
from gpusim.results.records import LaunchRecord, OpRecord, Recording
from gpusim.results.result import Result

__all__ = ["LaunchRecord", "OpRecord", "Recording", "Result", "Shortcuts"]
