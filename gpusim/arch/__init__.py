"""The description of a GPU, as immutable typed data."""

from gpusim.arch.loading import ArchLike, arch_names, as_arch, load_arch
from gpusim.arch.schema import Arch, Cache, Provenance

__all__ = ["Arch", "ArchLike", "Cache", "Provenance", "arch_names", "as_arch", "load_arch"]
