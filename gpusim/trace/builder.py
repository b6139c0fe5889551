"""The builder: calls that read like a kernel, and leave a Trace."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from gpusim.diagnostics import InputError, unknown
from gpusim.layout import AnyLayout, Layout, LayoutLike, as_layout
from gpusim.layout.tiles import as_memory
from gpusim.rules.banks import shared_instruction
from gpusim.rules.tma.formats import SMEM_ALIGNMENT
from gpusim.trace import ops
from gpusim.trace.control import ControlFlow
from gpusim.trace.model import Barriers, Buffer, Descriptor, Role, Tensor, Trace
from gpusim.trace.shared import (
    Mbarrier,
    SharedTile,
    matrix_lanes,
    row_lanes,
    swizzle_period,
    tile_layout,
)
from gpusim.trace.tensors import MAX_LANE_BYTES, Coordinate, GlobalTensor, MapHandle, Tile
from gpusim.trace.values import Int, Value, extents

LOCAL = "local memory"
WARP = 32


class Kernel(ControlFlow):
    """Describes one launch. Without roles, all `warps` (by default 4) act as one team."""

    def __init__(
        self,
        name: str,
        grid: int | Sequence[int],
        *,
        warps: int | None = None,
        cluster: int = 1,
        registers: int = 32,
        smem_bytes: int | None = None,
    ) -> None:
        super().__init__(4 if warps is None else warps)
        self._asked_warps, self.registers = warps, registers
        axes = extents("the grid", grid)
        self.grid = axes + (1,) * (3 - len(axes))
        self._launch = {
            "name": name,
            "grid": self.grid,
            "cluster": cluster,
            "registers": registers,
            "smem_bytes": smem_bytes,
        }
        self._tensors: dict[str, Tensor] = {}
        self._descriptors: dict[str, Descriptor] = {}
        self._buffers: dict[str, Buffer] = {}
        self._barriers: dict[str, Barriers] = {}
        self.block_ids = tuple(Value(self._recorder, register) for register in ops.BLOCK)
        self.block_id = self.block_ids[0]
        self.cluster_rank = Value(self._recorder, ops.CLUSTER_RANK)

    def trace(self) -> Trace:
        make = self._recorder.make
        shapes = self._roles or {"main": (self._default_warps, self._default_warps, None)}
        total = sum(warps for warps, _, _ in shapes.values())
        if self._asked_warps not in (None, total):
            raise InputError(
                f"the kernel has warps={self._asked_warps}, but its roles have {total}"
            )
        self._require_entered()
        roles = {
            name: make(
                Role, warps=warps, team=team, registers=own, program=self._recorder.program(name)
            )
            for name, (warps, team, own) in shapes.items()
        }
        return make(
            Trace,
            **self._launch,
            tensors=self._tensors,
            descriptors=self._descriptors,
            buffers=self._buffers,
            barriers=self._barriers,
            roles=roles,
        )

    # Memory

    def tensor(self, name: str, shape: int | Sequence[int] | Layout, dtype: str) -> GlobalTensor:
        """A tensor in global memory: row-major for a shape, else as the layout says."""
        return self._tensor(name, shape, dtype, None)

    def table(self, name: str, values: ArrayLike, dtype: str = "int32") -> GlobalTensor:
        """A tensor whose values steer the kernel: a page table, lengths, indices."""
        try:
            shape = np.shape(values)
        except ValueError:
            raise InputError(f"table {name}: its rows must have one length; pad them") from None
        return self._tensor(name, shape, dtype, values)

    def shared(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        stages: int = 1,
        *,
        swizzle: int = 0,
        layout: LayoutLike | None = None,
        alignment: int | None = None,
    ) -> SharedTile:
        """Tiles in shared memory: row-major, TMA-swizzled over `swizzle` bytes, or by `layout`.

        By default the first stage is aligned to 128 B, and to its swizzle's period.
        """
        if layout is not None and swizzle:
            raise InputError(f"{name}: give a swizzle or a layout, not both")
        shape = extents(name, shape)
        layout = as_memory(as_layout(layout or tile_layout(shape, dtype, swizzle), shape, dtype))
        alignment = alignment or max(SMEM_ALIGNMENT, swizzle_period(layout, dtype))
        fields = {"dtype": dtype, "layout": layout, "stages": stages, "alignment": alignment}
        self._declare(self._buffers, name, self._recorder.make(Buffer, **fields))
        if layout.size < math.prod(shape):
            raise InputError(f"{name}: the layout {layout} is smaller than the shape {shape}")
        return SharedTile(name, shape, dtype)

    def mbarriers(self, name: str, size: int = 1, count: int = 1) -> Mbarrier:
        """`size` mbarriers, each of whose phases ends after `count` arrivals."""
        self._declare(self._barriers, name, self._recorder.make(Barriers, size=size, count=count))
        return Mbarrier(name)

    # Loads and stores by the team's threads

    def load(self, tile: Tile, lane_bytes: int | None = None, cached: bool = True) -> Value:
        """Load to registers, through L1 if `cached`. Returns a token for `k.wait_for`."""
        return self._token(ops.GlobalAccess, **_access("load", tile, lane_bytes), cached=cached)

    def store(self, tile: Tile, lane_bytes: int | None = None) -> None:
        self._recorder.emit(ops.GlobalAccess, **_access("store", tile, lane_bytes))

    def atomic(self, tile: Tile, lane_bytes: int = 4) -> Value:
        """Read, modify and write in L2. The token stands for the old values."""
        return self._token(ops.GlobalAccess, **_access("atomic", tile, lane_bytes))

    def cp_async(self, to: SharedTile, tile: Tile, lane_bytes: int | None = None) -> None:
        """Copy to shared memory in the open `cp_async` group. Under 16 B a lane, L1 caches it."""
        fields = _access("cp_async", tile, lane_bytes)
        fields |= {"aligned": True, "cached": fields["lane_bytes"] < MAX_LANE_BYTES}
        self._recorder.emit(ops.GlobalAccess, **fields, shared=self._slot(to))

    def local_load(self, words: int) -> Value:
        """Each thread reads 32-bit words of spills or of a local array. Returns a token."""
        return self._token(ops.GlobalAccess, **self._local("load", words))

    def local_store(self, words: int) -> None:
        self._recorder.emit(ops.GlobalAccess, **self._local("store", words))

    def shared_access(
        self,
        instruction: str,
        tile: SharedTile,
        lanes: AnyLayout | None = None,
        *,
        cta: Int = ops.OWN_CTA,
    ) -> None:
        """`ld.b32`, `st.b128`, `ldmatrix.x4`... over a tile, here or in cluster rank `cta`.

        `lanes` maps lane + 32 * instruction to the index of the element that the lane starts at,
        the tile's first dimension varying fastest. By default the team covers the tile once.
        """
        kind = shared_instruction(instruction)
        slot = self._slot(tile)
        lanes = lanes or (matrix_lanes(tile) if kind.lanes else row_lanes(tile, kind.lane_bytes))
        self._recorder.emit(
            ops.SharedAccess, instruction=instruction, shared=slot, lanes=lanes, cta=cta
        )

    # The TMA engine

    def tma_load(
        self,
        to: SharedTile,
        source: MapHandle,
        start: Sequence[Int],
        *,
        barrier: Mbarrier,
        multicast: Int = 0,
    ) -> None:
        """Copy a box. `multicast` has a bit for each cluster rank that is to receive it."""
        signal = self._barrier(barrier)
        self._tensor_copy("tma_load", to, source, start, barrier=signal, multicast=multicast)

    def tma_store(
        self, to: MapHandle, start: Sequence[Int], source: SharedTile, *, reduce: bool = False
    ) -> None:
        """Copy a box out, or add it to what is there, in the open `bulk` group."""
        self._tensor_copy("tma_reduce" if reduce else "tma_store", source, to, start)

    def bulk_load(
        self,
        to: SharedTile,
        source: GlobalTensor,
        start: Coordinate,
        size_bytes: Int,
        *,
        barrier: Mbarrier,
        multicast: Int = 0,
    ) -> None:
        """Copy contiguous bytes, with no descriptor."""
        place = {"tensor": source.name, "offset": source.layout(start), "multicast": multicast}
        self._bulk_copy("bulk_load", to, size_bytes, barrier=self._barrier(barrier), **place)

    def bulk_store(
        self, to: GlobalTensor, start: Coordinate, source: SharedTile, size_bytes: Int
    ) -> None:
        self._bulk_copy("bulk_store", source, size_bytes, tensor=to.name, offset=to.layout(start))

    def bulk_send(self, tile: SharedTile, size_bytes: Int, *, cta: Int, barrier: Mbarrier) -> None:
        """Copy from this CTA's shared memory to cluster rank `cta`, finishing on its barrier."""
        signal = self._barrier(barrier)
        self._bulk_copy("bulk_send", tile, size_bytes, barrier=signal, multicast=1 << cta)

    # Arithmetic

    def wgmma(
        self, m: int, n: int, k: int, dtype: str, *, a: SharedTile | None = None, b: SharedTile
    ) -> Value:
        """An asynchronous product in the open `mma` group; `a` defaults to registers."""
        operands = {"a": a and self._slot(a), "b": self._slot(b)}
        return self._token(ops.Mma, op="wgmma", m=m, n=n, k=k, dtype=dtype, **operands)

    def mma_sync(self, m: int, n: int, k: int, dtype: str) -> None:
        """A product of registers, which the team waits for."""
        self._recorder.emit(ops.Mma, op="mma_sync", m=m, n=n, k=k, dtype=dtype)

    def compute(self, elements: int, *, chained: bool = False, **counts: float) -> None:
        """`k.compute(64 * 64, exp=1, multiply=2)`: operations on each element of a tile.

        With `chained`, each of a thread's operations waits for the one before.
        """
        for name in counts:
            if name not in get_args(ops.Math):
                raise unknown("operation", name, get_args(ops.Math))
        self._recorder.emit(ops.Compute, elements=elements, counts=counts, chained=chained)

    def shuffle(self, values: int = 1, steps: int = 1) -> None:
        """`steps` dependent rounds in which each thread exchanges `values` registers."""
        self._recorder.emit(ops.Shuffle, values=values, steps=steps)

    def delay(self, cycles: Int) -> None:
        self._recorder.emit(ops.Delay, cycles=cycles)

    # Order

    def wait_for(self, *tokens: Int) -> None:
        for token in tokens:
            _require(token, Value, "a token from k.load, k.atomic or k.wgmma")
            self._recorder.emit(ops.Await, token=token)

    def commit(self, queue: ops.Queue) -> None:
        """Close the open group of `cp_async`, `mma` or `bulk` operations."""
        self._recorder.emit(ops.Commit, queue=queue)

    def wait_group(self, queue: ops.Queue, pending: int = 0, *, read: bool = False) -> None:
        """Wait for all but the newest `pending` groups; with `read`, only for their sources."""
        self._recorder.emit(ops.WaitGroup, queue=queue, pending=pending, read=read)

    def arrive(
        self,
        barrier: Mbarrier,
        *,
        by: ops.Arriver = "team",
        cta: Int = ops.OWN_CTA,
        after_cp_async: bool = False,
    ) -> None:
        """Arrive once for the team, for each warp or for each thread; `cta` is a cluster rank."""
        if by not in get_args(ops.Arriver):
            raise unknown("arriver", by, get_args(ops.Arriver))
        self._arrive(barrier, by=by, cta=cta, after_cp_async=after_cp_async)

    def expect_tx(self, barrier: Mbarrier, size_bytes: Int, *, cta: Int = ops.OWN_CTA) -> None:
        self._arrive(barrier, count=0, tx=size_bytes, cta=cta)

    def arrive_expect_tx(
        self, barrier: Mbarrier, size_bytes: Int, *, cta: Int = ops.OWN_CTA
    ) -> None:
        self._arrive(barrier, tx=size_bytes, cta=cta)

    def wait(self, barrier: Mbarrier, parity: Int, *, diverged: bool = False) -> None:
        """Wait until the phase of that parity is over. A new barrier passes parity 1.

        A lone thread under `if (threadIdx.x == 0)` is `diverged`, and wakes more slowly.
        """
        reference = self._barrier(barrier)
        self._recorder.emit(ops.Wait, barrier=reference, parity=parity, diverged=diverged)

    def sync(self, barrier: int = 0, warps: int = 0, *, wait: bool = True) -> None:
        """A named barrier of `warps` warps; by default `__syncthreads`."""
        self._recorder.emit(ops.Sync, barrier=barrier, warps=warps, wait=wait)

    def cluster_sync(
        self, *, arrive: bool = True, wait: bool = True, relaxed: bool = False
    ) -> None:
        """The barrier of all warps in the cluster, or one half of it.

        A `relaxed` arrival is cheaper, since it publishes no earlier writes.
        """
        if arrive and not relaxed:
            self._recorder.emit(ops.Fence, kind="cluster")
        if arrive:
            self._recorder.emit(ops.ClusterSync, op="cluster_arrive")
        if wait:
            self._recorder.emit(ops.ClusterSync, op="cluster_wait")

    def fence(self, kind: Literal["proxy_async", "mbarrier_init"] = "proxy_async") -> None:
        self._recorder.emit(ops.Fence, kind=kind)

    def _tensor(
        self, name: str, shape: int | Sequence[int] | Layout, dtype: str, values: ArrayLike | None
    ) -> GlobalTensor:
        layout = shape if isinstance(shape, Layout) else Layout.row_major(extents(name, shape))
        tensor = self._recorder.make(Tensor, dtype=dtype, elements=layout.cosize, values=values)
        self._declare(self._tensors, name, tensor)
        return GlobalTensor(name, dtype, layout, self._recorder, self._descriptors)

    def _local(self, op: str, words: int) -> dict[str, Any]:
        size = extents("local memory", words)[0] * self.team_warps * WARP
        room = max(size, self._tensors[LOCAL].elements if LOCAL in self._tensors else 0)
        self._tensors[LOCAL] = self._recorder.make(
            Tensor, dtype="uint32", elements=room, local=True
        )
        frame = GlobalTensor(LOCAL, "uint32", Layout(room, 1), self._recorder, {})
        return _access(op, frame.tile(0, size), 4) | {"cached": True}

    def _declare(self, known: dict[str, Any], name: str, thing: object) -> None:
        if name in known:
            raise InputError(f"{name!r} is declared twice")
        known[name] = thing

    def _slot(self, tile: SharedTile) -> ops.Slot:
        _require(tile, SharedTile, "a tile from k.shared")
        return self._recorder.make(ops.Slot, buffer=tile.name, stage=tile.stage, offset=tile.offset)

    def _barrier(self, barrier: Mbarrier) -> ops.BarrierRef:
        _require(barrier, Mbarrier, "a barrier from k.mbarriers")
        return self._recorder.make(ops.BarrierRef, barriers=barrier.name, index=barrier.index)

    def _token(self, kind: type[ops.GlobalAccess | ops.Mma], /, **fields: Any) -> Value:
        token = self._recorder.new_register()
        self._recorder.emit(kind, token=token, **fields)
        return Value(self._recorder, token)

    def _arrive(self, barrier: Mbarrier, **fields: Any) -> None:
        self._recorder.emit(ops.Arrive, barrier=self._barrier(barrier), **fields)

    def _tensor_copy(
        self, op: str, tile: SharedTile, handle: MapHandle, start: Sequence[Int], **fields: Any
    ) -> None:
        _require(handle, MapHandle, "a descriptor from tensor.tensor_map(box)")
        at = tuple(self._recorder.operand(coordinate) for coordinate in reversed(start))
        slot = self._slot(tile)
        self._recorder.emit(
            ops.TensorCopy, op=op, descriptor=handle.name, start=at, shared=slot, **fields
        )

    def _bulk_copy(self, op: str, tile: SharedTile, size_bytes: Int, **fields: Any) -> None:
        slot = self._slot(tile)
        self._recorder.emit(ops.BulkCopy, op=op, shared=slot, bytes=size_bytes, **fields)


def _access(op: str, tile: Tile, lane_bytes: int | None) -> dict[str, Any]:
    _require(tile, Tile, "a region from tensor.tile(...) or tensor.gather(...)")
    lanes = {"lane_bytes": lane_bytes or tile.lane_bytes, "aligned": lane_bytes is not None}
    return {"op": op, "region": tile.region, **lanes}


def _require(value: object, kind: type, what: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"expected {what}, not {type(value).__name__}")
