"""Probes as kernels, so that their measurements can be simulated like any launch's."""

from collections.abc import Callable

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.trace import Kernel

BOXES = "probe.boxes"


def boxes(
    arch: Arch,
    ctas: int,
    rows: int,
    row_bytes: int,
    pitch: int,
    steps: int,
    stages: int,
    along: bool,
) -> Kernel:
    """Return a kernel whose CTAs each load `steps` boxes by TMA, with `stages` in flight.

    The boxes follow each other along the rows if `along` is set, and else down them.
    """
    k = Kernel("boxes", ctas, warps=1, smem_bytes=arch.max_cta_smem)
    height = rows * (1 if along else steps)
    source = k.tensor("x", (ctas * height, pitch // 2), "bf16").tensor_map((rows, row_bytes // 2))
    ring = k.shared("ring", (max(rows * row_bytes, LINE_BYTES),), "uint8", stages)
    full = k.mbarriers("full", stages)
    first = k.block_id * height if ctas > 1 else 0
    for i in range(steps + stages):  # unrolled: the probes time their copies, not a loop
        slot = i % stages
        if i >= stages:
            k.wait(full[slot], parity=i // stages - 1)
        if i < steps:
            k.arrive_expect_tx(full[slot], rows * row_bytes)
            start = (first, i * (row_bytes // 2)) if along else (first + i * rows, 0)
            k.tma_load(ring[slot], source, start, barrier=full[slot])
    return k


REPLAYS: dict[str, Callable[..., Kernel]] = {BOXES: boxes}
