"""A PrimFunc with the options that it is to be compiled with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilelang import PassConfigKey

from gpusim.frontends.languages.tilelang.errors import place_of
from gpusim.support.diagnostics import InputError

COMPILER_KEY = "tl.cuda_compiler"
FLAGS_KEY = "tl.device_compile_flags"
HAS_NVRTC = hasattr(PassConfigKey, "TL_CUDA_COMPILER")
"""Whether the compiler of CUDA can be chosen, as it can from 0.1.16."""


@dataclass(frozen=True, eq=False)
class Program:
    """What `tilelang.compile` is given, whatever the GPU."""

    func: Any
    outputs: tuple[int, ...]
    """The positions of the parameters that a call allocates and returns."""
    pass_configs: Mapping[str, Any]
    caveats: tuple[str, ...] = ()

    @classmethod
    def of(cls, kernel: Any) -> "Program":
        """Return the program of a `JITKernel`."""
        configs = {getattr(key, "value", key): x for key, x in kernel.pass_configs.items()}
        flags = configs.get(FLAGS_KEY, [])
        flags = [flags] if isinstance(flags, str) else flags
        configs[FLAGS_KEY] = [*flags, *(kernel.compile_flags or ())]
        if kernel.execution_backend == "nvrtc" and HAS_NVRTC:
            configs[COMPILER_KEY] = "nvrtc"
        return cls(kernel.prim_func, tuple(kernel.out_idx), configs)

    @property
    def name(self) -> str:
        return name_of(self.func)

    @property
    def place(self) -> str:
        """The file and the line of its definition."""
        if span := self.func.span:
            return f"{span.source_name.name}, line {span.line}"
        return place_of(getattr(self.func, "orig_func", None))

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.place}: {self.name}: {cause}")


def name_of(func: Any) -> str:
    return str(func.attrs["global_symbol"])
