"""Tile IR, where only tokens order memory operations: races, repairs and certificates."""

from gpusim.frontends.tileir.analysis import Tokens, verify_tokens

__all__ = ["Tokens", "verify_tokens"]
