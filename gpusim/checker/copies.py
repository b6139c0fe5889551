"""The coordinates and the shared address of every TMA copy of every CTA."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpusim.arch import Arch
from gpusim.rules.tma.agreement import disagreement
from gpusim.rules.tma.formats import BITS, CHUNK_BYTES, MAX_BOX
from gpusim.support.diagnostics import Finding, errors
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep, Values
from gpusim.trace.op_rules import bytes_moved, op_problems, shared_alignment


class Copies:
    def __init__(self, trace: Trace, arch: Arch) -> None:
        self._copies = {
            id(op): _Copy(trace, op, arch)
            for role, op in trace.all_ops()
            if isinstance(op, ops.Copy) and not any(op_problems(trace, trace.roles[role], op, arch))
        }

    @property
    def findings(self) -> list[Finding]:
        return [finding for copy in self._copies.values() for finding in copy.findings.values()]

    def watches(self, op: ops.Op) -> bool:
        return id(op) in self._copies

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        self._copies[id(op)].inspect(teams)


class _Copy:
    """One op. Of the executions that no rule tells apart, only the first is looked at."""

    def __init__(
        self, trace: Trace, op: ops.TensorCopy | ops.TensorGather | ops.BulkCopy, arch: Arch
    ) -> None:
        self.findings: dict[str, Finding] = {}
        self._trace = trace
        self._op = op
        self._arch = arch
        self._seen: set[tuple[str, int]] = set()
        self._map = None if isinstance(op, ops.BulkCopy) else trace.descriptors[op.descriptor].map
        self._known = [] if self._map is None else self._map.check(arch)
        if self._map and isinstance(op, ops.TensorGather):  # its rows land as one box's would
            self._map = replace(self._map, box=(self._map.box[0], min(op.region.rows, MAX_BOX)))
        self._users = [
            x for _, x in trace.all_ops() if op.shared.buffer in (s.buffer for s in ops.slots(x))
        ]

    def inspect(self, teams: Lockstep) -> None:
        op = self._op
        tensor_map = self._map
        stage = teams.value(op.shared.stage)
        offset = teams.value(op.shared.offset)
        if errors(self._known):
            return
        self._inspect_targets(teams)
        if isinstance(op, ops.BulkCopy):
            size = teams.value(op.bytes)
            self._inspect_bulk(teams, op, size)
        elif isinstance(op, ops.TensorGather):
            size = teams.value(bytes_moved(self._trace, op))
        else:
            assert tensor_map is not None
            size = teams.value(bytes_moved(self._trace, op))
            start = np.array([teams.value(at) for at in op.start])
            at_edge = (start[0] < tensor_map.dims[0]) & (
                start[0] + tensor_map.box[0] > tensor_map.dims[0]
            )
            kinds = (
                8 * (start[0] % tensor_map.start_grain) + 4 * at_edge + 2 * (start < 0).any(axis=0)
            )
            kinds += (start != start.astype(np.int32)).any(axis=0)
            for at in () if op.window else self._new("start", kinds):
                for finding in tensor_map.check(self._arch, start[:, at].tolist(), not op.barrier):
                    self._report(teams, at, finding)
        for at in self._new("place", (size << 42) + (stage << 21) + offset):
            self._report(
                teams, at, self._place_finding(int(stage[at]), int(offset[at]), int(size[at]))
            )

    def _inspect_targets(self, teams: Lockstep) -> None:
        barrier = self._op.barrier
        ranks = teams.value(self._op.multicast)
        for at in np.flatnonzero(ranks >> self._trace.cluster)[:1].tolist():
            message = f"the mask {ranks[at]:#b} names ranks outside the cluster"
            self._report(teams, at, Finding("error", "cluster", message, "use a larger cluster"))
        if barrier:
            index = teams.value(barrier.index)
            count = self._trace.barriers[barrier.barriers].size
            for at in np.flatnonzero((index < 0) | (index >= count))[:1].tolist():
                message = f"{barrier.barriers} has no barrier {index[at]}"
                self._report(
                    teams, at, Finding("error", "out-of-bounds", message, "wrap the index")
                )

    def _inspect_bulk(self, teams: Lockstep, op: ops.BulkCopy, size: Values) -> None:
        tensor = self._trace.tensors.get(op.tensor or "")
        first = teams.value(op.offset) * (element_bytes(tensor.dtype) if tensor else 0)
        beyond = (first < 0) | (first + size > tensor.bytes) if tensor else False
        for at in np.flatnonzero(((first | size) % CHUNK_BYTES != 0) | (size <= 0) | beyond)[
            :1
        ].tolist():
            message = f"it copies {size[at]:,} B from byte {first[at]:,}"
            fix = f"keep both multiples of {CHUNK_BYTES} B, and within the tensor"
            self._report(teams, at, Finding("error", "tma.bulk", message, fix))

    def _place_finding(self, stage: int, offset: int, size: int) -> Finding | None:
        name = self._op.shared.buffer
        grain = shared_alignment(self._op)
        buffer = self._trace.buffers[name]
        start = self._trace.buffer_addresses[name] + stage * buffer.stage_bytes
        if not (0 <= stage < buffer.stages and 0 <= offset <= buffer.stage_bytes - size):
            message = f"{size:,} B at byte {offset:,} of stage {stage} lie outside {name}"
            return Finding(
                "error", "out-of-bounds", message, "wrap the stage, or enlarge the buffer"
            )
        if (start + offset) % grain:
            message = f"byte {offset:,} of stage {stage} of {name} is at {start + offset:,}"
            return Finding("error", "tma.smem-alignment", message, f"align it to {grain} B")
        by_threads = any(isinstance(x, ops.SharedAccess | ops.GlobalAccess) for x in self._users)
        if (
            self._map is None
            or self._trace.compiler
            or {x.op for x in self._users} == {self._op.op}
        ):
            return None  # nothing else looks at the tile
        if (
            BITS[self._map.dtype] != 8 * element_bytes(buffer.dtype)
            or self._map.interleave != "none"
        ):
            message = (
                f"the box and {name} differ in element size or interleave, and were not compared"
            )
            return Finding("note", "coverage", message)
        finding = disagreement(self._map, buffer.layout, start, offset, absolute=not by_threads)
        return finding and replace(
            finding, message=f"in stage {stage} of {name}, {finding.message}"
        )

    def _new(self, aspect: str, kinds: Values) -> Iterator[int]:
        """The first team of each kind that was not seen before."""
        alike = (kinds == kinds[0]).all()
        for at in [0] if alike else np.unique(kinds, return_index=True)[1].tolist():
            if (key := (aspect, int(kinds[at]))) not in self._seen:
                self._seen.add(key)
                yield at

    def _report(self, teams: Lockstep, at: int, finding: Finding | None) -> None:
        if finding and finding not in self._known:
            place = f"{self._trace.name}, CTA {teams.ctas[at]}, {self._op.op} at {self._op.source}"
            self.findings.setdefault(
                finding.rule, replace(finding, message=f"{place}: {finding.message}")
            )
