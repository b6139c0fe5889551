"""How much a compiler spills under a cap on registers."""

REGISTER_BYTES = 4


def spilled_words(needed: int, cap: int) -> int:
    """An estimate from ptxas's output: beyond the excess, it frees up to 16 for the reloads."""
    excess = max(needed - cap, 0)
    return excess + min(max(excess - 4, 0), 16)
