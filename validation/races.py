"""Runs kernels that `check` finds fault with on a real GPU, and counts the wrong results.

    python races.py

It needs PyTorch, Triton 3.6 and cut-cross-entropy 25.1.1. A race may give right results for long,
so a count of 0 proves nothing.
"""

import functools
import importlib.util
import math
import sys
import tempfile
from pathlib import Path

import torch
import triton

TESTS = Path(__file__).parent.parent / "tests" / "checker" / "reported"
sys.path.append(str(TESTS))

import early_unlock  # noqa: E402
import grid_barrier  # noqa: E402
import read_back  # noqa: E402

LAUNCHES = 20_000


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def locked_sum_is_right(fixed, rows=1024):
    totals = zeros(4, 2048)
    locks = zeros(4, dtype=torch.int32)
    early_unlock.add_under_lock[(rows,)](zeros(rows, 2048) + 1, totals, locks, fixed, num_warps=8)
    return bool((totals == rows // 4).all())


def read_back_is_right(fixed, rows=1024):
    x = torch.rand(rows, 1024, device="cuda")
    out = zeros(rows, 1024)
    read_back.scale_then_mix[(rows,)](x, zeros(rows, 1024), out, fixed, num_warps=8)
    return torch.allclose(out, (x - x.roll(512, 1)) / 2, atol=1e-6)


@functools.cache
def cross_entropy_forward(fixed):
    """Load the library's forward pass, with or without a barrier before its unlock."""
    text = Path(importlib.util.find_spec("cut_cross_entropy.cce_lse_forward").origin).read_text()
    unlock = "    tl.atomic_xchg("
    path = Path(tempfile.mkdtemp()) / "forward.py"
    path.write_text(text.replace(unlock, f"    tl.debug_barrier()\n{unlock}") if fixed else text)
    spec = importlib.util.spec_from_file_location("forward", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.cce_lse_forward_kernel


def cross_entropy_is_right(fixed, tokens=2048, width=2048, words=32000):
    """With logits of 0, each token's log-sum-exp is log(words). A lost tile takes 0.004 off."""
    inputs = (zeros(rows, width, dtype=torch.bfloat16) for rows in (tokens, words))
    return bool(((cross_entropy_forward(fixed)(*inputs) - math.log(words)).abs() < 1e-3).all())


def may_cooperate(programs):
    """Launch a grid cooperatively. Its barrier is already open, so nothing can hang."""
    arrived = zeros(1, dtype=torch.int32) + 1
    tensors = zeros(programs, 512), zeros(programs), arrived, zeros(programs, 512)
    try:
        grid_barrier.centre[(programs,)](*tensors, 1, num_warps=4, launch_cooperative_grid=True)
    except RuntimeError:
        return False
    return True


print(torch.cuda.get_device_name(), "Triton", triton.__version__)
for is_right in (locked_sum_is_right, read_back_is_right, cross_entropy_is_right):
    for fixed in (False, True):
        wrong = sum(not is_right(fixed) for _ in range(LAUNCHES))
        print(f"{is_right.__name__}(fixed={fixed}): {wrong} of {LAUNCHES} launches were wrong")
for programs in (2112, 2113):
    print(f"a cooperative grid of {programs}:", "runs" if may_cooperate(programs) else "refused")
