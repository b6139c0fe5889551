"""Page tables, made up or a user's own, and the caches that they index."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.kernels.inputs import read_integer_rows
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv
from gpusim.trace import Int
from gpusim.trace.fields import MAX_TABLE_ENTRIES
from gpusim.trace.tensors import GlobalTensor, Tile

UNUSED = -1


@dataclass(frozen=True)
class Pages:
    """Both layouts as matrices with a token to a row, which is also how TMA sees them."""

    table: GlobalTensor
    size: int
    heads: int
    dim: int
    by_head: bool

    def place(self, sequence: Int, head: Int, token: Int) -> tuple[Int, Int]:
        """Where a token's row lies in the caches: the page-table indirection."""
        page = self.table.peek(sequence, token // self.size)
        within = token % self.size
        if self.by_head:
            return (page * self.heads + head) * self.size + within, 0
        return page * self.size + within, head * self.dim

    def per_block(self, tokens: int) -> int:
        return cdiv(tokens, self.size) + (self.size % tokens != 0)

    def ids(self, sequence: Int, token: Int, tokens: int, end: Int) -> Tile:
        """The page numbers of a block of tokens, in a range that stops at `end`."""
        needed = cdiv(end, self.size) * (token < end)
        start = (sequence, token // self.size)
        return self.table.tile(start, (1, self.per_block(tokens)), (None, needed))


def as_page_table(value: Any) -> NDArray[np.int64]:
    """Rows of page numbers, from a file or from lists, padded to one length."""
    if isinstance(value, str | os.PathLike):
        value = read_integer_rows(value)
    try:
        rows = [np.asarray(row if len(row) else [UNUSED]) for row in value]
    except (TypeError, ValueError):
        rows = []
    if not rows or any(row.ndim != 1 or row.dtype.kind not in "iu" for row in rows):
        raise ValueError("must be a file, or a list of page numbers for each sequence")
    table = _blank(len(rows), max(map(len, rows)))
    for sequence, row in enumerate(rows):
        table[sequence, : len(row)] = row
    return table


def used_pages(lengths: Sequence[int], page_size: int) -> NDArray[np.bool_]:
    counts = np.array([cdiv(length, page_size) for length in lengths])
    return np.arange(_blank(len(counts), counts.max()).shape[1]) < counts[:, None]


def made_up_table(lengths: Sequence[int], page_size: int, shuffled: bool) -> NDArray[np.int64]:
    used = used_pages(lengths, page_size)
    pages = np.arange(used.sum())
    table = np.zeros(used.shape, np.int64)
    table[used] = np.random.RandomState(0).permutation(pages) if shuffled else pages
    return table


def checked_table(
    table: NDArray[np.int64], lengths: Sequence[int], page_size: int
) -> NDArray[np.int64]:
    """The user's table, cut to the pages that the lengths need."""
    if len(table) != len(lengths):
        raise InputError(f"page_table has {len(table)} rows for {len(lengths)} lengths")
    used = used_pages(lengths, page_size)
    width = min(table.shape[1], used.shape[1])
    cut = np.full(used.shape, UNUSED)
    cut[:, :width] = table[:, :width]
    for sequence, page in np.argwhere(used & ((cut < 0) | (cut >= 1 << 31)))[:1]:
        raise InputError(
            f"page_table: sequence {sequence} has {lengths[sequence]:,} tokens and so needs "
            f"{used[sequence].sum()} pages of {page_size}, but entry {page} is no page"
        )
    return np.where(used, cut, 0)


def _blank(rows: int, width: int) -> NDArray[np.int64]:
    if rows * width > MAX_TABLE_ENTRIES:
        raise InputError(
            f"a page table of {rows:,} x {width:,} is above the limit of {MAX_TABLE_ENTRIES:,}"
        )
    return np.full((rows, width), UNUSED)
