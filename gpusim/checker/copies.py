"""Checks the coordinates, the size and the shared address of every TMA copy of every CTA."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.checker.buffers import User, users_by_buffer
from gpusim.rules.tma import copies
from gpusim.rules.tma.agreement import disagreement
from gpusim.rules.tma.formats import BITS, MAX_BOX
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.diagnostics import Finding, errors
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep, Values
from gpusim.trace.op_rules import op_problems
from gpusim.trace.ops import shapes
from gpusim.trace.ops.effects import Deliver


class Copies:
    """An inspector of the TMA ops that have passed the checks made before a launch."""

    def __init__(self, trace: Trace, arch: Arch) -> None:
        self._copies: dict[int, _Copy] = {}
        users = users_by_buffer(trace)
        for role, op in trace.all_ops():
            shape = ops.traits(op).shape
            if shape is None or shape.mover != "tma":
                continue
            if not any(op_problems(trace, trace.roles[role], op, arch)):
                self._copies[id(op)] = _Copy(trace, op, shape, users, arch)

    @property
    def findings(self) -> list[Finding]:
        return [finding for copy in self._copies.values() for finding in copy.findings.values()]

    def watches(self, op: ops.Op) -> bool:
        return id(op) in self._copies

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        self._copies[id(op)].inspect(teams)


class _Copy:
    """Inspects one op. Of the executions that no rule tells apart, only the first is judged."""

    def __init__(
        self,
        trace: Trace,
        op: ops.Op,
        shape: shapes.Shape,
        users: dict[str, list[User]],
        arch: Arch,
    ) -> None:
        self.findings: dict[str, Finding] = {}
        self._trace = trace
        self._op = op
        self._traits = ops.traits(op)
        self._shape = shape
        self._users = users
        self._arch = arch
        self._seen: set[tuple[str, int]] = set()
        self._map: TensorMap | None = None
        self._known: list[Finding] = []
        """The findings of the descriptor itself, which have been reported already."""
        if isinstance(shape, shapes.Box | shapes.GatheredRows):
            self._map = trace.descriptors[shape.descriptor].map
            self._known = self._map.check(arch)
        if self._map and isinstance(shape, shapes.GatheredRows):  # they land as one box would
            width, _, *others = self._map.box
            self._map = replace(self._map, box=(width, min(shape.region.rows, MAX_BOX), *others))

    def inspect(self, teams: Lockstep) -> None:
        if errors(self._known):
            return
        if mask := self._op.optional("multicast"):  # even a store, which ignores it, faults on it
            self._inspect_mask(teams, teams.value(mask))
        if isinstance(self._traits.effect, Deliver):
            self._inspect_barrier(teams, self._traits.effect)
        if isinstance(self._shape, shapes.Span):
            size = teams.value(self._shape.bytes)
            self._inspect_span(teams, self._shape, size)
        else:
            size = teams.value(shapes.tile_bytes(self._shape, self._trace))
        if isinstance(self._shape, shapes.Box) and not self._shape.window:
            self._inspect_start(teams, self._shape)
        for use in self._traits.shared_uses[:1]:  # a send has the same place at both ends
            self._inspect_place(teams, use.slot, size)

    def _inspect_mask(self, teams: Lockstep, masks: Values) -> None:
        for at in _first(~copies.is_legal_mask(masks, self._trace.cluster)):
            self._report(teams, at, copies.mask_finding(masks[at]))

    def _inspect_barrier(self, teams: Lockstep, copy: Deliver) -> None:
        index = teams.value(copy.barrier.index)
        count = self._trace.barriers[copy.barrier.barriers].size
        for at in _first((index < 0) | (index >= count)):
            message = f"{copy.barrier.barriers} has no barrier {index[at]}"
            self._report(teams, at, Finding("error", "out-of-bounds", message, "wrap the index"))

    def _inspect_span(self, teams: Lockstep, span: shapes.Span, size: Values) -> None:
        tensor = self._trace.tensors.get(span.tensor or "")
        first = teams.value(span.offset) * (element_bytes(tensor.dtype) if tensor else 0)
        legal = copies.is_legal_bulk(first, size)
        if tensor:
            legal &= copies.lies_within(first, size, tensor.bytes)
        for at in _first(~legal):
            self._report(teams, at, copies.bulk_finding(first[at], size[at]))

    def _inspect_start(self, teams: Lockstep, box: shapes.Box) -> None:
        tensor_map = self._trace.descriptors[box.descriptor].map
        start = np.array([teams.value(at) for at in box.start])
        column = start[0]
        width = tensor_map.dims[0]
        at_edge = (column < width) & (column + tensor_map.box[0] > width)
        negative = (start < 0).any(axis=0)
        too_far = ~copies.is_32_bit(start).all(axis=0)
        kinds = 8 * (column % tensor_map.start_grain) + 4 * at_edge + 2 * negative + too_far
        store = self._traits.tensor is not None and self._traits.tensor.mode != "read"
        for at in self._new("start", kinds):
            for finding in tensor_map.check(self._arch, start[:, at].tolist(), store):
                self._report(teams, at, finding)

    def _inspect_place(self, teams: Lockstep, slot: ops.Slot, size: Values) -> None:
        stage = teams.value(slot.stage)
        offset = teams.value(slot.offset)
        for at in self._new("place", (size << 42) + (stage << 21) + offset):
            place = (slot.buffer, int(stage[at]), int(offset[at]))
            self._report(teams, at, self._place_finding(*place, int(size[at])))

    def _place_finding(self, name: str, stage: int, offset: int, size: int) -> Finding | None:
        buffer = self._trace.buffers[name]
        if not (
            0 <= stage < buffer.stages and copies.lies_within(offset, size, buffer.stage_bytes)
        ):
            return copies.outside_finding(name, stage, offset, size)
        start = self._trace.buffer_addresses[name] + stage * buffer.stage_bytes
        grain = shapes.alignment(self._shape)
        if not copies.is_aligned(start + offset, grain):
            return copies.misaligned_finding(name, stage, offset, start + offset, grain)
        if self._map and self._trace.conventions.buffers_are_tiles:
            return self._layout_finding(self._map, name, stage, start, offset)
        return None

    def _layout_finding(
        self, tensor_map: TensorMap, name: str, stage: int, start: int, offset: int
    ) -> Finding | None:
        """Compare where the box lands with where the buffer's other users look for it."""
        users = self._users[name]
        if all(user.op.op == self._op.op for user in users):
            return None
        buffer = self._trace.buffers[name]
        same_size = BITS[tensor_map.dtype] == 8 * element_bytes(buffer.dtype)
        if not same_size or tensor_map.interleave != "none":
            cause = f"the box and {name} differ in element size or interleave"
            return Finding("note", "coverage", f"{cause}, and were not compared")
        by_threads = any(user.use.shape.mover in ("threads", "lsu") for user in users)
        finding = disagreement(tensor_map, buffer.layout, start, offset, absolute=not by_threads)
        if finding is None:
            return None
        return replace(finding, message=f"in stage {stage} of {name}, {finding.message}")

    def _new(self, aspect: str, kinds: Values) -> Iterator[int]:
        """Yield the first team of each kind that was not seen before."""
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


def _first(wrong: NDArray[np.bool_]) -> list[int]:
    """Return the index of the first team for which something is wrong, or nothing."""
    return [int(at) for at in np.flatnonzero(wrong)[:1]]
