"""How many CTAs an SM holds at once, and how many clusters a GPU does."""

from dataclasses import dataclass

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv, round_up

SPARE_CLUSTER = 2
"""The largest cluster that a spare SM joins."""


@dataclass(frozen=True)
class Occupancy:
    """The exact number of CTAs of one kernel that an SM holds, and what limits it."""

    limits: dict[str, int]
    """The CTAs that each resource alone would allow."""
    smem_bytes: int
    """The shared memory that one CTA takes, including what the system reserves for it."""
    l1_bytes: int
    """What is left to L1 by the smallest carve-out that holds those CTAs."""

    @property
    def ctas(self) -> int:
        """The CTAs that an SM holds at once; 0 if not even one fits."""
        return min(self.limits.values())

    @property
    def limiter(self) -> str:
        """The resource that allows the fewest CTAs. At full occupancy that is "warps"."""
        return min(self.limits, key=lambda name: (self.limits[name], name != "warps"))


def occupancy(
    arch: ArchLike, threads: int, registers: int, smem_bytes: int, named_barriers: int = 1
) -> Occupancy:
    """Work out how many CTAs of a kernel one SM holds at once.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        threads: The threads of a CTA.
        registers: The registers of each thread.
        smem_bytes: The shared memory that a CTA asks for.
        named_barriers: The named barriers that a CTA uses.

    Returns:
        The number as `ctas`, the scarcest resource as `limiter`, and all resources' `limits`.

    Raises:
        InputError: A count is below 1, or `smem_bytes` is negative.
    """
    if min(threads, registers, named_barriers) < 1 or smem_bytes < 0:
        raise InputError(
            "threads, registers and barriers must be positive, and smem_bytes at least 0"
        )
    arch = as_arch(arch)
    sm = arch.sm
    smem = arch.smem
    warps = cdiv(threads, sm.warp_size)
    warp_registers = round_up(registers * sm.warp_size, sm.register_granule)
    # Each scheduler has its own part of the register file, and a warp cannot straddle two.
    warps_by_registers = sm.registers // sm.schedulers // warp_registers * sm.schedulers
    taken = round_up(smem_bytes + smem.reserved_bytes, smem.granule_bytes)
    limits = {
        "shared memory": smem.size_bytes // max(taken, 1),
        "registers": warps_by_registers // warps,
        "warps": sm.max_warps // warps,
        "CTA slots": sm.max_ctas,
        "named barriers": sm.named_barriers // named_barriers,
    }
    if threads > sm.max_cta_threads:
        limits["warps"] = 0
    if registers > sm.max_thread_registers:
        limits["registers"] = 0
    needed = min(limits.values()) * taken
    carveouts = [kib * 1024 for kib in smem.carveouts_kib]
    sizes = [size for size in carveouts if needed <= size <= smem.size_bytes]
    return Occupancy(limits, taken, arch.l1.pool_bytes - min(sizes, default=smem.size_bytes))


def concurrent_clusters(arch: Arch, size: int) -> int:
    """Return how many clusters of `size` SMs run at once. A cluster cannot straddle two GPCs."""
    spare = arch.gpc.spare_sms if size > SPARE_CLUSTER else 0
    count = 0
    for sms in arch.gpc_sizes:
        count += max(sms - spare, 0) // size
        spare = max(spare - sms, 0)
    return count


def largest_cluster(arch: Arch) -> int:
    """Return the most CTAs that a cluster can have and still run; 1 without clusters."""
    most = arch.gpc.max_cluster if arch.has("clusters") else 1
    return max(size for size in range(1, most + 1) if concurrent_clusters(arch, size))
