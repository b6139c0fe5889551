"""Rewords fixes, which are written for the builder, in the language of the kernel's author."""

import re
from dataclasses import replace

from gpusim.support.diagnostics import Finding
from gpusim.trace.conventions import Dialect

_IN_TRITON = (
    (r"k\.sync\(\)", "a barrier (tl.debug_barrier, or Gluon's own)"),
    (r"k\.cluster_sync\(\)", "a cluster barrier"),
    (r"k\.fence\(\)", "fence_async_shared()"),
    (r'k\.commit\("\w+"\)|k\.commit it', "commit it"),
    (r'k\.wait_group\("mma", (\d+)\)', r"call warpgroup_mma_wait(\1)"),
    (r'k\.wait_group\("cp_async", (\d+)\)', r"call async_copy.wait_group(\1)"),
    (r'k\.wait_group\("bulk", (\d+)\)', r"call tma.store_wait(\1)"),
    (r"k\.wait_group\(.*?\)", "wait for it"),
    (r"k\.tcgen05_commit", "call tcgen05_commit"),
    (r"k\.waitcnt", "s_waitcnt"),
    (r'arrive by="warp", or |\(by="warp"\)', ""),
)
_REWORDINGS: dict[Dialect, tuple[tuple[str, str], ...]] = {"builder": (), "triton": _IN_TRITON}


def in_dialect(finding: Finding, dialect: Dialect) -> Finding:
    """Return the finding with the builder's calls in its fix replaced by the dialect's."""
    fix = finding.fix
    for pattern, words in _REWORDINGS[dialect]:
        fix = re.sub(pattern, words, fix)
    return replace(finding, fix=fix)
