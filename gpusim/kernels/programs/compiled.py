"""A captured launch of a Triton kernel: what Triton compiled, and the launch's arguments."""

import functools
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from gpusim.arch import Arch
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.frontends.triton.concrete.launch import Autotuning, Launch
from gpusim.frontends.triton.launch.arguments import HostDescriptor
from gpusim.frontends.triton.launch.compiled import Compiled, target_of
from gpusim.frontends.triton.launch.compiler import compile_ttir, files_of
from gpusim.kernels.library.base import ElementBytes, Extent, Stride
from gpusim.kernels.programs.unmodelled import Span
from gpusim.support.diagnostics import InputError, unknown
from gpusim.trace.fields import Contents, Node
from gpusim.trace.workload import Plan, Workload

Option = Literal["num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion"]
_TUNING: tuple[Option, ...] = ("num_warps", "num_stages")


class Binary(Node):
    """The files of Triton's cache for one kernel. From its TTIR it can be compiled again."""

    name: str
    target: str
    options: tuple[tuple[Option, int | bool], ...]
    files: tuple[tuple[str, Contents], ...] = Field(repr=False)
    """The contents of each file, by suffix."""

    def compiled(self, target: str, changes: Mapping[str, Any] | None = None) -> Compiled:
        """Return the kernel for a target, with some options changed."""
        options = dict(self.options) | dict(changes or {})
        return _compiled(self, target, tuple(options.items()))


@functools.lru_cache(256)
def _compiled(binary: Binary, target: str, options: tuple[tuple[str, Any], ...]) -> Compiled:
    files = dict(binary.files)
    if (target, options) != (binary.target, binary.options):
        if ".ttir" not in files:
            raise InputError(f"{binary.name} is compiled for {binary.target}, and has no TTIR")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.ttir")
            path.write_bytes(files[".ttir"])
            files = files_of(compile_ttir(path, binary.name, target, dict(options)))
    if ".ttgir" not in files:
        raise InputError(f"{binary.name} has no TTGIR")
    return Compiled.read(files, f"{binary.name}.ttgir")


class Buffer(Node):
    """An allocation that some arguments point into. It has the name of the first of them."""

    name: str
    size_bytes: Stride
    viewed_bytes: Stride
    """The bytes of the tensors that were passed."""
    is_written: bool = False
    contents: Contents | None = Field(default=None, repr=False)
    """All of its bytes, if they steer the kernel."""


def spans_of(buffers: Iterable[Buffer]) -> tuple[Span, ...]:
    return tuple(
        Span(name=x.name, size_bytes=x.viewed_bytes, is_written=x.is_written) for x in buffers
    )


class Pointer(Node):
    """An argument that is a tensor, or a TMA descriptor if it has a `shape` and `strides`."""

    buffer: str
    offset_bytes: Stride
    element_bytes: ElementBytes
    shape: tuple[Stride, ...] | None = None
    strides: tuple[Stride, ...] = ()
    view: tuple[tuple[Stride, Stride], ...] | None = None
    """The size and the stride of each dimension of the tensor that was passed."""


class TritonLaunch(Node):
    """Equal launches of repeated layers are equal objects, wherever their tensors lie."""

    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")

    kind: Literal["triton"] = "triton"
    name: str
    binary: str
    """The key of its `Binary` in the program."""
    grid: tuple[Extent, Extent, Extent]
    buffers: tuple[Buffer, ...]
    arguments: tuple[tuple[str, Pointer | int | float], ...]
    restored: tuple[str, ...] | None = None
    """If an autotuner tries it many times, the arguments that it puts back after each trial."""

    @property
    def passed(self) -> list[tuple[str, Any]]:
        """The arguments as the Triton front end takes them."""
        return [(name, self._passed(value)) for name, value in self.arguments]

    def plan(self, compiled: Compiled, arch: Arch) -> Plan:
        numbers = {name: x for name, x in self.arguments if not isinstance(x, Pointer)}
        plan = compiled.plan(arch, self.grid, self.passed, numbers)
        assert isinstance(plan.source, Launch)
        return replace(plan, source=self._as_passed(plan.source))

    def _as_passed(self, launch: Launch) -> Launch:
        """Give the checker the program's own views of its tensors, and its autotuning."""
        given = dict(self.arguments)
        arguments = list(launch.arguments)
        for at, whole in launch.pointers.items():
            pointer = given[whole.name]
            if isinstance(pointer, Pointer) and pointer.view is not None:
                shape, strides = ([dim[part] for dim in pointer.view] for part in (0, 1))
                view = TensorSpec(shape, whole.view.dtype, strides, offset=whole.view.offset)
                arguments[at] = whole._replace(view=view)
        autotuning = None if self.restored is None else Autotuning(frozenset(self.restored))
        return replace(launch, arguments=arguments, autotuning=autotuning)

    def workload(self, binary: Binary, changes: Mapping[str, Any] | None = None) -> Workload:
        """Return the launch alone, as a workload whose compiler options can be changed."""
        changes = dict(changes or {})

        def build(arch: Arch) -> Plan:
            plan = self.plan(binary.compiled(target_of(arch), changes), arch)
            tuning = {key: x for key, x in binary.options if key in _TUNING} | changes
            return replace(plan, parameters={**plan.parameters, **tuning}, compiled_with=tuning)

        def remake(_: Arch, more: dict[str, Any]) -> Workload:
            for key in more.keys() - {*_TUNING, "maxnreg"}:
                raise unknown(f"option of the captured {self.name}", key, _TUNING)
            return self.workload(binary, changes | more)

        return Workload(self.name, build, remake)

    @property
    def spans(self) -> tuple[Span, ...]:
        return spans_of(self.buffers)

    def _passed(self, value: Pointer | float) -> Any:
        """Return a pointer as a tensor of raw words, which reaches to the end of its buffer."""
        if not isinstance(value, Pointer):
            return value
        buffer = next((x for x in self.buffers if x.name == value.buffer), None)
        if buffer is None or len(buffer.contents or b"") not in (0, buffer.size_bytes):
            raise InputError(f"{self.name} has no whole buffer {value.buffer!r}")
        size = value.element_bytes
        dtype = f"int{8 * size}"
        start = min(value.offset_bytes, buffer.size_bytes)
        count = (buffer.size_bytes - start) // size
        words = np.frombuffer(buffer.contents, dtype, count, start) if buffer.contents else None
        tensor = TensorSpec(count, dtype, values=words, storage=buffer.name, offset=start // size)
        return tensor if value.shape is None else HostDescriptor(tensor, value.shape, value.strides)
