"""Turns Triton and Gluon kernels into traces, by way of the TTGIR that Triton compiles them to.

Each package imports only from those before it:

- `ttgir` reads the text into ops, values and types.
- `backend` works out what the compiler would add after TTGIR, such as barriers and scratch memory.
- `analysis` finds a formula for every integer that decides an address or a branch.
- `lowering` writes the Trace from the results of all three.
- `concrete` runs single programs on numbers, for the checker.
- `launch` is the way in. It has the kernel compiled, binds its arguments, and calls the rest.

Only `launch.compiler` needs Triton itself.
"""
