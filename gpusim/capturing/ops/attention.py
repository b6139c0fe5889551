"""Fused attention, by whichever library `scaled_dot_product_attention` chose."""

from collections.abc import Iterator
from typing import Literal

from gpusim.capturing.ops.calls import Launch, OpCall, addresses, rule
from gpusim.capturing.ops.elementwise import memset, walked
from gpusim.capturing.ops.products import type_of
from gpusim.kernels.library import Attention
from gpusim.kernels.library.attention_problem import Heads
from gpusim.support.integers import round_up
from gpusim.trace.tensors import MAX_LANE_BYTES

_NAMES: dict[Literal["cudnn", "flash", "efficient"], tuple[str, str]] = {
    "cudnn": ("cudnn_sdpa_flash_fprop", "cudnn_sdpa_flash_bprop"),
    "flash": ("flash_fwd_kernel", "flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel"),
    "efficient": ("fmha_cutlassF", "fmha_cutlassB"),
}
_OPS = [f"_scaled_dot_product_{library}_attention" for library in _NAMES]


@rule(*_OPS, *(f"{op}_backward" for op in _OPS))
def _attend(call: OpCall) -> Iterator[Launch]:
    library = next(name for name in _NAMES if name in call.name)
    q, k, v = call["query"], call["key"], call["value"]
    mask = call["attn_bias"]
    heads = Heads(
        batch=q.shape[0],
        q_heads=q.shape[1],
        kv_heads=k.shape[1],
        queries=q.shape[2],
        keys=k.shape[2],
        dim=round_up((q.shape[3] + v.shape[3]) // 2, 32),
        dtype=type_of(q, allows_tf32=False),
        causal=bool(call["is_causal"]),
        masked=mask is not None,
        dropout=bool(call["dropout_p"]),
        backward=call.name.endswith("backward"),
    )
    kernel = Attention(name=_NAMES[library][heads.backward], heads=heads, library=library)
    counter = [memset(call.scratch(q.packed(2), "counter"))]
    has_counter = library == "cudnn" and not heads.has_few_queries
    if not heads.backward:
        yield from counter * has_counter
        yield Launch(kernel, addresses(q=q, k=k, v=v, out=call.out, mask=mask))
        return
    # The gradient of the queries is summed in fp32, in a buffer that the first kernel clears.
    gradient = call.inputs[0].flat()
    dq, dk, dv = call.outputs[:3]
    sums = call.scratch(gradient, "sums", element_bytes=4)
    form = {"vector": MAX_LANE_BYTES // q.element_bytes, "setup": 40, "math": {"fma": 2}}
    yield walked("compute_dot_do_o", [gradient, call["out"].flat()], [sums], **form)
    yield from counter * has_counter
    yield Launch(kernel, addresses(q=q, k=k, v=v, out=gradient, mask=mask, dq=sums, dk=dk, dv=dv))
    yield walked("convert_dq", [sums], [dq.packed(sums.elements)], **form)
