"""The parameters that every attention workload has."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from gpusim.kernels.common.parameters import Compiled, Half, Lengths, Small


class Attention(Compiled):
    """Grouped-query attention over sequences of the given `lengths`."""

    lengths: Lengths
    q_heads: Small = 32
    kv_heads: Small = 8
    head_dim: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] = 128
    dtype: Half = "bf16"

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        if self.q_heads % self.kv_heads:
            raise ValueError(f"q_heads={self.q_heads} is no multiple of kv_heads={self.kv_heads}")
        return self

    @property
    def group(self) -> int:
        """The query heads that share one KV head."""
        return self.q_heads // self.kv_heads
