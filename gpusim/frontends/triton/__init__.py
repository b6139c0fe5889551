"""Triton and Gluon kernels as traces, by way of their TTGIR. Only `compiler` needs Triton."""
