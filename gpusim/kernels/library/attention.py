"""A library's fused attention, forward or backward: cuDNN's, FlashAttention's or xFormers'."""

from typing import Literal

from gpusim.arch import Arch
from gpusim.kernels.attention.ragged import RaggedAttention
from gpusim.kernels.library import attention_kernels
from gpusim.kernels.library.attention_problem import Heads
from gpusim.kernels.library.base import StandIn
from gpusim.kernels.library.reduction import sum_of_parts
from gpusim.support.integers import cdiv
from gpusim.trace import Trace, Useful

_DECODE_TOKENS = 128


class Attention(StandIn):
    """Its tensors are "q", "k", "v", "out" and "mask"; and backward, "dq", "dk" and "dv" too."""

    kind: Literal["attention"] = "attention"
    heads: Heads
    library: Literal["cudnn", "flash", "efficient"]

    def useful(self) -> Useful:
        return Useful(self.heads.flops, self.heads.bytes)

    def launches(self, arch: Arch) -> list[Trace]:
        heads = self.heads
        if not heads.backward and heads.has_few_queries:
            return self._decode(arch)
        is_newest = self.library == "cudnn" and heads.dtype != "fp32"
        if is_newest and arch.has("wgmma"):
            return [attention_kernels.specialised(self.name, heads, arch)]
        if is_newest and arch.has("tcgen05"):
            return self._built_in(arch)
        is_staged = self.library == "efficient"
        return [attention_kernels.in_registers(self.name, heads, is_staged, arch)]

    def _decode(self, arch: Arch) -> list[Trace]:
        """Split the keys until every SM has work, and then merge the parts."""
        heads = self.heads
        pieces = heads.batch * heads.kv_heads
        splits = max(min(2 * arch.sm.count // pieces, heads.keys // _DECODE_TOKENS), 1)
        if heads.keys < 2 * _DECODE_TOKENS or pieces > arch.sm.count * 3 // 4:
            splits = 1
        main = attention_kernels.decode(self.name, heads, splits, arch)
        if splits == 1:
            return [main]
        size = heads.batch * heads.queries * heads.q_heads * heads.dim
        merge = sum_of_parts(f"{self.name}_combine", splits, size, "out", heads.element_bytes)
        return [main, *merge.launches(arch)]

    def _built_in(self, arch: Arch) -> list[Trace]:
        """Use gpusim's own prefill, with as many heads as make the same number of products."""
        heads = self.heads
        length = max(heads.queries, heads.keys)
        whole = heads.model_copy(update={"queries": length, "keys": length, "backward": False})
        group = cdiv(heads.flops * heads.group, whole.flops)
        prefill = RaggedAttention(
            lengths=(length,) * heads.batch,
            q_heads=group * heads.kv_heads,
            kv_heads=heads.kv_heads,
            head_dim=min(heads.dim, 256),
            causal=heads.causal,
        )
        traces = prefill.tuned(arch).launches(arch)
        return [trace.model_copy(update={"name": self.name}) for trace in traces]
