"""The finding for a feature that a GPU lacks, with what to use in its place."""

from gpusim.arch import Arch
from gpusim.arch.schema import Feature
from gpusim.support.diagnostics import DoesNotFitError, Finding

_LOADS: dict[Feature | None, str] = {
    "tma": "use TMA (k.tma_load, or load=tma)",
    "cp_async": "use cp.async (k.cp_async, or load=cp_async)",
    "lds_direct": "use buffer loads (k.load, or load=buffer) or direct-to-LDS loads (k.lds_load, "
    "or load=direct), and k.waitcnt",
    None: "load through registers (k.load, or load=plain)",
}
_PRODUCTS: dict[Feature | None, str] = {
    "tcgen05": "use tcgen05 (k.tcgen05), with the accumulators in tensor memory",
    "wgmma": "use wgmma (k.wgmma), with the accumulators in registers",
    "mma_sync": "use mma.sync (k.mma_sync), with the accumulators in registers",
    "mfma": "use MFMA (k.mfma), with the accumulators in registers",
    None: "use plain arithmetic (k.compute)",
}
_WAITS: dict[Feature | None, str] = {
    "waitcnt": "wait with k.waitcnt, then meet at k.sync",
    None: "wait with k.wait_for or k.wait_group, then meet at k.sync",
}
_ALTERNATIVES: dict[Feature, dict[Feature | None, str]] = {
    "tma": _LOADS,
    "cp_async": _LOADS,
    "buffer_loads": _LOADS,
    "lds_direct": _LOADS,
    "tma_gather": _LOADS | {"tma": "use cp.async (k.cp_async, or load=cp_async), or a box a row"},
    "tcgen05": _PRODUCTS,
    "wgmma": _PRODUCTS,
    "mma_sync": _PRODUCTS,
    "mfma": _PRODUCTS,
    "mbarrier": _WAITS,
    "waitcnt": _WAITS,
    "clusters": {None: "let each CTA load its own tiles, and share them through L2"},
    "block_scale": {None: "unpack to a wider type in registers, as gemm does for weight_dtype=fp4"},
}
"""Advice for each missing feature, by what the GPU has instead. The first that applies is given."""
_NAMES: dict[Feature, str] = {
    "tma": "TMA",
    "tma_gather": "gather4",
    "lds_direct": "direct-to-LDS loads",
    "buffer_loads": "buffer loads",
    "waitcnt": "s_waitcnt",
    "mbarrier": "mbarriers",
    "mfma": "MFMA",
    "block_scale": "MMA for 4-bit, 6-bit or block-scaled values",
}


def missing(arch: Arch, feature: Feature, what: str = "") -> Finding:
    """Return the error that `arch` lacks `feature`, which the message may call `what`."""
    fix = next(text for x, text in _ALTERNATIVES[feature].items() if x is None or arch.has(x))
    message = f"{arch.name} has no {what or _NAMES.get(feature, feature)}"
    return Finding("error", "feature", message, fix)


def require(arch: Arch, feature: Feature) -> None:
    """Raise `DoesNotFitError` unless the GPU has the feature."""
    if not arch.has(feature):
        raise DoesNotFitError([missing(arch, feature)])
