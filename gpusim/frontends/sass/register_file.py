"""The reads that an instruction makes of the register file, which has an even and an odd bank."""

import re
from collections.abc import Sequence

from gpusim.frontends.sass.listing import Instruction

_REGISTER = re.compile(r"(?<![A-Z_])R(\d+)")


def bank_reads(instructions: Sequence[Instruction], at: int) -> tuple[int, int]:
    """Count an instruction's reads of each bank. A register that the one before kept needs none."""
    wanted = set(_sources(instructions[at])) - set(instructions[at - 1].keeps)
    odd = sum(number & 1 for number in wanted)
    return len(wanted) - odd, odd


def _sources(i: Instruction) -> list[int]:
    """Return the first register of each operand after the result."""
    has_result = bool(i.operands) and not i.operands[0].endswith("]")
    found = map(_REGISTER.search, i.operands[1:] if has_result else i.operands)
    return [int(register[1]) for register in found if register]
