"""CUDA C++, compiled for each GPU together with a probe of the kernel's parameter types."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpusim.arch import Arch
from gpusim.frontends.cuda import probe
from gpusim.frontends.cuda.code import Binary
from gpusim.frontends.cuda.names import find_symbol, instance_of, short_name, split_outside_brackets
from gpusim.frontends.cuda.signature import compiled_signature
from gpusim.frontends.cuda.toolkit import CompileError, compile_source
from gpusim.frontends.sass.cubin import Kernel, read_kernels
from gpusim.rules.architectures import architecture_of
from gpusim.support.diagnostics import InputError
from gpusim.trace.source_lines import keep_text

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_DECLARED_NAME = re.compile(r"[\s*&](\w+)\s*(?:\[[^]]*\]\s*)*$")


@dataclass(frozen=True)
class Source:
    """A kernel in CUDA C++."""

    text: str = field(repr=False)
    file: Path | None
    name: str
    forms: tuple[probe.Form, ...]
    """How each argument is nested, which tells the probe which structs to look into."""

    def binary(self, arch: Arch) -> Binary:
        target = f"sm_{architecture_of(arch)}a"
        try:
            binary = self._probed(self.name, target)
        except CompileError:
            binary = self._second_try(target)
        names = _parameter_names(self.text, short_name(binary.kernel.name))
        if len(names) != len(binary.signature):
            return binary
        named = [replace(x, name=name) for x, name in zip(binary.signature, names, strict=True)]
        return replace(binary, signature=named)

    def _path(self) -> str:
        """Return the file that lines belong to. Text gets one that differs from other text's."""
        if self.file:
            return str(self.file)
        digest = hashlib.sha256(self.text.encode()).hexdigest()[:4]
        stem = re.sub(r"\W", "", short_name(self.name))
        path = str(Path(f"{stem}-{digest}.cu").absolute())
        keep_text(path, self.text)
        return path

    def _probed(self, name: str, target: str) -> Binary:
        text = self.text + probe.source(self.forms)
        output = compile_source(text, self._path(), target, (name, probe.expression(name)))
        kernel = read_kernels(output.cubin)[output.symbols[0]]
        signature = probe.parameters(output.symbols[1])
        return Binary(output.cubin, kernel, signature)

    def _second_try(self, target: str) -> Binary:
        """Compile without the probe, to find the kernel or to tell whose fault it was."""
        cubin, kernel = self._unprobed(target)
        signature = compiled_signature(kernel, "")
        if len(signature) != len(self.forms) or not any(self.forms):
            return Binary(cubin, kernel, signature)
        try:
            return self._probed(instance_of(kernel.name), target)
        except CompileError as error:
            first = str(error).partition("\n")[0]
            raise InputError(f"{self.name}: a tuple does not match its struct: {first}") from None

    def _unprobed(self, target: str) -> tuple[bytes, Kernel]:
        try:
            cubin, (symbol,) = compile_source(self.text, self._path(), target, (self.name,))
            return cubin, read_kernels(cubin)[symbol]
        except CompileError as error:
            return self._searched(target, error)

    def _searched(self, target: str, failure: CompileError) -> tuple[bytes, Kernel]:
        """Find a kernel whose name is mangled, or lacks its namespace."""
        problem = f"{self.name} does not compile for {target}"
        try:
            cubin = compile_source(self.text, self._path(), target, ()).cubin
        except CompileError as error:
            raise InputError(f"{problem}:\n{error}") from None
        kernels = read_kernels(cubin)
        name = re.escape(short_name(self.name))
        is_template = re.search(rf"\btemplate\b[^;{{]*\b{name}\s*\(", self.text)
        try:
            return cubin, kernels[find_symbol(self.name, kernels)]
        except InputError:
            if "<" in self.name:
                raise InputError(f"{problem}:\n{failure}") from None
            if is_template:
                raise InputError(f"a template needs its arguments: {self.name}<...>") from None
            raise


def _parameter_names(text: str, kernel: str) -> list[str]:
    """Return the names in the kernel's definition, or none if that cannot be found."""
    heading = rf"__global__[^;{{]*?\b{re.escape(kernel)}\s*\(([^;{{]*)\)\s*{{"
    found = re.findall(heading, _COMMENT.sub(" ", text))
    declarations = split_outside_brackets(found[0], ",") if len(found) == 1 else []
    names = [_DECLARED_NAME.search(x.partition("=")[0]) for x in declarations]
    return [name[1] if name else "" for name in names]
