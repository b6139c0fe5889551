"""The part of the builder with which a kernel declares its launch and its memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpusim.layout import Layout, LayoutLike, as_layout
from gpusim.layout.tiles import as_memory
from gpusim.rules.tma.formats import SMEM_ALIGNMENT
from gpusim.support.diagnostics import InputError
from gpusim.trace import ops
from gpusim.trace.control import ControlFlow
from gpusim.trace.model import Role, Trace
from gpusim.trace.resources import Barriers, Buffer, Descriptor, Tensor, Writes
from gpusim.trace.shared import (
    Mbarrier,
    SharedTile,
    TmemTile,
    swizzle_period,
    tile_layout,
)
from gpusim.trace.tensors import GlobalTensor
from gpusim.trace.values import Value, extents


class Declarations(ControlFlow):
    """The builder's launch shape, tensors, buffers, mbarriers and tensor memory."""

    def __init__(
        self,
        name: str,
        grid: int | Sequence[int],
        *,
        warps: int | None = None,
        cluster: int = 1,
        registers: int = 32,
        smem_bytes: int | None = None,
        warp_size: int = 32,
        triggers: bool = False,
    ) -> None:
        """Start describing a launch.

        Args:
            name: The kernel's name in results and findings.
            grid: The number of CTAs, or their numbers along up to three axes.
            warps: The warps in a CTA. By default, those of all roles, or 4 if there are no roles.
            cluster: The CTAs in a cluster. They are neighbours along x.
            registers: The registers that each thread is launched with.
            smem_bytes: The shared memory that a CTA asks for. By default, that of the declared
                buffers and mbarriers.
            warp_size: The threads in a warp, which is used only to size local memory.
            triggers: Whether each CTA executes `griddepcontrol.launch_dependents`. That slows
                their dispatch.
        """
        super().__init__(4 if warps is None else warps)
        self._asked_warps = warps
        self.registers = registers
        self.warp_size = warp_size
        axes = extents("the grid", grid)
        self.grid = axes + (1,) * (3 - len(axes))
        self._launch = {
            "name": name,
            "grid": self.grid,
            "cluster": cluster,
            "registers": registers,
            "smem_bytes": smem_bytes,
            "triggers": triggers,
        }
        self._tensors: dict[str, Tensor] = {}
        self._descriptors: dict[str, Descriptor] = {}
        self._buffers: dict[str, Buffer] = {}
        self._barriers: dict[str, Barriers] = {}
        self._tmem: dict[str, int] = {}
        self.block_ids = tuple(Value(self._recorder, register) for register in ops.BLOCK)
        self.block_id = self.block_ids[0]
        self.cluster_rank = Value(self._recorder, ops.CLUSTER_RANK)

    def trace(self) -> Trace:
        """Return the launch as described so far.

        Raises:
            InputError: If the description is incomplete or contradicts itself.
        """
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
            tmem=self._tmem,
            roles=roles,
        )

    def tensor(
        self, name: str, shape: int | Sequence[int] | Layout, dtype: str, writes: Writes = "whole"
    ) -> GlobalTensor:
        """Declare a tensor in global memory, and return a handle that makes its tiles.

        Args:
            name: The tensor's name. Launches of one workload share tensors of the same name.
            shape: The sizes of a row-major tensor, or a layout for any other.
            dtype: The type of its elements, such as "bf16".
            writes: What `check` expects if it is an output: "whole" for each element once,
                "partial" for some elements once, or "accumulated" for any element any number of
                times.
        """
        has_gaps = isinstance(shape, Layout) and shape.size < shape.cosize and writes == "whole"
        return self._tensor(name, shape, dtype, writes="partial" if has_gaps else writes)

    def table(self, name: str, values: ArrayLike, dtype: str = "int32") -> GlobalTensor:
        """Declare a tensor whose values steer the kernel, such as a page table or lengths.

        Indexing the handle that is returned loads a value, and `peek` reads one at no cost.

        Args:
            name: The tensor's name.
            values: A rectangular array of whole numbers.
            dtype: The type in which the kernel would load them.
        """
        try:
            shape = np.shape(values)
        except ValueError:
            raise InputError(f"table {name}: its rows must have one length; pad them") from None
        return self._tensor(name, shape, dtype, values=values)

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
        """Declare a buffer of tiles in shared memory. `buffer[s]` is its stage s.

        Args:
            name: The buffer's name.
            shape: The sizes of one tile, which is row-major unless `swizzle` or `layout` is given.
            dtype: The type of its elements.
            stages: The number of tiles.
            swizzle: The span in bytes of TMA's swizzle, 32, 64 or 128; or 0 for none.
            layout: Any other layout of the tile.
            alignment: The alignment of the first stage in bytes. By default, 128 B or the period of
                the swizzle, whichever is more.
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
        """Declare `size` mbarriers, each of whose phases ends after `count` arrivals.

        Index the handle that is returned to pick one.
        """
        self._declare(self._barriers, name, self._recorder.make(Barriers, size=size, count=count))
        return Mbarrier(name)

    def tmem(self, name: str, columns: int, stages: int = 1) -> TmemTile:
        """Declare an allocation of tensor memory, of `stages` tiles that each have `columns`.

        `k.tmem_alloc` then takes it, and `tile[s]` is its stage s.
        """
        self._declare(self._tmem, name, math.prod(extents(name, (columns, stages))))
        return TmemTile(name, columns)

    def _tensor(
        self, name: str, shape: int | Sequence[int] | Layout, dtype: str, **fields: Any
    ) -> GlobalTensor:
        layout = shape if isinstance(shape, Layout) else Layout.row_major(extents(name, shape))
        tensor = self._recorder.make(Tensor, dtype=dtype, elements=layout.cosize, **fields)
        self._declare(self._tensors, name, tensor)
        return GlobalTensor(name, dtype, layout, self._recorder, self._descriptors)

    def _declare(self, known: dict[str, Any], name: str, thing: object) -> None:
        if name in known:
            raise InputError(f"{name!r} is declared twice")
        known[name] = thing

    def _slot(self, tile: SharedTile) -> ops.Slot:
        require(tile, SharedTile, "a tile from k.shared")
        return self._recorder.make(ops.Slot, buffer=tile.name, stage=tile.stage, offset=tile.offset)

    def _barrier(self, barrier: Mbarrier) -> ops.BarrierRef:
        require(barrier, Mbarrier, "a barrier from k.mbarriers")
        return self._recorder.make(ops.BarrierRef, barriers=barrier.name, index=barrier.index)

    def _token(self, kind: Callable[..., ops.Op], /, **fields: Any) -> Value:
        """Emit an op that sets a token, and return the token."""
        token = self._recorder.new_register()
        self._recorder.emit(kind, token=token, **fields)
        return Value(self._recorder, token)


def require(value: object, kind: type, what: str) -> None:
    """Raise InputError, saying `what` was expected, unless the value is of this kind."""
    if not isinstance(value, kind):
        raise InputError(f"expected {what}, not {type(value).__name__}")
