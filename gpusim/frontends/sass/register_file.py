"""The reads that an instruction makes of the register file, which has an even and an odd bank."""

import re
from collections.abc import Iterator, Sequence

from gpusim.frontends.sass.listing import Instruction

_REGISTER = re.compile(r"(?<![A-Z_])R(\d+)")


def bank_reads(instructions: Sequence[Instruction], at: int) -> tuple[int, int]:
    """Count an instruction's reads of each bank. A register that the one before kept needs none."""
    wanted = set(_sources(instructions[at])) - set(instructions[at - 1].keeps)
    odd = sum(number & 1 for number in wanted)
    return len(wanted) - odd, odd


def _sources(i: Instruction) -> Iterator[int]:
    """Yield every register of each operand after the result."""
    has_result = bool(i.operands) and not i.operands[0].endswith("]")
    for position, operand in enumerate(i.operands[1:] if has_result else i.operands):
        if register := _REGISTER.search(operand):
            yield from range(int(register[1]), int(register[1]) + _width(i, position, operand))


def _width(i: Instruction, position: int, operand: str) -> int:
    if operand.endswith("]"):
        return 2 if ".64" in operand else 1
    if i.opcode in ("HMMA", "IMMA", "QMMA", "OMMA"):
        return 2 if position == 1 else 4  # The fragments of m16 n8: a, b and the accumulators.
    if i.has("128"):
        return 4
    is_pair = i.opcode.startswith("D") or i.has("64") or (i.has("WIDE") and position == 2)
    return 2 if is_pair else 1
