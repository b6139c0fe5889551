"""The sizes of a library's product, and how its operands lie in memory."""

import math
from typing import Literal

from gpusim.kernels.library.base import RAW_TYPES, ElementBytes, Extent, Stride
from gpusim.layout import Layout
from gpusim.rules.tma.formats import CHUNK_BYTES
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import round_up
from gpusim.trace import Int, Kernel
from gpusim.trace.fields import Node, Offset
from gpusim.trace.tensors import GlobalTensor


class Factor(Node):
    """One operand. Its matrices follow one another, each with a row for each m or n."""

    transposed: bool = False
    """Whether it has a row for each k instead."""
    pitch: Stride = 0
    """The elements from row to row, or 0 if the rows are packed.

    A pitch below a row's length makes the rows overlap, as the windows of a convolution do.
    """
    broadcast: bool = False
    """Whether one matrix serves the whole batch."""


class Problem(Node):
    """c[batch, m, n] = a[batch, m, k] @ b[batch, n, k].T"""

    batch: Extent = 1
    m: Extent
    n: Extent
    k: Extent
    dtype: Literal["bf16", "fp16", "fp8", "int8", "tf32", "fp32", "fp64"]
    output_bytes: ElementBytes
    a: Factor = Factor()
    b: Factor = Factor()
    adds: bool = False
    """Whether a matrix of c's size, "addend", is added to the product."""
    pixel_bytes: Offset = 0
    """For a convolution, the bytes of a pixel. Its kernels are cuDNN's, which have fewer tiles."""

    @property
    def input_bytes(self) -> int:
        return element_bytes(self.dtype)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        read = self.layout("a").cosize + self.layout("b").cosize
        return read * self.input_bytes + self.batch * self.m * self.n * self.output_bytes

    @property
    def alignment(self) -> int:
        """The bytes, up to 16, at a multiple of which every row starts."""
        layouts = (self.layout(name) for name in "ab")
        sizes = [x.leaves[0][1] * self.input_bytes for x in layouts if x.modes[0].size > 1]
        return math.gcd(CHUNK_BYTES, *sizes, self.n * self.output_bytes if self.m > 1 else 0)

    @property
    def suits_tma(self) -> bool:
        """Whether the newest kernels take it. Their MMAs cannot transpose elements of 4 B."""
        is_transposed = self.a.transposed or self.b.transposed
        is_thin = 0 < self.pixel_bytes <= CHUNK_BYTES
        return self.alignment == CHUNK_BYTES and not (
            is_thin or (is_transposed and self.input_bytes == 4)
        )

    def factor(self, name: str) -> Factor:
        return self.a if name == "a" else self.b

    def layout(self, name: str) -> Layout:
        """Return all the matrices of "a" or "b" as one."""
        factor = self.factor(name)
        rows, columns = self._stored_shape(name)
        rows *= 1 if factor.broadcast else self.batch
        pitch = (factor.pitch or columns) if rows > 1 else round_up(columns, CHUNK_BYTES)
        return Layout((rows, columns), (pitch, 1))

    def place(self, name: str, matrix: Int, row: Int, depth: Int) -> tuple[Int, Int]:
        """Return where an operand's element for that m or n and that k lies in its `layout`."""
        factor = self.factor(name)
        first = 0 if factor.broadcast or self.batch == 1 else matrix * self._stored_shape(name)[0]
        return (first + depth, row) if factor.transposed else (first + row, depth)

    def tensors(self, k: Kernel, splits: int) -> tuple[GlobalTensor, GlobalTensor, GlobalTensor]:
        """Declare a, b and the output, which for a split product holds the fp32 parts."""
        a, b = (k.tensor(name, self.layout(name), self.dtype) for name in "ab")
        shape = (splits * self.batch * self.m, self.n)
        if splits > 1:
            return a, b, k.tensor("partials", shape, "fp32", "accumulated")
        return a, b, k.tensor("c", shape, RAW_TYPES[self.output_bytes], "accumulated")

    def _stored_shape(self, name: str) -> tuple[int, int]:
        size = self.m if name == "a" else self.n
        return (self.k, size) if self.factor(name).transposed else (size, self.k)
