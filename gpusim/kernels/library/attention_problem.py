"""The sizes of a library's attention, and the blocks that they fall into."""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv
from gpusim.trace import Kernel
from gpusim.trace.fields import Node, Size
from gpusim.trace.tensors import GlobalTensor

_FEW_QUERIES = 16


class Block(NamedTuple):
    """A CTA holds some rows of one head, and streams the rows of the other side past them.

    Forward it holds queries, and backward keys and values.
    """

    row: int
    column: int
    streamed_row: int
    streamed_column: int
    steps: int


class Heads(Node):
    """Every tensor is taken to have a row for each token, with the heads side by side."""

    batch: Size
    q_heads: Size
    kv_heads: Size
    queries: Size
    keys: Size
    dim: Annotated[int, Field(ge=32, le=1024, multiple_of=32)]
    dtype: Literal["bf16", "fp16", "fp32"]
    causal: bool = False
    masked: bool = False
    """Whether a tensor is added to the scores."""
    dropout: bool = False
    backward: bool = False

    @property
    def group(self) -> int:
        return max(self.q_heads // self.kv_heads, 1)

    @property
    def has_few_queries(self) -> bool:
        """Whether it is like a decode step, for which libraries have kernels of their own."""
        return self.queries <= _FEW_QUERIES

    @property
    def element_bytes(self) -> int:
        return element_bytes(self.dtype)

    @property
    def flops(self) -> int:
        hidden = min(self.queries, self.keys) ** 2 // 2 if self.causal else 0
        pairs = self.batch * self.q_heads * (self.queries * self.keys - hidden)
        return 2 * pairs * self.dim * (5 if self.backward else 2)

    @property
    def bytes(self) -> int:
        rows = self.queries * self.q_heads + self.keys * self.kv_heads
        return (4 if self.backward else 2) * self.batch * rows * self.dim * self.element_bytes

    def tensor(self, k: Kernel, name: str) -> GlobalTensor:
        """Declare one of the tensors. "dq" holds fp32 sums."""
        if name == "mask":
            return k.tensor(name, (self.queries, self.keys), self.dtype)
        is_of_keys = name in ("k", "v", "dk", "dv")
        tokens, count = (self.keys, self.kv_heads) if is_of_keys else (self.queries, self.q_heads)
        dtype = "fp32" if name == "dq" else self.dtype
        return k.tensor(name, (self.batch * tokens, count * self.dim), dtype, "accumulated")

    def blocks(self, held: int, streamed: int) -> Iterator[Block]:
        """Yield the blocks head by head, and within a head the longest first."""
        for sequence in range(self.batch):
            for head in range(self.q_heads):
                q = (sequence * self.queries, head * self.dim)
                kv = (sequence * self.keys, head // self.group * self.dim)
                if self.backward:
                    for key in range(0, self.keys, held):
                        first = min(key, self.queries - 1) if self.causal else 0
                        steps = cdiv(self.queries - first, streamed)
                        yield Block(kv[0] + key, kv[1], q[0] + first, q[1], steps)
                else:
                    for query in reversed(range(0, self.queries, held)):
                        seen = min(query + held, self.keys) if self.causal else self.keys
                        yield Block(q[0] + query, q[1], *kv, cdiv(seen, streamed))
