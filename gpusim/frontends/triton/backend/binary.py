"""Reads what only the machine code tells: registers, spills, and whether wgmmas overlap.

The opcodes are those that nvdisasm shows for sm_80 to sm_120; the tests compare with it.
"""

import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusim.support.diagnostics import InputError

_REGISTER_COUNT = 0x2F
_SIZED_ENTRY = 4
"""In `.nv.info`: the attribute with a function's registers, and the form that has a payload."""
_LOAD_LOCAL = 0x983
_STORE_LOCAL = 0x387
_STACK_POINTER = 1
_BRANCH = 0x947
_WAIT_MMA = 0x9C5
_WGMMAS = (*range(0x9F0, 0x9F4), *range(0xDF0, 0xDF4))
_INSTRUCTION_BYTES = 16


@dataclass(frozen=True)
class Resources:
    """What a compiled kernel uses. A size is None where the compiler's output does not say."""

    registers: int | None = None
    smem_bytes: int | None = None
    tmem_columns: int | None = None
    scratch_bytes: int = 0
    """The global memory that the launcher gives each CTA."""
    spills: dict[tuple[str, bool], int] = field(default_factory=dict)
    """The words that each thread spills, by `load` or `store` and by whether in a loop."""
    serial_wgmma: bool = False
    """Whether ptxas waits for each wgmma, as it does when it cannot keep accumulators in place."""
    cooperative: bool = False
    """Whether the launch asks for all of its CTAs to be resident at once."""


class _Spill(NamedTuple):
    """An instruction that loads or stores local memory, and its position in the code."""

    kind: str
    at: int
    words: int


class _Sass:
    """NVIDIA's 128-bit instructions, each as a low and a high word."""

    def __init__(self, code: bytes) -> None:
        self._low, self._high = np.frombuffer(code, "<u8").reshape(-1, 2).T
        self._opcodes = self._low & 0xFFF

    def branches(self) -> Iterator[tuple[int, int]]:
        """Yield the position of each branch's destination, and its own."""
        signed: NDArray[np.int64] = self._low.astype(np.int64)
        distances = (signed >> 34 << 8 | signed >> 16 & 0xFF) * 4
        for at in self._positions(_BRANCH):
            yield at + 1 + int(distances[at]) // _INSTRUCTION_BYTES, at

    def spills(self) -> list[_Spill]:
        """Return the loads from fixed places on the stack, and the stores to those places.

        Other accesses are of a local array, such as that of the slow path of a sine.
        """
        loads = list(self._on_stack(_LOAD_LOCAL))
        loaded = {word for _, words in loads for word in words}
        stores = [x for x in self._on_stack(_STORE_LOCAL) if loaded.intersection(x[1])]
        kinds = {"load": loads, "store": stores}
        return [_Spill(kind, at, len(words)) for kind in kinds for at, words in kinds[kind]]

    def _on_stack(self, opcode: int) -> Iterator[tuple[int, range]]:
        """Yield the position and the words of each access at a constant from the stack pointer."""
        for at in self._positions(opcode):
            if self._low[at] >> 24 & 0xFF == _STACK_POINTER:
                first = int(self._low[at] >> 40) // 4
                width = int(self._high[at] >> 9 & 7)  # up to 4 is a word, 5 is two and 6 is four
                yield at, range(first, first + (1 << max(width - 4, 0)))

    def waits_for_each_wgmma(self) -> bool:
        """Tell whether there is a wait for each wgmma, and none leaves a group pending."""
        products = np.count_nonzero(np.isin(self._opcodes, _WGMMAS))
        is_wait = (self._opcodes == _WAIT_MMA) & (self._low >> 47 & 1 == 1)
        pending = self._high[is_wait] >> 8 & 7
        return bool(len(pending) >= products > 0 and not pending.any())

    def _positions(self, opcode: int) -> list[int]:
        return [int(at) for at in np.flatnonzero(self._opcodes == opcode)]


def read_cubin(cubin: bytes) -> Resources:
    """Read NVIDIA's machine code. Raises InputError if it is not a cubin."""
    try:
        sections = dict(_sections(cubin))
        registers = max(_register_counts(sections[".nv.info"]))
        code = _Sass(b"".join(data for name, data in sections.items() if name.startswith(".text")))
    except (struct.error, LookupError, ValueError):
        raise InputError("it is no cubin that gpusim can read") from None
    spills = _spilled_words(code.spills(), list(code.branches()))
    return Resources(registers, spills=spills, serial_wgmma=code.waits_for_each_wgmma())


def read_amdgcn(text: str) -> Resources:
    """Read AMD's assembly. Raises InputError if it does not give its registers."""
    registers = re.search(r"\.vgpr_count:\s*(\d+)", text)
    if not registers:
        raise InputError("it gives no .vgpr_count")
    labels = {x[1]: x.start() for x in re.finditer(r"^(\.LBB\w+):", text, re.MULTILINE)}
    branches = [
        (labels.get(jump[1], jump.start()), jump.start())
        for jump in re.finditer(r"s_c?branch\w* (\.LBB\w+)", text)
    ]
    spills = [
        _Spill(move[1], move.start(), int(move[2] or 1))
        for move in re.finditer(r"scratch_(load|store)_[a-wyz]+(?:x(\d))?", text)
    ]
    return Resources(max(int(registers[1]), 1), spills=_spilled_words(spills, branches))


def _spilled_words(
    spills: Iterable[_Spill], branches: list[tuple[int, int]]
) -> dict[tuple[str, bool], int]:
    """Total the spills. One is in a loop if a branch after it goes back to before it."""
    words = Counter[tuple[str, bool]]()
    for spill in spills:
        in_loop = any(destination <= spill.at <= branch for destination, branch in branches)
        words[spill.kind, in_loop] += spill.words
    return dict(words)


def _sections(elf: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the contents of each section of a 64-bit ELF file."""
    (table,) = struct.unpack_from("<Q", elf, 40)
    header_size, count, names_index = struct.unpack_from("<3H", elf, 58)
    headers = [struct.unpack_from("<II4Q", elf, table + at * header_size) for at in range(count)]
    for name_offset, _, _, _, start, length in headers:
        name_start = headers[names_index][4] + name_offset
        name = elf[name_start : elf.index(0, name_start)].decode()
        yield name, elf[start : start + length]


def _register_counts(info: bytes) -> Iterator[int]:
    """Yield the registers of each function in a `.nv.info` section."""
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if attribute == _REGISTER_COUNT:
            yield struct.unpack_from("<I", info, at + 8)[0]
        at += 4 + (size if form == _SIZED_ENTRY else 0)
