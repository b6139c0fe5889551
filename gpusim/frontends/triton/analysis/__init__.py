"""Finds a formula for each value that decides an address, a mask, a branch or a barrier."""
