"""How much a compiler spills under a cap on registers."""

REGISTER_BYTES = 4


def spilled_words(needed: int, cap: int) -> int:
    """Estimate the registers that ptxas spills from a thread that needs more than `cap`.

    Its output shows that, beyond the excess, it frees up to 16 more to hold the reloads.
    """
    excess = max(needed - cap, 0)
    return excess + min(max(excess - 4, 0), 16)
