"""Turns NVIDIA's machine code, SASS, into traces whose warps compute lane by lane.

`cubin` reads the file, and `listing` has NVIDIA's disassembler print its instructions. `opcodes`
gives each a `meaning`, with the help of `arithmetic`, `memory` and `control`. `flow` finds the
results that steer, and `guesses` what to do at a branch on unknown data. `translation` then writes
the program, which depends on the cubin alone. `launch` adds the grid, `constants` and buffers.
"""
