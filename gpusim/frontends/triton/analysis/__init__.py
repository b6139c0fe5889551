"""Finds a formula for each value that steers: one that decides an address, a mask or a branch.

`steering` picks those values. `evaluation` then walks the kernel with a launch's arguments, and
gives each one of the `facts`: a symbolic term, a place in a buffer, or the reason why it is
unknown. The lowering reads these facts. The other modules each serve the walk in one kind of op:

- `formulas`, `floats` and `tables`: integer ops, floating point, and what has no short formula.
- `carrying`: values that branches merge and that loops carry.
- `memory`, `loads` and `contention`: the launch's tensors, reads of them, and locks and counters.
- `views` and `staging`: places in shared memory, and the integers that pass through it.
"""
