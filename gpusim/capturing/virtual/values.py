"""The values of tensors, which are computed on the CPU only when something depends on them.

Each storage has `Contents`, which never change: an op that writes gives it new ones. Contents know
the earlier ones that they are computed from, and forget them once they have been computed.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

MOST_FLOAT_BYTES = 16 << 20
"""A storage of floats that is larger has no values."""
MOST_DRAWN = 1 << 27
"""No more plausible values than this are drawn in place of a tensor that has none."""


class Known(NamedTuple):
    """A storage's bytes, or None if it has none. `doubt` says why they may not be the true ones."""

    data: Any
    doubt: str = ""


class Step:
    """A computation that gives the bytes of some storages, from those of others."""

    def __init__(
        self, compute: Callable[[], Sequence[Known]], needs: Sequence["Step"] = ()
    ) -> None:
        self._compute: Callable[[], Sequence[Known]] | None = compute
        self._needs = needs
        self._results: Sequence[Known] = ()

    def results(self) -> Sequence[Known]:
        """Compute it, and first all that it needs. A chain may be too long for recursion."""
        due = [self]
        with on_cpu():
            while due:
                step = due[-1]
                if waiting := [x for x in step._needs if x._compute]:
                    due += waiting
                    continue
                if step._compute:
                    step._results = step._compute()
                    step._compute = None
                    step._needs = ()
                due.pop()
        return self._results


class Contents(NamedTuple):
    step: Step
    position: int = 0

    def known(self) -> Known:
        return self.step.results()[self.position]


def given(known: Known) -> Contents:
    return Contents(Step(lambda: [known]))


def zeros(size_bytes: int) -> Contents:
    return Contents(Step(lambda: [Known(torch.zeros(size_bytes, dtype=torch.uint8))]))


TOO_LARGE = given(Known(None, "it depends on a tensor of floats above 16 MB, which has no values"))


class Snapshot(NamedTuple):
    """A tensor as it was at one moment."""

    contents: Contents
    storage_bytes: int
    dtype: Any
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int
    is_conjugate: bool = False
    is_negative: bool = False

    @property
    def is_large(self) -> bool:
        return self.contents is TOO_LARGE

    @property
    def elements(self) -> int:
        return int(torch.Size(self.shape).numel())

    @property
    def is_whole(self) -> bool:
        """Whether it covers its storage."""
        return self.elements * self.dtype.itemsize == self.storage_bytes and 0 not in self.strides

    def within(self, data: Any) -> Any:
        """Return the tensor as a view of a storage's bytes."""
        whole = data[: len(data) - len(data) % self.dtype.itemsize]
        view = whole.view(self.dtype).as_strided(self.shape, self.strides, self.offset)
        view = view.conj() if self.is_conjugate else view
        return view._neg_view() if self.is_negative else view

    def read(self) -> tuple[Any, str]:
        """Return its values on the CPU and the doubt about them. The caller must not write them."""
        data, doubt = self.contents.known()
        with on_cpu():
            return (plausible(self.shape, self.dtype) if data is None else self.within(data)), doubt


def is_float(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def plausible(shape: Sequence[int], dtype: Any, positive: bool = False) -> Any:
    """Draw floats from a normal distribution, the same ones each time. Integers are zero."""
    if not is_float(dtype):
        return torch.zeros(shape, dtype=dtype)
    drawn = torch.randn(shape, generator=torch._C.Generator().manual_seed(0))
    return (drawn.abs() if positive else drawn).to(dtype)


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Turn off the program's modes, such as its default device and its autocast."""
    with (
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
        torch.inference_mode(),
    ):
        yield
