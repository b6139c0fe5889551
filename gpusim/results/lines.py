"""Time, traffic and bank conflicts by line of the kernel's source."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results.blame import blamed_times, source_of
from gpusim.results.records import LaunchRecord, ratio
from gpusim.support.text.words import address
from gpusim.trace import ops
from gpusim.trace.resources import LOCAL
from gpusim.trace.source_lines import code_at, is_line

_COUNTS = ("delivered_bytes", "hbm_reads", "l2_writes", "wavefronts", "conflicts")
_BY_LANES = ("sectors", "instructions")


@dataclass(frozen=True)
class SourceLine:
    """What one line of the kernel's source costs.

    `share` is its share of all warps' time. A wait counts at the line that causes it.
    A compiler's spills have the `source` "local memory", and a built-in op has a description.
    Where machine code has no lines, `source` is an address and `code` the instruction there.
    """

    source: str
    code: str
    share: float
    delivered_bytes: int
    hbm_read_bytes: int
    stored_bytes: int
    wavefronts: int
    conflicts: int
    sectors_per_request: float | None = None
    """The sectors that a warp's load, store or atomic touches on average, if the line has any."""


def source_lines(launches: Sequence[LaunchRecord], arch: Arch) -> list[SourceLine]:
    """Return the lines that cost anything, in the order of the files and their lines."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for launch in launches:
        for source, time in blamed_times(launch, arch).items():
            counts[source]["time"] += round(time)
        for record in launch.ops:
            if record.op and record.counts["executions"]:
                own = counts[source_of(record, launch.trace)]
                own.update({name: round(record.counts[name]) for name in _COUNTS})
                if record.counts["instructions"]:
                    own.update({name: round(record.counts[name]) for name in _BY_LANES})
    whole = sum(line["time"] for line in counts.values())
    texts = _instructions_without_lines(launches) | {LOCAL: "spilled registers, or local arrays"}
    return [
        SourceLine(
            source,
            texts.get(source) or code_at(source),
            ratio(x["time"], whole),
            x["delivered_bytes"],
            x["hbm_reads"] * SECTOR_BYTES,
            x["l2_writes"] * SECTOR_BYTES,
            x["wavefronts"],
            x["conflicts"],
            x["sectors"] / x["instructions"] if x["instructions"] else None,
        )
        for source, x in sorted(counts.items(), key=lambda item: _place(item[0]))
        if x.total()
    ]


def _instructions_without_lines(launches: Sequence[LaunchRecord]) -> dict[str, str]:
    """Return the text at each address, unless several kernels have different ones there."""
    texts = defaultdict(set)
    for launch in launches:
        for record in launch.ops if launch.trace.machine else ():
            for x in record.op.instructions if isinstance(record.op, ops.Block) else ():
                if x.source == address(x.address):
                    texts[x.source].add(x.text)
    return {source: found.pop() for source, found in texts.items() if len(found) == 1}


def _place(source: str) -> tuple[str, str]:
    file, _, line = source.rpartition(":")
    return (file, line.zfill(9)) if is_line(source) else ("~", source)
