"""Runs single programs of a launch on numbers, element by element, for the checker.

A trace keeps rows of bytes. This keeps what a verdict on global memory needs besides: which warp
touches each element, what atomics return, where an integer wraps, and whether two values are equal.

- `launch` is what is run, and `code` picks the ops that one question needs.
- `program` follows the control flow, and yields the `events` that the checker judges.
- `strides` lets it leave out the middle of a very long loop.
- `values`, `arithmetic` and `shaping` compute in registers, and `staging` in an SM's memories.
- `memory` holds the launch's tensors, `accesses` reaches them, and `warps` tells who does.
"""
