"""Sorts a compiled kernel's run into one of the kinds whose errors are measured apart."""

from collections.abc import Sequence
from typing import Literal

from gpusim.results.records import LaunchRecord, OpRecord, total
from gpusim.trace import ops

Kind = Literal["fp64", "misaligned tensor-core", "tensor-core", "vector"]

_FP64_SHARE = 0.1
"""A kernel counts as fp64 above this share of its instructions. Slow paths have a few anyway."""
_NARROW_BYTES = 4
"""A compiler that cannot prove rows aligned gives each lane no more than this."""


def kind_of(launches: Sequence[LaunchRecord]) -> Kind:
    records = [record for launch in launches for record in launch.ops]
    doubles = sum(x.counts["warp_instructions"] * _fp64_share(x.op) for x in records)
    if doubles > _FP64_SHARE * total(launches, "warp_instructions") or any(map(_is_dmma, records)):
        return "fp64"
    if not total(launches, "flops"):
        return "vector"
    read = total(launches, "sectors", lambda record: record.reads)
    narrow = total(launches, "sectors", _is_narrow_read)
    return "misaligned tensor-core" if narrow > read / 2 else "tensor-core"


def _fp64_share(op: ops.Op | None) -> float:
    if isinstance(op, ops.Block):
        return sum(x.pipe == "fp64" for x in op.instructions) / max(len(op.instructions), 1)
    if isinstance(op, ops.Compute):
        return op.counts.get("double", 0) / (sum(op.counts.values()) or 1)
    return 0.0


def _is_dmma(record: OpRecord) -> bool:
    op = record.op
    if isinstance(op, ops.Block):
        return any(x.flops and not x.dtype for x in op.instructions)
    return isinstance(op, ops.Mma) and op.dtype == "fp64"


def _is_narrow_read(record: OpRecord) -> bool:
    op = record.op
    is_access = isinstance(op, ops.GlobalAccess | ops.LaneAccess)
    return record.reads and is_access and getattr(op, "lane_bytes", 0) <= _NARROW_BYTES
