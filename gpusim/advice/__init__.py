"""Says what to change in a kernel, and simulates each change to say what it gains."""

from gpusim.advice.advising import advice_for, advise
from gpusim.advice.items import Advice, Suggestion

__all__ = ["Advice", "Suggestion", "advice_for", "advise"]
