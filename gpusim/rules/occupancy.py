"""How many CTAs an SM holds at once."""

from dataclasses import dataclass

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv, round_up

SPARE_CLUSTER = 2
"""The largest cluster that a spare SM joins."""


@dataclass(frozen=True)
class Occupancy:
    """Exact. `limits` gives the CTAs that each resource alone would allow."""

    limits: dict[str, int]
    smem_bytes: int
    """What one CTA takes, the system's share included."""
    l1_bytes: int
    """What the carve-out leaves to L1."""

    @property
    def ctas(self) -> int:
        return min(self.limits.values())

    @property
    def limiter(self) -> str:
        return min(self.limits, key=self.limits.__getitem__)


def occupancy(
    arch: ArchLike, threads: int, registers: int, smem_bytes: int, named_barriers: int = 1
) -> Occupancy:
    if min(threads, registers, named_barriers) < 1 or smem_bytes < 0:
        raise InputError(
            "threads, registers and barriers must be positive, and smem_bytes at least 0"
        )
    arch = as_arch(arch)
    sm = arch.sm
    smem = arch.smem
    warps = cdiv(threads, sm.warp_size)
    warp_registers = round_up(registers * sm.warp_size, sm.register_granule)
    warps_by_registers = sm.registers // sm.schedulers // warp_registers * sm.schedulers
    taken = round_up(smem_bytes + smem.reserved_bytes, smem.granule_bytes)
    limits = {
        "shared memory": smem.size_bytes // max(taken, 1),
        "registers": warps_by_registers // warps,
        "warps": sm.max_warps // warps,
        "CTA slots": sm.max_ctas,
        "named barriers": sm.named_barriers // named_barriers,
    }
    limits["warps"] *= threads <= sm.max_cta_threads
    limits["registers"] *= registers <= sm.max_thread_registers
    needed = min(limits.values()) * taken
    sizes = [kib << 10 for kib in smem.carveouts_kib if needed <= kib << 10 <= smem.size_bytes]
    return Occupancy(limits, taken, arch.l1.pool_bytes - min(sizes, default=smem.size_bytes))


def concurrent_clusters(arch: Arch, size: int) -> int:
    """How many clusters of `size` SMs the GPCs hold at once."""
    spare = arch.gpc.spare_sms if size > SPARE_CLUSTER else 0
    count = 0
    for sms in arch.gpc_sizes:
        count += max(sms - spare, 0) // size
        spare = max(spare - sms, 0)
    return count


def largest_cluster(arch: Arch) -> int:
    sizes = range(1, arch.gpc.max_cluster + 1 if arch.has("clusters") else 2)
    return max(size for size in sizes if concurrent_clusters(arch, size))
