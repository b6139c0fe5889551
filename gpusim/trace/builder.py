"""The builder: calls that read like a kernel, and leave a Trace."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

from gpusim.layout import AnyLayout, Layout
from gpusim.rules.banks import shared_instruction
from gpusim.support.diagnostics import InputError, unknown
from gpusim.trace import ops
from gpusim.trace.declarations import require
from gpusim.trace.products import Products
from gpusim.trace.resources import LOCAL, Tensor
from gpusim.trace.shared import (
    Mbarrier,
    SharedTile,
    matrix_lanes,
    row_lanes,
)
from gpusim.trace.tensors import MAX_LANE_BYTES, Coordinate, GlobalTensor, MapHandle, Tile
from gpusim.trace.values import Int, Value, combine, current, extents


class Kernel(Products):
    """Describes one launch. Without roles, all `warps` (by default 4) act as one team.

    `warp_size` only sizes local memory: a warp always has as many threads as the GPU gives it.
    """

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

    def lds_load(self, to: SharedTile, tile: Tile, lane_bytes: int = 4) -> None:
        """Load straight to AMD's LDS. `k.waitcnt(vm=...)` waits for it."""
        fields = _access("lds_load", tile, lane_bytes) | {"cached": True}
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
        """`ld.b32`, `ldmatrix.x4`, `ds_read_b128`... over a tile, here or in cluster rank `cta`.

        `lanes` maps lane + warp size * instruction to the index of the element that the lane
        starts at, the tile's first dimension varying fastest. By default the team covers it once.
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
        pair: bool = False,
    ) -> None:
        """Copy a box. `multicast` has a bit for each cluster rank that is to receive it.

        With `pair` the bytes count on the barrier of the pair's leader, the even rank.
        """
        signal = {"barrier": self._barrier(barrier), "multicast": multicast, "pair": pair}
        self._tensor_copy("tma_load", to, source, start, **signal)

    def tma_gather(
        self,
        to: SharedTile,
        source: MapHandle,
        rows: int,
        at: Callable[[Any], Int],
        column: Int,
        *,
        barrier: Mbarrier,
    ) -> None:
        """gather4, four rows at a time: the one-row box at `column` of each row `at(r)`.

        Rows outside the tensor are filled, and count on the barrier like the others.
        """
        require(source, MapHandle, "a descriptor from tensor.tensor_map(box)")
        if len(shape := source.tensor.shape) != 2:
            raise InputError(f"gather4 needs a 2-D tensor, not one of shape {shape}")
        column = current(column)
        chosen = list[Int]()

        def start(r: Value) -> Coordinate:
            chosen.append(at(r))
            return chosen[0], column

        def width(_: Value) -> Int:
            return (shape[1] - column) * combine("<=", 0, chosen[0]) * (chosen[0] < shape[0])

        region = source.tensor.gather(rows, start, source.map.box[0], valid_columns=width).region
        self._recorder.emit(
            ops.TensorGather,
            descriptor=source.name,
            region=region,
            shared=self._slot(to),
            barrier=self._barrier(barrier),
        )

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
            require(token, Value, "a token from k.load, k.atomic, k.wgmma or k.tmem_load")
            self._recorder.emit(ops.Await, token=token)

    def commit(self, queue: ops.Queue) -> None:
        """Close the open group of `cp_async`, `mma` or `bulk` operations."""
        self._recorder.emit(ops.Commit, queue=queue)

    def wait_group(self, queue: ops.Queue, pending: int = 0, *, read: bool = False) -> None:
        """Wait for all but the newest `pending` groups; with `read`, only for their sources."""
        self._recorder.emit(ops.WaitGroup, queue=queue, pending=pending, read=read)

    def waitcnt(self, *, vm: int | None = None, lgkm: int | None = None) -> None:
        """AMD's s_waitcnt: leave each wave at most so many global or LDS instructions pending."""
        self._recorder.emit(ops.WaitCount, vm=vm, lgkm=lgkm)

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

    def _local(self, op: str, words: int) -> dict[str, Any]:
        size = extents("local memory", words)[0] * self.team_warps * self.warp_size
        room = max(size, self._tensors[LOCAL].elements if LOCAL in self._tensors else 0)
        self._tensors[LOCAL] = self._recorder.make(
            Tensor, dtype="uint32", elements=room, local=True
        )
        frame = GlobalTensor(LOCAL, "uint32", Layout(room, 1), self._recorder, {})
        return _access(op, frame.tile(0, size), 4) | {"cached": True}

    def _arrive(self, barrier: Mbarrier, **fields: Any) -> None:
        self._recorder.emit(ops.Arrive, barrier=self._barrier(barrier), **fields)

    def _tensor_copy(
        self, op: str, tile: SharedTile, handle: MapHandle, start: Sequence[Int], **fields: Any
    ) -> None:
        require(handle, MapHandle, "a descriptor from tensor.tensor_map(box)")
        at = tuple(self._recorder.operand(coordinate) for coordinate in reversed(start))
        slot = self._slot(tile)
        self._recorder.emit(
            ops.TensorCopy, op=op, descriptor=handle.name, start=at, shared=slot, **fields
        )

    def _bulk_copy(self, op: str, tile: SharedTile, size_bytes: Int, **fields: Any) -> None:
        slot = self._slot(tile)
        self._recorder.emit(ops.BulkCopy, op=op, shared=slot, bytes=size_bytes, **fields)


def _access(op: str, tile: Tile, lane_bytes: int | None) -> dict[str, Any]:
    require(tile, Tile, "a region from tensor.tile(...) or tensor.gather(...)")
    lanes = {"lane_bytes": lane_bytes or tile.lane_bytes, "aligned": lane_bytes is not None}
    return {"op": op, "region": tile.region, **lanes}
