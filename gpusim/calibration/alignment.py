"""Matches a program's launches with those of a profile, by their order and their kind."""

import re
from collections.abc import Sequence

import numpy as np

KINDS = {
    "attention": r"sdpa|flash|fmha|dot_do_o|convert_dq|lean_reduction",
    "sum of parts": r"splitkreduce|reducesplitk",
    "product": r"gemm|gemv|nvjet|xmma|cutlass|conv|fprop|dgrad|wgrad",
    "layout": r"nchwtonhwc|nhwctonchw|addpadding",
    "list": r"multi_tensor",
    "cat": r"catarray",
    "softmax": r"softmax",
    "norm": r"layer_norm|batch_norm|gammabeta|bn_fw|bn_bw|rowwisemoments|compute\w+params",
    "loss": r"nll_loss",
    "reduce": r"reduce",
    "random": r"distribution|dropout",
    "order": r"sort|scan|topk|select(?!small)|unique|histogram",
    "index": r"index(?!<int)|gather|scatter|embedding|compute_grad_weight",
    "image": r"pool|upsample|pad",
    "elementwise": r"elementwise",
}
"""The names of libraries' kernels of each kind. The first pattern that matches decides."""
_GENERATED = re.compile(r"triton_(poi|red|per|tem|for)_")
"""Inductor's names list the ops that were fused, which differ between releases of PyTorch."""
_SAME_NAME = 4
_SAME_KIND = 2
_SAME_GRID = 1
_SKIP = 1
_NEVER = -(1 << 20)

MOST_PAIRS = 400_000_000
"""The limit on the launches of a program times those of its profile."""

Named = tuple[str, int]
"""A launch's kernel and its number of CTAs."""


def unqualified(kernel: str) -> str:
    return re.sub(r"^void |\w+::|\(anonymous namespace\)::", "", kernel)


def kind_of(kernel: str) -> str:
    if generated := _GENERATED.match(kernel):
        return generated[0].replace("per", "red")
    name = unqualified(kernel).lower()
    # A template's arguments name all sorts of things, so they count only if nothing else does.
    for part in (re.split("[<(]", name)[0], name):
        if kind := next((x for x, pattern in KINDS.items() if re.search(pattern, part)), None):
            return kind
    return kernel


def period(names: Sequence[str], wanted: int) -> int:
    """Return the launches of one call, if a profile repeats a call of about `wanted` launches."""
    count = len(names)
    lengths = (count // calls for calls in range(1, count + 1) if count % calls == 0)
    repeating = (x for x in lengths if list(names[x:]) == list(names[:-x]))
    return min(repeating, key=lambda length: abs(length - wanted), default=count)


def aligned(ours: Sequence[Named], theirs: Sequence[Named]) -> list[tuple[int, int]]:
    """Return the pairs of indices that match, in order. The profile may go on at either end.

    This is Needleman and Wunsch's alignment, a row of its table at a time.
    """
    names = np.array([name for name, _ in theirs], object)
    kinds = np.array([kind_of(name) for name, _ in theirs], object)
    ctas = np.array([count for _, count in theirs])
    scores = {
        name: np.where(
            names == name, _SAME_NAME, np.where(kinds == kind_of(name), _SAME_KIND, _NEVER)
        )
        for name in {name for name, _ in ours}
    }
    skipped = _SKIP * np.arange(len(theirs) + 1)
    best = np.zeros(len(theirs) + 1, np.int64)
    is_match = np.zeros((len(ours), len(theirs) + 1), bool)
    passes_theirs = np.zeros_like(is_match)
    for at, (name, count) in enumerate(ours):
        matched = np.append(_NEVER, best[:-1] + scores[name] + _SAME_GRID * (ctas == count))
        is_match[at] = matched >= best - _SKIP
        here = np.maximum(matched, best - _SKIP)
        best = np.maximum.accumulate(here + skipped) - skipped
        passes_theirs[at] = best > here
    pairs = []
    at = len(ours) - 1
    other = len(best) - 1 - int(np.argmax(best[::-1]))  # Of equal calls, the last is the warmest.
    while at >= 0 and other > 0:
        if passes_theirs[at, other]:
            other -= 1
            continue
        if is_match[at, other]:
            other -= 1
            pairs.append((at, other))
        at -= 1
    return pairs[::-1]
