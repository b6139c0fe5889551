"""Time, traffic and bank conflicts by line of the kernel's source."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results.records import LaunchRecord, ratio
from gpusim.trace.source_lines import code_at

_COUNTS = ("delivered_bytes", "hbm_reads", "l2_writes", "wavefronts", "conflicts")


@dataclass(frozen=True)
class SourceLine:
    """What one line of the kernel's source costs.

    `share` is its share of all warps' time. A wait counts at the line that needs the result.
    """

    source: str
    code: str
    share: float
    delivered_bytes: int
    hbm_read_bytes: int
    stored_bytes: int
    wavefronts: int
    conflicts: int


def source_lines(launches: Sequence[LaunchRecord]) -> list[SourceLine]:
    """Return the lines that cost anything, in the order of the files and their lines."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for launch in launches:
        for record in launch.ops:
            if (op := record.op) and record.counts["executions"]:
                time = record.counts["time"] * launch.trace.roles[record.role].team
                for source, share in op.line_shares().items():
                    counts[source]["time"] += round(time * share)
                counts[op.source].update({name: round(record.counts[name]) for name in _COUNTS})
    whole = sum(line["time"] for line in counts.values())
    return [
        SourceLine(
            source,
            code_at(source),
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


def _place(source: str) -> tuple[str, str]:
    file, _, line = source.rpartition(":")
    return file, line.zfill(9)
