"""The builder's tensor-core work: each GPU's MMA, and Blackwell's tensor memory."""

from gpusim.trace import ops
from gpusim.trace.declarations import Declarations, require
from gpusim.trace.shared import Mbarrier, SharedTile, TmemTile
from gpusim.trace.values import Int, Value


class Products(Declarations):
    """`b_dtype` is for products that mix fp8, fp6 and fp4."""

    def wgmma(
        self, m: int, n: int, k: int, dtype: str, *, a: SharedTile | None = None, b: SharedTile
    ) -> Value:
        """An asynchronous product in the open `mma` group; `a` defaults to registers."""
        operands = {"a": a and self._slot(a), "b": self._slot(b)}
        return self._token(ops.Mma, op="wgmma", m=m, n=n, k=k, dtype=dtype, **operands)

    def mma_sync(self, m: int, n: int, k: int, dtype: str, *, b_dtype: str | None = None) -> None:
        """A product of registers, which the team waits for."""
        self._recorder.emit(ops.Mma, op="mma_sync", m=m, n=n, k=k, dtype=dtype, b_dtype=b_dtype)

    def mfma(self, m: int, n: int, k: int, dtype: str, *, b_dtype: str | None = None) -> None:
        """The same on AMD's matrix cores."""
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
        """An asynchronous product that one thread issues; `k.tcgen05_commit` signals its end.

        With `pair`, an even rank issues it for itself and the next CTA: each holds half of the m
        rows of `a` and of the accumulator, and half of the n rows of `b`.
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
        """Arrive when this team's earlier MMAs and copies end, here or in the ranks of a mask."""
        self._recorder.emit(ops.MmaCommit, barrier=self._barrier(barrier), multicast=multicast)

    def tmem_alloc(self, tile: TmemTile, *, pair: bool = False) -> None:
        """Wait until the SM has the columns, a power of two from 32, and take them."""
        self._lease("tmem_alloc", tile, pair)

    def tmem_free(self, tile: TmemTile, *, pair: bool = False) -> None:
        self._lease("tmem_free", tile, pair)

    def tmem_load(self, tile: TmemTile) -> Value:
        """Each warp reads its 32 lanes into registers. Returns a token for `k.wait_for`."""
        return self._token(ops.TmemTransfer, op="tmem_load", columns=self._columns(tile))

    def tmem_store(self, tile: TmemTile) -> Value:
        return self._token(ops.TmemTransfer, op="tmem_store", columns=self._columns(tile))

    def tmem_copy(self, to: TmemTile, source: SharedTile, *, pair: bool = False) -> None:
        """tcgen05.cp: copy a stage of shared memory, in order with this team's MMAs."""
        places = {"columns": self._columns(to), "shared": self._slot(source)}
        self._recorder.emit(ops.TmemTransfer, op="tmem_copy", **places, pair=pair)

    def _lease(self, op: str, tile: TmemTile, pair: bool) -> None:
        require(tile, TmemTile, "a tile from k.tmem")
        self._recorder.emit(ops.TmemLease, op=op, allocation=tile.name, pair=pair)

    def _columns(self, tile: TmemTile) -> ops.Columns:
        require(tile, TmemTile, "a tile from k.tmem")
        fields = {"allocation": tile.name, "first": tile.first, "count": tile.columns}
        return self._recorder.make(ops.Columns, **fields)
