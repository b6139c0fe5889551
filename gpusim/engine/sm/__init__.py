"""What an SM does: its teams of warps, pipes, barriers, ports, L1 and tensor memory.

A function that runs an instruction takes the team's `index` and the time `now`. It returns when
the instruction ends, or `teams.BLOCKED` if the team must wait until something wakes it.
"""
