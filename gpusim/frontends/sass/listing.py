"""A kernel's instructions, as NVIDIA's disassembler prints them."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpusim.frontends.sass.cubin import Kernel, Variable
from gpusim.frontends.sass.line_drift import line_drift
from gpusim.frontends.sass.programs import find_program
from gpusim.frontends.sass.tile_lines import corrected_sources
from gpusim.support.diagnostics import InputError
from gpusim.trace.source_lines import source_of

INSTRUCTION_BYTES = 16
MAX_INSTRUCTIONS = 200_000
_NO_SCOREBOARD = 7
_PTX_FILE = ".nv_debug_ptx_txt"

_ITEM = re.compile(
    r"^\s+/\*(?P<address>[0-9a-f]{4,})\*/\s+(?P<text>[^;]*);\s*/\* 0x\w+ \*/\s*/\* (?P<high>0x\w+)"
    r"|^(?P<label>\S+):$"
    r"|(?P<lines>(?:^\s*//## File .*\n)+)",
    re.MULTILINE,
)
_FRAME = re.compile(r'"([^"]*)", line (\d+)')
_PARTS = re.compile(r"(?:@(\S+)\s+)?(\S+)\s*(.*)")
_KEPT = re.compile(r"R(\d+)\|?\.reuse")
_NOISE = re.compile(r"\.reuse|\(\*.*?\*\)")


@dataclass(slots=True)
class Instruction:
    """One instruction, such as `@!P0 LDG.E.64 R2, desc[UR4][R6.64+0x10]`, and its control bits."""

    address: int
    text: str
    source: str
    """Its `file:line`, or its own address if the cubin has no line for it."""
    guard: str
    opcode: str
    modifiers: list[str]
    operands: list[str]
    stall: int
    """The cycles until the warp may issue its next instruction."""
    writes: int | None
    """The scoreboard that is held until its result is written."""
    reads: int | None
    """The scoreboard that is held until it has read its operands."""
    waits: int
    """A bit for each scoreboard that it waits for."""
    keeps: tuple[int, ...] = ()
    """The registers that the reuse cache keeps for the next instruction."""

    def has(self, *modifiers: str) -> bool:
        """Say whether it has any of these modifiers."""
        return any(modifier in self.modifiers for modifier in modifiers)


@dataclass(frozen=True)
class Listing:
    instructions: list[Instruction]
    labels: dict[str, int]
    """The position in `instructions` at which each label stands."""
    variables: Sequence[Variable] = ()
    """The module's variables, whose addresses the code may read."""


def disassemble(cubin: bytes, kernel: Kernel, ptx: bytes = b"") -> Listing:
    """List one kernel of a cubin, with the subroutines that it calls.

    The `ptx` that it was assembled from serves to correct its source lines.
    """
    drift = line_drift(ptx)
    program = find_program("nvdisasm", "reading machine code")
    with tempfile.TemporaryDirectory(prefix="gpusim-") as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        options = [
            "-c",
            "-hex",
            "-gi",
            *(["-gp"] if drift else []),
            "-ndf",
            "-fun",
            str(kernel.symbol),
        ]
        done = subprocess.run(
            [program, *options, path], capture_output=True, text=True, errors="replace"
        )
    if done.returncode:
        raise InputError(f"nvdisasm cannot read the cubin: {done.stderr.strip()[-300:]}")
    # cuBLAS's cubins have a label for the kernel alone, and none for its section.
    _, found, rest = done.stdout.partition(f"\n{kernel.name}:\n")
    if not found:
        raise InputError(f"the cubin is damaged: nvdisasm finds no code for {kernel.name}")
    listing = parse(rest.partition("\n//-----")[0], kernel.name, drift)
    sources = {x.address: x.source for x in listing.instructions}
    mmas = {x.address for x in listing.instructions if x.opcode.endswith("GMMA")}
    for address, source in corrected_sources(cubin, sources, mmas).items():
        listing.instructions[address // INSTRUCTION_BYTES].source = source
    return replace(listing, variables=kernel.variables)


def parse(text: str, name: str, drift: Mapping[int, int] | None = None) -> Listing:
    """Read the output of `nvdisasm -hex` for one section of code."""
    instructions: list[Instruction] = []
    labels = {name: 0}
    source = ""
    frames: list[tuple[str, int]] = []
    for item in _ITEM.finditer(text):
        if item["label"]:
            labels[item["label"]] = len(instructions)
        elif item["lines"]:
            stated = [(file, int(line)) for file, line in _FRAME.findall(item["lines"])]
            frames = [frame for frame in stated if frame[0] != _PTX_FILE] or frames
            ptx_line = dict(stated).get(_PTX_FILE, 0)
            source = _users_line(frames, (drift or {}).get(ptx_line, 0))
        else:
            instructions.append(_instruction(item, source))
    if len(instructions) > MAX_INSTRUCTIONS:
        raise InputError(f"{name} is above the limit of {MAX_INSTRUCTIONS:,} instructions")
    for instruction in instructions:
        instruction.text = _with_address(instruction.text, labels)
    return Listing(instructions, labels)


def _with_address(text: str, labels: dict[str, int]) -> str:
    """Write a jump's target as an address, since a report's listing has no labels."""
    start, _, label = text.partition("`(")
    position = labels.get(label.removesuffix(")"))
    return text if position is None else f"{start}0x{position * INSTRUCTION_BYTES:04x}"


def _users_line(frames: Sequence[tuple[str, int]], too_high: int) -> str:
    """Of a chain of inlined calls, return the innermost line that is in the kernel's own file."""
    for depth, (file, line) in enumerate(frames):
        if file == frames[-1][0]:
            return source_of(file, line if depth else line - too_high)
    return ""


def _instruction(item: re.Match[str], source: str) -> Instruction:
    address = int(item["address"], 16)
    text = " ".join(_NOISE.sub("", item["text"]).split())
    parts = _PARTS.fullmatch(text)
    assert parts
    guard, mnemonic, operands = parts.groups()
    opcode, *modifiers = mnemonic.split(".")
    # The control bits are bits 105 to 121 of the instruction (arXiv 1804.06826, section 2.1).
    control = int(item["high"], 16) >> 41
    writes = control >> 5 & 7
    reads = control >> 8 & 7
    waits = control >> 11 & 63
    if opcode == "DEPBAR":  # It may list further scoreboards to wait for, as in {5,4,3}.
        waits |= sum(1 << int(board) for board in re.findall(r"\d", operands.partition("{")[2]))
    return Instruction(
        address=address,
        text=text,
        source=source or f"0x{address:04x}",
        guard=guard or "PT",
        opcode=opcode,
        modifiers=modifiers,
        operands=operands.replace(",", " ").split(),
        stall=control & 15,
        writes=None if writes == _NO_SCOREBOARD else writes,
        reads=None if reads == _NO_SCOREBOARD else reads,
        waits=waits,
        keeps=tuple(map(int, _KEPT.findall(item["text"]))),
    )
