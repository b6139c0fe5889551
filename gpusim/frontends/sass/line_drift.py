"""Finds the source lines that LLVM misnumbers inside inline assembly.

Recent releases of LLVM count each line of an inline assembly string as one more line of the source.
Triton writes its loads as such strings, so a cubin can place a load several lines too far down.
"""

import re

_BLOCK = re.compile(rb"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(rb"\s*\.loc\s+\d+\s+(\d+)")


def line_drift(ptx: bytes) -> dict[int, int]:
    """Map each misnumbered line of the PTX to how much too high its source line is."""
    drift = {}
    start = 0
    number = 1
    for block in _BLOCK.finditer(ptx):
        number += ptx.count(b"\n", start, block.start())
        start = block.start()
        stated: list[int] = []
        for at, line in enumerate(block[0].split(b"\n"), number):
            if location := _LOCATION.match(line):
                stated.append(int(location[1]))
            elif len(stated) > 1:
                drift[at] = stated[-1] - stated[0]
    return drift
