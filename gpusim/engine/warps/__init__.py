"""Runs machine programs, in which each team is one warp with a value in each of its lanes.

The warps use the SM's ports, barriers and queues as any team does. This package adds their
registers, their divergence, the four schedulers, and the values that pass through memory.
"""
