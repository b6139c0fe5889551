"""What the driver's status says about a descriptor that it refused.

It answers a broken rule with CUDA_ERROR_INVALID_VALUE, so any other status has another cause.
"""

from typing import NamedTuple

from gpusim.support.diagnostics import Finding


class _Cause(NamedTuple):
    meaning: str
    fix: str


_EARLIER_KERNEL = _Cause(
    "an earlier kernel faulted, and every later call of the driver repeats its status",
    "find that kernel with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer",
)
_NO_CONTEXT = _Cause(
    "the calling thread has no live CUDA context",
    "call cudaSetDevice or torch.cuda.set_device in that thread first",
)
_NO_DRIVER = _Cause(
    "the driver has not started in this process, or is shutting down",
    "make the descriptor after CUDA has started and before exit, and not in a forked child",
)
_NO_TMA = _Cause(
    "this GPU or its driver has no TMA",
    "run on Hopper or later, with a driver for CUDA 12 or later",
)
_HARDWARE = _Cause("the GPU or its links failed", "look for an Xid in dmesg, and at nvidia-smi -q")
_INTERNAL = _Cause(
    "CUTLASS gives it if it cannot find the driver's function, and the driver if it fails itself",
    "check that the driver is as new as the CUDA toolkit, and look for an earlier error",
)
_UNLISTED = _Cause("something else failed", "look it up under CUresult in cuda.h")


class Status(NamedTuple):
    """A CUresult, with the words that cuGetErrorString has for it."""

    code: int | None
    words: str
    cause: _Cause | None
    """None if the status blames the descriptor."""

    def __str__(self) -> str:
        if self.code is None:
            return repr(self.words)
        return f"{self.code} ({self.words})" if self.words else str(self.code)

    def findings(self) -> list[Finding]:
        """Return a warning, if the descriptor is not what the driver refused."""
        if self.cause is None:
            return []
        message = f"the driver's status {self} is not about the descriptor: {self.cause.meaning}"
        return [Finding("warning", "tma.status", message, self.cause.fix)]


_STATUSES = (
    Status(1, "invalid argument", None),
    Status(3, "initialization error", _NO_DRIVER),
    Status(4, "driver shutting down", _NO_DRIVER),
    Status(201, "invalid device context", _NO_CONTEXT),
    Status(214, "uncorrectable ECC error encountered", _HARDWARE),
    Status(220, "uncorrectable NVLink error detected during the execution", _HARDWARE),
    Status(700, "an illegal memory access was encountered", _EARLIER_KERNEL),
    Status(702, "the launch timed out and was terminated", _EARLIER_KERNEL),
    Status(709, "context is destroyed", _NO_CONTEXT),
    Status(710, "device-side assert triggered", _EARLIER_KERNEL),
    Status(714, "hardware stack error", _EARLIER_KERNEL),
    Status(715, "an illegal instruction was encountered", _EARLIER_KERNEL),
    Status(716, "misaligned address", _EARLIER_KERNEL),
    Status(717, "operation not supported on global/shared address space", _EARLIER_KERNEL),
    Status(718, "invalid program counter", _EARLIER_KERNEL),
    Status(719, "unspecified launch failure", _EARLIER_KERNEL),
    Status(801, "operation not supported", _NO_TMA),
    Status(999, "unknown error", _INTERNAL),
)


def status_of(printed: str) -> Status:
    """Return the status that a library printed, as its number or in the driver's words."""
    code = int(printed) if printed.isdecimal() else None
    words = printed.lower()
    known = (x for x in _STATUSES if x.code == code or words.startswith(x.words.lower()))
    return next(known, Status(code, printed if code is None else "", _UNLISTED))
