"""Microbenchmarks, each of which stresses one part of the GPU."""
