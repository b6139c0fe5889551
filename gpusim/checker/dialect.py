"""Fixes are worded for the builder. A compiled kernel gets them in Triton's and Gluon's words."""

import re
from dataclasses import replace

from gpusim.support.diagnostics import Finding

_IN_TRITON = (
    (r"k\.sync\(\)", "a barrier (tl.debug_barrier, or Gluon's own)"),
    (r"k\.cluster_sync\(\)", "a cluster barrier"),
    (r"k\.fence\(\)", "fence_async_shared()"),
    (r'k\.commit\("\w+"\)|k\.commit it', "commit it"),
    (r'k\.wait_group\("mma", (\d+)\)', r"call warpgroup_mma_wait(\1)"),
    (r'k\.wait_group\("cp_async", (\d+)\)', r"call async_copy.wait_group(\1)"),
    (r'k\.wait_group\("bulk", (\d+)\)', r"call tma.store_wait(\1)"),
    (r"k\.wait_group\(.*?\)", "wait for it"),
    (r"k\.waitcnt", "s_waitcnt"),
    (r'arrive by="warp", or |\(by="warp"\)', ""),
)


def in_triton(finding: Finding) -> Finding:
    fix = finding.fix
    for pattern, words in _IN_TRITON:
        fix = re.sub(pattern, words, fix)
    return replace(finding, fix=fix)
