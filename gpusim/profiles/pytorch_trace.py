"""The trace that PyTorch's profiler writes with `export_chrome_trace`."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt

from gpusim.arch.counters import TIME
from gpusim.profiles.launches import PYTORCH, Launch, Reading
from gpusim.support.diagnostics import InputError
from gpusim.support.files.validation import validated

KEY = "traceEvents"

_Extents = tuple[PositiveInt, PositiveInt, PositiveInt]


class _Device(BaseModel):
    id: int
    name: str
    major: int = Field(alias="computeMajor")
    minor: int = Field(alias="computeMinor")
    sms: FiniteFloat | None = Field(default=None, alias="numSms")

    @property
    def compute_capability(self) -> str | None:
        """The version, unless the GPU is AMD's: those give their gfx version in its place."""
        return None if "AMD" in self.name else f"{self.major}.{self.minor}"


class _Trace(BaseModel):
    devices: list[_Device] = Field([], alias="deviceProperties")
    events: list[dict[str, Any]] = Field(validation_alias=KEY)


class _Arguments(BaseModel):
    """What is known of a launch. ROCm's traces leave most of it out."""

    device: int | None = None
    grid: _Extents | None = None
    block: _Extents | None = None
    registers: FiniteFloat | None = Field(default=None, alias="registers per thread")
    shared_bytes: FiniteFloat | None = Field(default=None, alias="shared memory")


class _Kernel(BaseModel):
    name: str
    start_us: FiniteFloat = Field(alias="ts")
    duration_us: FiniteFloat = Field(alias="dur", ge=0, lt=1e15)
    args: _Arguments = _Arguments()


def launches(document: Any, path: str) -> Iterator[Launch]:
    """Yield the kernels in the order in which they started. Copies and memsets are left out."""
    trace = validated(_Trace, document, path)
    devices: dict[int | None, _Device] = {device.id: device for device in trace.devices}
    kernels = [
        validated(_Kernel, event, f"{path}, event {index} of {KEY}")
        for index, event in enumerate(trace.events)
        if event.get("cat") in ("kernel", "Kernel")  # PyTorch 1 wrote the capital
    ]
    if not kernels:
        raise InputError(
            f"{path} is a trace with no GPU kernels; take it with ProfilerActivity.CUDA"
        )
    for index, kernel in enumerate(sorted(kernels, key=lambda kernel: kernel.start_us)):
        yield _launch(index, kernel, devices.get(kernel.args.device))


def _launch(index: int, kernel: _Kernel, device: _Device | None) -> Launch:
    args = kernel.args
    figures = (
        (TIME, "ns", float(round(kernel.duration_us * 1000))),  # the profiler counts whole ns
        ("launch__registers_per_thread", "", args.registers),
        ("shared_memory_bytes", "", args.shared_bytes),
        ("launch__sm_count", "", device.sms if device else None),
    )
    return Launch(
        index,
        kernel.name,
        PYTORCH,
        args.grid,
        args.block,
        device.name if device else None,
        device.compute_capability if device else None,
        readings=[Reading(name, unit, value) for name, unit, value in figures if value is not None],
    )
