"""Compiled code, and the choice or the making of the cubin that a GPU runs."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gpusim.arch import Arch
from gpusim.frontends.cuda import toolkit
from gpusim.frontends.cuda.names import find_symbol
from gpusim.frontends.cuda.signature import Parameter, compiled_signature
from gpusim.frontends.sass.cubin import Kernel, read_kernels
from gpusim.rules.architectures import architecture_of, suits
from gpusim.support.diagnostics import InputError
from gpusim.support.files.text import read_bytes, read_text

SUFFIXES = (".ptx", ".cubin")
_TARGET = re.compile(r"^[ \t]*\.target\s+(?P<name>sm_(?P<number>\d+)(?P<specific>[af]?))", re.M)
_VERSION = re.compile(r"^[ \t]*\.version\s+(\d+\.\d)", re.M)
_VERSION_WITH_EVERY_TARGET = 8.7


@dataclass(frozen=True)
class Binary:
    """A kernel in a cubin that suits some GPU."""

    cubin: bytes = field(repr=False)
    kernel: Kernel
    signature: list[Parameter]
    caveats: tuple[str, ...] = ()


class Code(Protocol):
    """A kernel in any form that can become machine code."""

    def binary(self, arch: Arch) -> Binary:
        """Return what the GPU runs. Raises InputError if nothing suits it."""


@dataclass(frozen=True)
class Compiled:
    """A kernel as a cubin, as PTX, or as both."""

    place: str
    """The file, for errors."""
    name: str | None
    cubin: bytes = field(default=b"", repr=False)
    kernels: dict[str, Kernel] = field(default_factory=dict, repr=False)
    ptx: str = field(default="", repr=False)

    @classmethod
    def read(cls, path: Path, name: str | None, cubin_beside: bool = False) -> "Compiled":
        """Read a .ptx or .cubin file, and with `cubin_beside` any cubin of the same stem."""
        if path.suffix.lower() == ".cubin":
            return cls(str(path), name, *_read_cubin(path))
        ptx = read_text(path)
        if not _TARGET.search(ptx):
            raise InputError(f"{path} is no PTX: it has no .target line")
        if cubin_beside and path.with_suffix(".cubin").is_file():
            return cls(str(path), name, *_read_cubin(path.with_suffix(".cubin")), ptx)
        return cls(str(path), name, ptx=ptx)

    def symbol(self) -> str:
        """Return the kernel's name as the compiler wrote it."""
        symbols = self.kernels or re.findall(r"^[^/\n]*\.entry\s+([\w$]+)", self.ptx, re.M)
        try:
            return find_symbol(self.name, set(symbols))
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None

    def binary(self, arch: Arch) -> Binary:
        symbol = self.symbol()
        kernel = self.kernels.get(symbol)
        if kernel and suits(f"sm_{kernel.architecture}", arch):
            return Binary(self.cubin, kernel, compiled_signature(kernel, self.ptx))
        if kernel and not self.ptx:
            raise InputError(
                f"{self._mismatch(f'sm_{kernel.architecture}', arch)}; choose another GPU, "
                "compile it again, or give its PTX"
            )
        cubin, caveats = self._assembled(arch)
        kernels = read_kernels(cubin)
        kernel = kernels[find_symbol(symbol, kernels)]
        return Binary(cubin, kernel, compiled_signature(kernel, self.ptx), caveats)

    def _assembled(self, arch: Arch) -> tuple[bytes, tuple[str, ...]]:
        """Return the PTX as a cubin for the GPU, and the caveats of that."""
        written = _TARGET.search(self.ptx)
        assert written
        if suits(written["name"], arch):
            return self._assemble(self.ptx, written["name"], f"{self.place} does not assemble"), ()
        mismatch = self._mismatch(written["name"], arch)
        if int(written["number"]) > architecture_of(arch):
            raise InputError(f"{mismatch}; choose another GPU, or compile it again")
        target = f"sm_{architecture_of(arch)}"
        problem = f"{mismatch}, for which it does not assemble"
        if not written["specific"]:
            return self._assemble(self.ptx, target, problem), ()
        # A driver would stop here, but most code built for sm_90a uses nothing specific to it.
        ptx = _TARGET.sub(f".target {target}a", self.ptx, count=1)
        ptx = _VERSION.sub(_raised_version, ptx, count=1)
        caveat = f"PTX that was compiled for {written['name']} is assembled for {target}"
        return self._assemble(ptx, f"{target}a", problem), (caveat,)

    def _assemble(self, ptx: str, target: str, problem: str) -> bytes:
        try:
            return toolkit.assemble(ptx, target)
        except toolkit.CompileError as error:
            raise InputError(f"{problem}:\n{error}") from None

    def _mismatch(self, target: str, arch: Arch) -> str:
        runs = f"{arch.name} runs sm_{architecture_of(arch)}"
        return f"{self.place} was compiled for the architecture {target}, and {runs}"


def _raised_version(found: re.Match[str]) -> str:
    return f".version {max(float(found[1]), _VERSION_WITH_EVERY_TARGET)}"


def _read_cubin(path: Path) -> tuple[bytes, dict[str, Kernel]]:
    cubin = read_bytes(path)
    try:
        return cubin, read_kernels(cubin)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
