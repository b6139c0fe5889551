"""A model of what Triton's back end does after TTGIR, which the text does not show.

Nothing here depends on a launch's arguments. `instructions` counts the machine instructions of
elementwise ops, and `alignment` tells how wide an access may be. `exchanges` expands the ops that
pass values between threads. `placement` lays out shared and tensor memory, and from that `hazards`
finds where barriers and fences go. `binary` reads registers and spills from the machine code, and
`registers` estimates them when there is none. The lowering writes all of this into the Trace.
"""
