"""Writes the Trace of a kernel from its TTGIR, the analysis's facts and the back end's model.

`kernel.lower` is the way in. It gathers a `context.Launch`, and has a `writer.Writer` follow the
control flow once for each `role.Role`. The writer hands each op to its handler in `global_ops`,
`shared_ops`, `tma_ops` or `product_ops`; to support a new op, add it to the `HANDLERS` of one of
those. `regions` turns a tile of pointers into the rows that a trace's accesses take.
"""
