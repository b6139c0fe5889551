"""The parameters and tensors of a decode step, which every decode kernel is written from."""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from gpusim.kernels.attention import paging
from gpusim.kernels.attention.heads import Attention
from gpusim.kernels.common import pipelines
from gpusim.kernels.common.parameters import (
    AMD_LOADS,
    AUTO,
    Amount,
    Count,
    Edge,
    Load,
    Small,
    Warps,
)
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv, round_up
from gpusim.trace import Kernel
from gpusim.trace.resources import Writes
from gpusim.trace.tensors import GlobalTensor


class DecodeStep(Attention):
    """One new token of each sequence attends to that sequence's pages of the KV cache."""

    kv_dtype: Literal["bf16", "fp16", "fp8"] | None = None
    page_size: Count = 16
    kv_layout: Literal["NHD", "HND"] = "NHD"
    placement: Literal["shuffled", "sequential"] = "shuffled"
    page_table: Annotated[NDArray[np.int64], PlainValidator(paging.as_page_table)] | None = None
    split_len: Amount | None = None
    merge: bool | None = None
    block_n: Edge = AUTO
    stages: Small = AUTO
    warps: Warps = AUTO
    load: Load | None = None

    @property
    def rows(self) -> int:
        """The rows of a tile of queries: a KV head's group, padded to an MMA's 16."""
        return round_up(self.group, 16)

    @property
    def span(self) -> int:
        """The tokens of one split."""
        return self.split_len or round_up(max(self.lengths), self.block_n)

    @property
    def splits(self) -> int:
        """The pieces that the longest sequence is split into."""
        return cdiv(max(self.lengths), self.span)

    @property
    def buffers(self) -> int:
        """The blocks of keys in shared memory. In Triton, page numbers use half the stages."""
        if self.load in AMD_LOADS:
            return pipelines.ring_buffers(self.stages, False, self.load)
        return max((self.stages - 1) // 2, 1)

    @property
    def row_bytes(self) -> int:
        """The size of one token's key, or of its value, for one head."""
        return self.head_dim * element_bytes(self.kv_dtype or self.dtype)

    @property
    def ring_bytes(self) -> int:
        """The shared memory that the buffers of keys and values take."""
        return self.buffers * 2 * self.block_n * self.row_bytes

    def inputs(
        self, k: Kernel, query_dtype: str
    ) -> tuple[GlobalTensor, list[GlobalTensor], paging.Pages]:
        """Declare and return the queries, the caches of keys and values, and the page table."""
        assert self.kv_dtype
        if self.page_table is None:
            table = paging.made_up_table(self.lengths, self.page_size, self.placement == "shuffled")
        else:
            table = paging.checked_table(self.page_table, self.lengths, self.page_size)
        tokens = (int(table.max()) + 1) * self.page_size
        by_head = self.kv_layout == "HND"
        heads = self.kv_heads
        dim = self.head_dim
        queries = k.tensor("q", (len(self.lengths) * self.q_heads, dim), query_dtype)
        shape = (tokens * heads, dim) if by_head else (tokens, heads * dim)
        caches = [k.tensor(name, shape, self.kv_dtype) for name in "kv"]
        pages = paging.Pages(k.table("page_table", table), self.page_size, heads, dim, by_head)
        return queries, caches, pages

    def partials(self, k: Kernel) -> tuple[GlobalTensor, GlobalTensor]:
        """Declare and return each split's output, and the logarithm of its softmax's sum."""
        shape = (len(self.lengths) * self.q_heads, self.splits)
        out = k.tensor("out", (*shape, self.head_dim), "fp32", self.writes(self.splits))
        return out, k.tensor("lse", shape, "fp32", self.writes(self.splits))

    def writes(self, splits: int = 1) -> Writes:
        """Say whether an output is written in full. A split without tokens writes nothing."""
        return "whole" if min(self.lengths) > (splits - 1) * self.span else "partial"
