"""A workload in which a producer warp streams TMA boxes through a ring to a consumer warp."""

from typing import Self

from pydantic import model_validator

from gpusim.arch import Arch
from gpusim.kernels.common import parts
from gpusim.kernels.common.parameters import AUTO, Amount, Choices, Count, Description, Small
from gpusim.rules.tma.formats import SPANS
from gpusim.trace import Kernel, Trace


class TmaStream(Description):
    """Streams a bf16 matrix. `readers` neighbouring CTAs read the same boxes, or multicast them."""

    rows: Count
    cols: Count
    box_rows: Small = 64
    box_cols: Small = 64
    stages: Small = 4
    ctas: Count = AUTO
    passes: Count = 1
    work_cycles: Amount = 0
    readers: Small = 1
    multicast: bool = False

    @model_validator(mode="after")
    def _whole_boxes(self) -> Self:
        sharers = self.readers if self.multicast else 1
        pairs = (
            ("rows", self.rows, "box_rows", self.box_rows),
            ("cols", self.cols, "box_cols", self.box_cols),
            ("ctas", self.ctas, "readers", self.readers),
            ("box_rows", self.box_rows, "readers", sharers),
        )
        for name, value, other, divisor in pairs:
            if value % divisor:
                raise ValueError(f"{name}={value} is no multiple of {other}={divisor}")
        return self

    @classmethod
    def choices(cls, arch: Arch) -> Choices:
        boxes = (16, 32, 64, 128, 256)
        return {"box_rows": boxes, "box_cols": boxes, "stages": (2, 4, 8)}

    def tuned(self, arch: Arch) -> Self:
        return self._defaults(ctas=max(arch.sm.count // self.readers, 1) * self.readers)

    def family(self, arch: Arch) -> str:
        return "tma_stream"

    def launches(self, arch: Arch) -> list[Trace]:
        cluster = self.readers if self.multicast else 1
        k = Kernel("tma_stream", self.ctas, warps=2, cluster=cluster, registers=24)
        swizzle = 2 * self.box_cols if 2 * self.box_cols in SPANS else 0
        my_rows = self.box_rows // cluster
        x = k.tensor("x", (self.rows, self.cols), "bf16")
        boxes = x.tensor_map((my_rows, self.box_cols), swizzle)
        ring = k.shared(
            "ring", (self.box_rows, self.box_cols), "bf16", self.stages, swizzle=swizzle
        )
        full = k.mbarriers("full", self.stages)
        empty = k.mbarriers("empty", self.stages, cluster)
        across = self.cols // self.box_cols
        groups = self.ctas // self.readers
        tiles = across * (self.rows // self.box_rows)
        group = k.block_id // self.readers
        # Each group of readers takes every `groups`th box, starting from its own number.
        count = (self.passes * tiles - group + groups - 1) // groups
        parts.scalar_code(k, arch, tensors=1, divisions=4)  # the groups, and a first box and hop
        if self.multicast:
            k.cluster_sync()
        else:
            k.sync()

        with k.role("producer", warps=1):
            everyone = (1 << cluster) - 1 if self.multicast else 0
            my_row = k.cluster_rank * my_rows
            my_byte = k.cluster_rank * (ring.bytes // cluster)
            for i in k.range(count):
                s = i % self.stages
                tile = (group + i * groups) % tiles
                start = (tile // across * self.box_rows + my_row, tile % across * self.box_cols)
                k.wait(empty[s], parity=i // self.stages + 1, diverged=True)
                k.arrive_expect_tx(full[s], ring.bytes)
                k.tma_load(ring[s].at(my_byte), boxes, start, barrier=full[s], multicast=everyone)
                parts.scalar_code(k, arch, signals=3)
        with k.role("consumer", warps=1):
            for i in k.range(count):
                s = i % self.stages
                k.wait(full[s], parity=i // self.stages, diverged=True)
                parts.scalar_code(k, arch, signals=2)
                if self.work_cycles:
                    k.delay(self.work_cycles)
                    parts.scalar_code(k, arch, signals=1)
                for rank in range(cluster):
                    if self.multicast:
                        parts.scalar_code(k, arch, signals=1)
                    k.arrive(empty[s], cta=rank)
        if self.multicast:
            k.cluster_sync()
        return [k.trace()]
