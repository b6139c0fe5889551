"""Corrects the source lines of wgmma in kernels that were compiled from Tile IR.

They are misnumbered as `line_drift` describes, but no PTX shows whether they are. Such a cubin also
maps its instructions to Tile IR ops, though, and an op's other instructions have the true line.
"""

import bisect
import collections
import io
from collections.abc import Mapping
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.dwarf.lineprogram import LineProgram
from elftools.dwarf.structs import DWARFStructs
from elftools.elf.elffile import ELFFile

_SECTION = ".nv.tileir.debug_line"
_DRIFT = 3
"""A wgmma is the fourth line of its inline assembly."""


def corrected_sources(cubin: bytes, sources: Mapping[int, str], mmas: set[int]) -> dict[int, str]:
    """Return the true `file:line` at each address where `sources` is wrong.

    `mmas` has the addresses of the wgmma instructions.
    """
    rows = _rows(cubin) if mmas and _SECTION.encode() in cubin else []
    if not rows:
        return {}
    starts = [row.address for row in rows]
    by_op = collections.defaultdict(list)
    for address in sources:
        by_op[rows[bisect.bisect(starts, address) - 1].line].append(address)
    corrected: dict[int, str] = {}
    for addresses in by_op.values():
        lines = {sources[x] for x in addresses}
        for stated in {sources[x] for x in addresses if x in mmas}:
            if (true := _without_drift(stated)) in lines:
                corrected |= {x: true for x in addresses if sources[x] == stated}
    return corrected


def _rows(cubin: bytes) -> list[Any]:
    """Return the table of Tile IR lines, or nothing unless it is whole and of a single kernel."""
    elf: Any = ELFFile(io.BytesIO(cubin))
    if (section := elf.get_section_by_name(_SECTION)) is None:
        return []
    stream = io.BytesIO(section.data())
    structs: Any = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    try:
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        program: Any = LineProgram(header, stream, structs, stream.tell(), section.data_size)
        rows = [entry.state for entry in program.get_entries() if entry.state]
    except (ConstructError, DWARFError, ELFError):
        return []
    return rows if sum(row.end_sequence for row in rows) == 1 else []


def _without_drift(source: str) -> str:
    file, _, line = source.rpartition(":")
    return f"{file}:{int(line) - _DRIFT}" if file else source
