"""What only the machine code tells: registers, spills, and whether wgmmas overlap.

The opcodes are those that nvdisasm shows for sm_80 to sm_120; the tests compare with it.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gpusim.support.diagnostics import InputError

_REGISTER_COUNT = 0x2F
_LOAD_LOCAL = 0x983
_STORE_LOCAL = 0x387
_BRANCH = 0x947
_WAIT_MMA = 0x9C5
_INSTRUCTION_BYTES = 16


@dataclass(frozen=True)
class Resources:
    """None is what the compiler's output does not say."""

    registers: int | None = None
    smem_bytes: int | None = None
    tmem_columns: int | None = None
    spills: dict[tuple[str, bool], int] = field(default_factory=dict)
    """Each thread's words, by `load` or `store` and by whether they lie in a loop."""
    serial_wgmma: bool = False
    """Whether ptxas waits for each wgmma, as it does when it cannot keep accumulators in place."""


def read_cubin(cubin: bytes) -> Resources:
    try:
        sections = dict(_sections(cubin))
        registers = max(_register_counts(sections[".nv.info"]))
        code = b"".join(data for name, data in sections.items() if name.startswith(".text"))
        low, high = np.frombuffer(code, "<u8").reshape(-1, 2).T
    except (struct.error, LookupError, ValueError):
        raise InputError("it is no cubin that gpusim can read") from None
    opcodes = low & 0xFFF
    distance = ((low.astype(np.int64) >> 34 << 8) | (low >> 16 & 0xFF).astype(np.int64)) * 4
    branches = np.flatnonzero(opcodes == _BRANCH)
    loops = [(at + 1 + int(distance[at]) // _INSTRUCTION_BYTES, at) for at in branches.tolist()]
    moves = [
        (kind, at, 1 << max(int(high[at] >> 9 & 7) - 4, 0))
        for kind, opcode in (("load", _LOAD_LOCAL), ("store", _STORE_LOCAL))
        for at in np.flatnonzero(opcodes == opcode).tolist()
    ]
    products = np.count_nonzero(
        (opcodes >= 0x9F0) & (opcodes <= 0x9F3) | (opcodes & 0xFFC == 0xDF0)
    )
    waits = high[(opcodes == _WAIT_MMA) & (low >> 47 & 1 == 1)] >> 8 & 7
    serial = bool(len(waits) >= products > 0 and not waits.any())
    return Resources(registers, spills=_spills(moves, loops), serial_wgmma=serial)


def read_amdgcn(text: str) -> Resources:
    if not (registers := re.search(r"\.vgpr_count:\s*(\d+)", text)):
        raise InputError("it gives no .vgpr_count")
    labels = {x[1]: x.start() for x in re.finditer(r"^(\.LBB\w+):", text, re.MULTILINE)}
    jumps = re.finditer(r"s_c?branch\w* (\.LBB\w+)", text)
    moves = [
        (x[1], x.start(), int(x[2] or 1))
        for x in re.finditer(r"scratch_(load|store)_[a-wyz]+(?:x(\d))?", text)
    ]
    loops = [(labels.get(x[1], x.start()), x.start()) for x in jumps]
    return Resources(max(int(registers[1]), 1), spills=_spills(moves, loops))


def _spills(
    moves: Iterable[tuple[str, int, int]], loops: list[tuple[int, int]]
) -> dict[tuple[str, bool], int]:
    words: dict[tuple[str, bool], int] = {}
    for kind, at, count in moves:
        key = kind, any(start <= at <= end for start, end in loops)
        words[key] = words.get(key, 0) + count
    return words


def _sections(elf: bytes) -> Iterator[tuple[str, bytes]]:
    (table,) = struct.unpack_from("<Q", elf, 40)
    (size, count, names) = struct.unpack_from("<3H", elf, 58)
    headers = [struct.unpack_from("<II4Q", elf, table + at * size) for at in range(count)]
    for name, _, _, _, start, length in headers:
        first = headers[names][4] + name
        yield elf[first : elf.index(0, first)].decode(), elf[start : start + length]


def _register_counts(info: bytes) -> Iterator[int]:
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if attribute == _REGISTER_COUNT:
            yield struct.unpack_from("<I", info, at + 8)[0]
        at += 4 + size * (form == 4)
