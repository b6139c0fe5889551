"""The way into the front end: from a user's kernel, grid and arguments to a Plan.

There are two routes. `compiler` has Triton compile a Python function, and `named` takes a file
from Triton's cache with arguments by name. Both end in `compiled`, which parses the TTGIR, binds
the `arguments` and runs the lowering.
"""
