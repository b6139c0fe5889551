"""Kernel languages whose compilers give a cubin, and build its launch on the host.

Each language has a package that turns a user's kernel and arguments into a `Call`. `releases` says
which versions of their compilers are known to work.
"""
