"""The memory system, from a GPC's links through L2 and L3 to HBM.

A request passes through all of it within one event, and books each queue that it meets. Queues
are booked at `now`, the time of the event, so that they are served in causal order. `at` is the
time that the request itself has reached, and a request ends with its slowest queue.
"""
