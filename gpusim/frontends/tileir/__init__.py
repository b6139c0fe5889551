"""Tile IR, where only tokens order memory operations: races, repairs and certificates.

`parsing` reads a `program`. `accesses` works out what each op touches, and `conflicts` which pairs
of executions may meet. `flow` finds the pairs that the tokens leave unordered: a pair that may meet
is then a race. `rewriting` adds and removes edges, and `certificate` checks a proof on its own.
"""

from gpusim.frontends.tileir.analysis import Tokens, verify_tokens

__all__ = ["Tokens", "verify_tokens"]
