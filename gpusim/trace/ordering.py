"""The part of the builder that orders a kernel's work: waits, barriers and fences."""

from typing import Any, Literal, get_args

from gpusim.support.diagnostics import unknown
from gpusim.trace import ops
from gpusim.trace.declarations import Declarations, require
from gpusim.trace.shared import Mbarrier
from gpusim.trace.values import Int, Value


class Ordering(Declarations):
    """The builder's waits for tokens and groups, its mbarriers, its barriers and its fences."""

    def wait_for(self, *tokens: Int) -> None:
        """Wait until the operations that returned these tokens have finished.

        To wait for one in a later trip of a loop, carry its token in a `k.var`.
        """
        for token in tokens:
            require(token, Value, "a token from k.load, k.atomic, k.wgmma or k.tmem_load")
            self._recorder.emit(ops.Await, token=token)

    def commit(self, queue: ops.Queue) -> None:
        """Close the open group of a queue, "cp_async", "mma" or "bulk", for `k.wait_group`."""
        self._recorder.emit(ops.Commit, queue=queue)

    def wait_group(self, queue: ops.Queue, pending: int = 0, *, read: bool = False) -> None:
        """Wait for the committed groups of a queue to finish.

        Args:
            queue: "cp_async", "mma" or "bulk".
            pending: The number of the newest groups that may stay unfinished.
            read: For bulk groups, whether to wait only until their sources may be reused.
        """
        self._recorder.emit(ops.WaitGroup, queue=queue, pending=pending, read=read)

    def waitcnt(self, *, vm: int | None = None, lgkm: int | None = None) -> None:
        """Wait as AMD's s_waitcnt does. A count that is not given is not waited for.

        Args:
            vm: The global-memory instructions that each wave may leave pending.
            lgkm: The LDS instructions that each wave may leave pending.
        """
        self._recorder.emit(ops.WaitCount, vm=vm, lgkm=lgkm)

    def arrive(
        self,
        barrier: Mbarrier,
        *,
        by: ops.Arriver = "team",
        cta: Int = ops.OWN_CTA,
        after_cp_async: bool = False,
    ) -> None:
        """Arrive on an mbarrier.

        Args:
            barrier: The mbarrier.
            by: Who arrives: "team" for one thread, "warp" for one of each warp, or "thread" for
                every thread.
            cta: The cluster rank of the CTA whose mbarrier it is. By default, this CTA's own.
            after_cp_async: Whether the arrival happens only when the team's earlier cp.asyncs have
                landed. The team itself goes on.
        """
        if by not in get_args(ops.Arriver):
            raise unknown("arriver", by, get_args(ops.Arriver))
        self._arrive(barrier, by=by, cta=cta, after_cp_async=after_cp_async)

    def expect_tx(self, barrier: Mbarrier, size_bytes: Int, *, cta: Int = ops.OWN_CTA) -> None:
        """Make an mbarrier's phase wait for so many more bytes, without arriving on it.

        `cta` is the cluster rank of the CTA whose mbarrier it is; by default, this CTA's own.
        """
        self._arrive(barrier, count=0, tx=size_bytes, cta=cta)

    def arrive_expect_tx(
        self, barrier: Mbarrier, size_bytes: Int, *, cta: Int = ops.OWN_CTA
    ) -> None:
        """Do `expect_tx`, and then arrive on the same mbarrier once for the team."""
        self._arrive(barrier, tx=size_bytes, cta=cta)

    def wait(self, barrier: Mbarrier, parity: Int, *, diverged: bool = False) -> None:
        """Wait until a phase of an mbarrier is over.

        Args:
            barrier: The mbarrier.
            parity: The phase's parity, 0 or 1. On a new mbarrier a wait for 1 passes at once.
            diverged: Whether a lone thread waits, as under `if (threadIdx.x == 0)`. It then wakes
                more slowly.
        """
        reference = self._barrier(barrier)
        self._recorder.emit(ops.Wait, barrier=reference, parity=parity, diverged=diverged)

    def sync(self, barrier: int = 0, warps: int = 0, *, wait: bool = True) -> None:
        """Meet other warps at a named barrier. With no arguments this is `__syncthreads`.

        Args:
            barrier: The barrier's number, from 0 to 15.
            warps: The number of warps that meet, or 0 for all that are still running.
            wait: Whether to wait for the others. If not, the team only arrives.
        """
        self._recorder.emit(ops.Sync, barrier=barrier, warps=warps, wait=wait)

    def cluster_sync(
        self, *, arrive: bool = True, wait: bool = True, relaxed: bool = False
    ) -> None:
        """Meet all warps of the cluster, or do one half of that.

        Args:
            arrive: Whether to arrive at the cluster's barrier.
            wait: Whether to wait until all warps have arrived.
            relaxed: Whether the arrival orders no earlier reads or writes, which makes it cheaper.
        """
        if arrive and not relaxed:
            self._recorder.emit(ops.Fence, kind="cluster")
        if arrive:
            self._recorder.emit(ops.ClusterSync, op="cluster_arrive")
        if wait:
            self._recorder.emit(ops.ClusterSync, op="cluster_wait")

    def fence(self, kind: Literal["proxy_async", "mbarrier_init"] = "proxy_async") -> None:
        """Order earlier writes before what follows.

        Args:
            kind: "proxy_async" orders the threads' accesses to shared memory before later TMA
                copies and MMAs. "mbarrier_init" publishes new mbarriers to the cluster.
        """
        self._recorder.emit(ops.Fence, kind=kind)

    def _arrive(self, barrier: Mbarrier, **fields: Any) -> None:
        self._recorder.emit(ops.Arrive, barrier=self._barrier(barrier), **fields)
