"""The text that all MLIR dialects share: strings, brackets, values, locations and aliases.

Each op prints in a syntax of its own, so the front ends keep the grammar and the limits of their
dialects. They take lines apart with `scanning`, and look up `#name = ...` lines with `aliases`.
"""
