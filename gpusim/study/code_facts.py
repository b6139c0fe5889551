"""What a compiler made of a kernel, as far as that explains a time. `diff` compares two."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpusim.results.listing import ListedInstruction
from gpusim.support.text.words import counted, listed

_LOADS = {"UTMALDG": "TMA", "UBLKCP.S.G": "TMA", "LDGSTS": "cp.async", "LDG.": "ordinary loads"}
_STORES = {"UTMASTG": "TMA", "UBLKCP.G": "TMA", "STG.": "ordinary stores"}
_SPILLS = ("LDL", "STL")
_MINOR = 0.1
"""A way to load or to store is left out if it has less than this share of such instructions."""


class CodeFacts(NamedTuple):
    instructions: int
    spill_instructions: int
    """The loads and stores of local memory that were executed."""
    occupancy: str
    loads: str
    stores: str
    products: str
    """The instruction that does most of the matrix products."""


def opcode_counts(listing: Sequence[ListedInstruction]) -> Counter[str]:
    """Return how often each opcode was executed, whatever its modifiers."""
    counts: Counter[str] = Counter()
    for instruction in listing:
        counts[_mnemonic(instruction).partition(".")[0]] += instruction.executions
    return counts


def code_facts(listing: Sequence[ListedInstruction], launch: dict[str, Any]) -> CodeFacts:
    """Return the facts of a run. Its occupancy is that of `launch`."""
    counts = opcode_counts(listing)
    products = [x for x in listing if "MMA" in _mnemonic(x).partition(".")[0]]
    commonest = max(products, key=lambda x: x.executions, default=None)
    ctas = counted(launch.get("ctas_per_sm", 0), "CTA")
    return CodeFacts(
        instructions=counts.total(),
        spill_instructions=sum(counts[opcode] for opcode in _SPILLS),
        occupancy=f"{ctas} of {counted(launch.get('warps', 0), 'warp')}",
        loads=_ways(listing, _LOADS),
        stores=_ways(listing, _STORES),
        products=".".join(_mnemonic(commonest).split(".")[:2]) if commonest else "none",
    )


def _mnemonic(instruction: ListedInstruction) -> str:
    return next((word for word in instruction.text.split() if not word.startswith("@")), "")


def _ways(listing: Sequence[ListedInstruction], names: dict[str, str]) -> str:
    """Name the ways by which global memory is reached. One request of TMA moves a whole tile."""
    counts: Counter[str] = Counter()
    for instruction in listing:
        for prefix, name in names.items():
            if _mnemonic(instruction).startswith(prefix):
                counts[name] += instruction.executions
    used = [
        x for x, n in counts.most_common() if n and (x == "TMA" or n >= _MINOR * counts.total())
    ]
    return listed(used) if used else "none"
