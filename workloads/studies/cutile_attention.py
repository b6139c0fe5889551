"""Flash attention's forward pass in cuTile, without a mask (needs the cutile extra)."""

import math

import cuda.tile as ct

import gpusim

Size = ct.Constant[int]


@ct.kernel
def attention(q, k, v, out, scale: float, D: Size, BM: Size, BN: Size):
    """Each tensor is (heads, tokens, D), and BN divides the tokens. `scale` includes log2(e)."""
    block, head = ct.bid(0), ct.bid(1)
    queries = ct.load(q, (head, block, 0), (1, BM, D)).reshape((BM, D))
    peak = ct.full((BM, 1), -math.inf, ct.float32)
    total = ct.zeros((BM, 1), ct.float32)
    acc = ct.zeros((BM, D), ct.float32)
    for step in range(ct.cdiv(k.shape[1], BN)):
        keys = ct.load(k, (head, step, 0), (1, BN, D)).reshape((BN, D))
        scores = ct.mma(queries, keys.transpose(), ct.zeros((BM, BN), ct.float32))
        new_peak = ct.maximum(peak, ct.max(scores, 1, keepdims=True) * scale)
        weights = ct.exp2(scores * scale - new_peak, flush_to_zero=True)
        decay = ct.exp2(peak - new_peak, flush_to_zero=True)
        total = total * decay + ct.sum(weights, 1, keepdims=True)
        values = ct.load(v, (head, step, 0), (1, BN, D)).reshape((BN, D))
        acc = ct.mma(weights.astype(v.dtype), values, acc * decay)
        peak = new_peak
    ct.store(out, (head, block, 0), (acc / total).astype(out.dtype).reshape((1, BM, D)))


@gpusim.kernel
def launch(arch, heads=32, tokens=2048, D=128, BM=128, BN=128, occupancy=None):
    q, k, v, out = (((heads, tokens, D), "fp16") for _ in range(4))
    kernel = attention.replace_hints(occupancy=occupancy)
    scale = math.log2(math.e) / math.sqrt(D)
    return gpusim.from_cutile(kernel, (ct.cdiv(tokens, BM), heads), q, k, v, out, scale, D, BM, BN)
