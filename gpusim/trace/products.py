"""The part of the builder for tensor-core work: each GPU's MMA, and Blackwell's tensor memory."""

from gpusim.trace import ops
from gpusim.trace.declarations import Declarations, require
from gpusim.trace.shared import Mbarrier, SharedTile, TmemTile
from gpusim.trace.values import Int, Value


class Products(Declarations):
    """The builder's MMAs and its ops on tensor memory.

    An MMA multiplies an (m, k) operand `a` by a (k, n) operand `b`, both of `dtype`, for the whole
    team. `b_dtype` gives `b` another type, for products that mix fp8, fp6 and fp4.
    """

    def wgmma(
        self, m: int, n: int, k: int, dtype: str, *, a: SharedTile | None = None, b: SharedTile
    ) -> Value:
        """Start Hopper's asynchronous (m, n, k) product, in the open `mma` group.

        `b` is in shared memory, and `a` is in registers unless it is given. Returns a token for
        `k.wait_for`.
        """
        operands = {"a": a and self._slot(a), "b": self._slot(b)}
        return self._token(ops.Mma, op="wgmma", m=m, n=n, k=k, dtype=dtype, **operands)

    def mma_sync(self, m: int, n: int, k: int, dtype: str, *, b_dtype: str | None = None) -> None:
        """Multiply (m, k) by (k, n) values in registers with mma.sync, and wait for the result.

        `b_dtype` is the second operand's type, if it is not `dtype`.
        """
        self._recorder.emit(ops.Mma, op="mma_sync", m=m, n=n, k=k, dtype=dtype, b_dtype=b_dtype)

    def mfma(self, m: int, n: int, k: int, dtype: str, *, b_dtype: str | None = None) -> None:
        """Multiply (m, k) by (k, n) values in registers on AMD's matrix cores.

        `b_dtype` is the second operand's type, if it is not `dtype`.
        """
        self._recorder.emit(ops.Mma, op="mfma", m=m, n=n, k=k, dtype=dtype, b_dtype=b_dtype)

    def tcgen05(
        self,
        m: int,
        n: int,
        k: int,
        dtype: str,
        *,
        a: SharedTile | TmemTile,
        b: SharedTile,
        accumulator: TmemTile,
        b_dtype: str | None = None,
        scales: TmemTile | None = None,
        pair: bool = False,
    ) -> None:
        """Start Blackwell's asynchronous product from one thread.

        `k.tcgen05_commit` signals its end.

        Args:
            m: The rows of `a` and of the accumulator.
            n: The rows of `b`, and the columns of the accumulator.
            k: The depth of the product.
            dtype: The type of the operands.
            a: The first operand, in shared or in tensor memory.
            b: The second operand.
            accumulator: The columns of tensor memory that the product is added to.
            b_dtype: The type of `b`, if it is not `dtype`.
            scales: The scale factors of a block-scaled product.
            pair: Whether an even rank issues it for itself and the next CTA. Each then holds half
                of the rows of `a`, of `b` and of the accumulator.
        """
        source = (
            {"a_columns": self._columns(a)} if isinstance(a, TmemTile) else {"a": self._slot(a)}
        )
        self._recorder.emit(
            ops.Mma,
            op="tcgen05",
            m=m,
            n=n,
            k=k,
            dtype=dtype,
            b_dtype=b_dtype,
            **source,
            b=self._slot(b),
            accumulator=self._columns(accumulator),
            scales=scales and self._columns(scales),
            pair=pair,
        )

    def tcgen05_commit(self, barrier: Mbarrier, *, multicast: Int = 0) -> None:
        """Arrive on a barrier when this team's earlier tcgen05 MMAs and copies have ended.

        `multicast` has a bit for each cluster rank to arrive in, and 0 means this CTA alone.
        """
        self._recorder.emit(ops.MmaCommit, barrier=self._barrier(barrier), multicast=multicast)

    def tmem_alloc(self, tile: TmemTile, *, pair: bool = False) -> None:
        """Take an allocation of tensor memory, waiting until the SM has the columns.

        They are rounded up to a power of two, from 32. With `pair`, both CTAs of a pair must do so.
        """
        self._lease("tmem_alloc", tile, pair)

    def tmem_free(self, tile: TmemTile, *, pair: bool = False) -> None:
        """Give an allocation of tensor memory back. With `pair`, both CTAs of a pair must do so."""
        self._lease("tmem_free", tile, pair)

    def tmem_load(self, tile: TmemTile) -> Value:
        """Read columns into registers, each warp its 32 lanes. Returns a token for `k.wait_for`."""
        return self._token(ops.TmemTransfer, op="tmem_load", columns=self._columns(tile))

    def tmem_store(self, tile: TmemTile) -> Value:
        """Write registers to columns, each warp its 32 lanes. Returns a token for `k.wait_for`."""
        return self._token(ops.TmemTransfer, op="tmem_store", columns=self._columns(tile))

    def tmem_copy(self, to: TmemTile, source: SharedTile, *, pair: bool = False) -> None:
        """Copy a stage of shared memory to tensor memory, ahead of this team's later MMAs.

        This is tcgen05.cp. With `pair`, an even rank issues it for itself and the next CTA.
        """
        places = {"columns": self._columns(to), "shared": self._slot(source)}
        self._recorder.emit(ops.TmemTransfer, op="tmem_copy", **places, pair=pair)

    def _lease(self, op: str, tile: TmemTile, pair: bool) -> None:
        require(tile, TmemTile, "a tile from k.tmem")
        self._recorder.emit(ops.TmemLease, op=op, allocation=tile.name, pair=pair)

    def _columns(self, tile: TmemTile) -> ops.Columns:
        require(tile, TmemTile, "a tile from k.tmem")
        fields = {"allocation": tile.name, "first": tile.first, "count": tile.columns}
        return self._recorder.make(ops.Columns, **fields)
