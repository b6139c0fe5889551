"""Time, traffic and bank conflicts by line of the kernel's source."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results.records import LaunchRecord, ratio
from gpusim.results.stalls import delays
from gpusim.support.text.words import address
from gpusim.trace import ops
from gpusim.trace.source_lines import code_at

_COUNTS = ("delivered_bytes", "hbm_reads", "l2_writes", "wavefronts", "conflicts")


@dataclass(frozen=True)
class SourceLine:
    """What one line of the kernel's source costs.

    `share` is its share of all warps' time. A wait counts at the line that needs the result.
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


def source_lines(launches: Sequence[LaunchRecord], arch: Arch) -> list[SourceLine]:
    """Return the lines that cost anything, in the order of the files and their lines."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for launch in launches:
        for source, time in _times(launch, arch):
            counts[source]["time"] += round(time)
        for record in launch.ops:
            if (op := record.op) and record.counts["executions"]:
                counts[op.source].update({name: round(record.counts[name]) for name in _COUNTS})
    whole = sum(line["time"] for line in counts.values())
    texts = _instructions_without_lines(launches)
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
        )
        for source, x in sorted(counts.items(), key=lambda item: _place(item[0]))
        if x.total()
    ]


def _times(launch: LaunchRecord, arch: Arch) -> Iterator[tuple[str, float]]:
    """Yield the warps' time in pieces, each with its line."""
    if launch.trace.machine:
        yield from ((x.instruction.source, x.time_ps) for x in delays(launch, arch))
        return
    for record in launch.ops:
        if (op := record.op) and record.counts["executions"]:
            time = record.counts["time"] * launch.trace.roles[record.role].team
            yield from ((source, time * share) for source, share in op.line_shares().items())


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
    return file, line.zfill(9)
