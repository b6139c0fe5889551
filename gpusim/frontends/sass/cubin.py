"""Reads what a cubin says about its kernels, apart from their instructions."""

import io
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from gpusim.support.diagnostics import InputError
from gpusim.support.integers import round_up

MAX_CUBIN_BYTES = 1 << 28
_EM_CUDA = 190
_POINTER_BYTES = 8
_ENTRY = 0x10
"""The bit of a symbol's `st_other` that makes it a kernel."""

# The attributes of `.nv.info`, by the numbers that `cuobjdump -elf` shows as EIATTR_ names.
_MAX_THREADS = 0x05
_PARAM_CBANK = 0x0A
_REQNTID = 0x10
_MIN_STACK_SIZE = 0x12
_KPARAM_INFO = 0x17
_REGCOUNT = 0x2F
_CTA_PER_CLUSTER = 0x3D
_KPARAM_INFO_V2 = 0x45
_NUM_BARRIERS = 0x4C
_WITH_PAYLOAD = 4


class Parameter(NamedTuple):
    offset: int
    """Its place in constant bank 0."""
    size_bytes: int


class Variable(NamedTuple):
    """A `__device__` variable, and the places in constant banks that hold its address."""

    name: str
    size_bytes: int
    contents: bytes
    references: list[tuple[int, int]]


@dataclass(frozen=True)
class Kernel:
    """One entry point of a cubin."""

    name: str
    symbol: int
    """Its number in the symbol table."""
    architecture: int
    """Such as 90, for sm_90 or sm_90a."""
    registers: int
    stack_bytes: int
    static_smem_bytes: int
    """This includes the bytes that the system reserves, if the kernel uses shared memory at all."""
    named_barriers: int
    parameters: list[Parameter]
    banks: dict[int, bytes] = field(repr=False)
    variables: list[Variable] = field(repr=False)
    required_block: tuple[int, ...] | None
    most_threads: int | None
    required_cluster: tuple[int, ...] | None
    host_code: bytes = field(default=b"", repr=False)
    """A tile kernel's object file for the host. It fills the last parameter, which is hidden."""


def read_kernels(cubin: bytes) -> dict[str, Kernel]:
    """Return the kernels of a cubin by name. Raises InputError if it is no whole cubin."""
    if len(cubin) > MAX_CUBIN_BYTES:
        raise InputError(f"the cubin is above the limit of {MAX_CUBIN_BYTES:,} B")
    if not cubin.startswith(b"\x7fELF"):
        raise InputError("it is no cubin: it does not start as an ELF file does")
    try:
        elf: Any = ELFFile(io.BytesIO(cubin))
        if struct.unpack_from("<H", cubin, 18)[0] != _EM_CUDA:
            raise InputError("it is an ELF file, but no cubin; `cuobjdump -xelf all` extracts them")
        needed = max(
            elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"],
            elf["e_phoff"] + elf["e_phnum"] * elf["e_phentsize"],
        )
        if needed > len(cubin):
            raise InputError(f"the cubin is truncated: it has {len(cubin):,} of {needed:,} B")
        if elf["e_type"] != "ET_EXEC":
            raise InputError("the cubin is not linked; compile it without -rdc, or device-link it")
        return {kernel.name: kernel for kernel in _Reader(elf).kernels()}
    except (ELFError, struct.error, LookupError, ValueError, AttributeError) as error:
        raise InputError(f"the cubin is truncated or damaged ({error})") from None


class _Reader:
    def __init__(self, elf: Any) -> None:
        self._elf = elf
        self._sections = {section.name: section for section in elf.iter_sections()}
        self._symbols = list(self._sections[".symtab"].iter_symbols())

    def kernels(self) -> Iterator[Kernel]:
        flags = self._elf["e_flags"]
        is_old = self._elf["e_ident"]["EI_ABIVERSION"] < 8
        architecture = (flags if is_old else flags >> 8) & 0xFF
        variables = self._variables()
        table = self._sections[".symtab"].data()
        for number, symbol in enumerate(self._symbols):
            other = table[number * self._sections[".symtab"]["sh_entsize"] + 5]
            if symbol["st_info"]["type"] == "STT_FUNC" and other & _ENTRY:
                yield self._kernel(number, symbol.name, architecture, variables)

    def _kernel(
        self, number: int, name: str, architecture: int, variables: list[Variable]
    ) -> Kernel:
        of_module = {
            attribute: words[1]
            for attribute, words in self._attributes(".nv.info")
            if len(words) == 2 and words[0] == number
        }
        entries = list(self._attributes(f".nv.info.{name}"))
        own = dict(entries)
        first = own[_PARAM_CBANK][1] & 0xFFFF if _PARAM_CBANK in own else 0
        parameters = {}
        for attribute, words in entries:
            if attribute in (_KPARAM_INFO, _KPARAM_INFO_V2):
                size = words[2] >> 18 if attribute == _KPARAM_INFO else words[2] & 0xFFFF
                parameters[words[1] & 0xFFFF] = Parameter(first + (words[1] >> 16), size)
        ordered = [parameters[ordinal] for ordinal in sorted(parameters)]
        host_code = b""
        if ".nv.host" in self._sections and ordered:
            start = round_up(sum(ordered[-1]), _POINTER_BYTES)
            if (hidden_bytes := first + (own[_PARAM_CBANK][1] >> 16) - start) > 0:
                ordered.append(Parameter(start, hidden_bytes))
                host_code = self._sections[".nv.host"].data()
        shared = self._sections.get(f".nv.shared.{name}")
        old_barriers = self._sections[f".text.{name}"]["sh_flags"] >> 20 & 0x1F
        return Kernel(
            name=name,
            symbol=number,
            architecture=architecture,
            registers=of_module[_REGCOUNT],
            stack_bytes=of_module.get(_MIN_STACK_SIZE, 0),
            static_smem_bytes=shared["sh_size"] if shared is not None else 0,
            named_barriers=own.get(_NUM_BARRIERS, (old_barriers,))[0],
            parameters=ordered,
            banks=self._banks(name),
            variables=variables,
            required_block=own.get(_REQNTID),
            most_threads=math.prod(own[_MAX_THREADS]) if _MAX_THREADS in own else None,
            required_cluster=own.get(_CTA_PER_CLUSTER),
            host_code=host_code,
        )

    def _attributes(self, section: str) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield each attribute of an info section, with its value or the words of its payload."""
        data = self._sections[section].data() if section in self._sections else b""
        at = 0
        while at < len(data):
            form, attribute, value = struct.unpack_from("<BBH", data, at)
            at += 4
            if form == _WITH_PAYLOAD:
                yield attribute, struct.unpack_from(f"<{value // 4}I", data, at)
                at += value
            else:
                yield attribute, (value,)

    def _banks(self, kernel: str) -> dict[int, bytes]:
        """Return the constant banks that a kernel sees: the module's, and its own."""
        banks = {}
        for name, section in self._sections.items():
            found = re.fullmatch(r"\.nv\.constant(\d+)(?:\.(.*))?", name)
            if found and found[2] in (None, kernel):
                banks[int(found[1])] = section.data()
        return banks

    def _variables(self) -> list[Variable]:
        """Return the variables whose addresses the loader writes into a constant bank."""
        found: dict[str, Variable] = {}
        for name, section in self._sections.items():
            if not (bank := re.fullmatch(r"\.rela?\.nv\.constant(\d+)", name)):
                continue
            for relocation in section.iter_relocations():
                symbol = self._symbols[relocation["r_info_sym"]]
                if not isinstance(symbol["st_shndx"], int) or not symbol["st_size"]:
                    continue
                home = self._elf.get_section(symbol["st_shndx"])
                if home.name.startswith(".nv.global"):
                    size = symbol["st_size"]
                    is_zero = home["sh_type"] == "SHT_NOBITS"
                    contents = b"" if is_zero else home.data()[symbol["st_value"] :][:size]
                    new = Variable(symbol.name, size, contents, [])
                    variable = found.setdefault(symbol.name, new)
                    variable.references.append((int(bank[1]), relocation["r_offset"]))
        return list(found.values())
