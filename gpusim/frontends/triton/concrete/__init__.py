"""Runs single programs of a launch on numbers, element by element, for the checker.

A trace keeps rows of bytes. This keeps what a verdict on global memory needs besides: which warp
touches each element, what atomics return, where an integer wraps, and whether two values are equal.

- `launch` is what is run, `kernel` lists its accesses and barriers, and `code` picks the ops that
  one question needs.
- `program` follows the control flow in a `frame`, and yields the `events` that the checker judges.
  `strides` lets it leave out the middle of a very long loop.
- `values`, `arithmetic` and `shaping` compute in registers. `local_ops` and `staging` pass values
  through an SM's memories.
- `global_ops` makes the `accesses` to the launch's `memory`, and `warps` tells who makes each.
"""
