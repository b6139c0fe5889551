"""The parameter types and the pieces of kernel code that the built-in workloads share."""
