"""Keeps the warps of a warpgroup together at a named barrier that several warpgroups share.

cuBLAS lets two warpgroups meet at one barrier of 128 threads, just before a wgmma. On the GPU any
four warps may pass it together, but the wgmma then holds them until their own warpgroups follow.
gpusim's warps run a wgmma on their own, so each warpgroup is given a barrier to itself.
"""

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass.flow import Flow
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import TRUE, Given

_THREAD_BITS = 7
_FIRST_SPARE = 8
"""A CTA has 16 named barriers, and at most 8 warpgroups."""


def separate_barriers(flow: Flow) -> None:
    steps = flow.steps
    barriers = {
        at: s.meaning.inputs for at, s in steps.items() if s.meaning.action is ops.WarpBarrier
    }
    numbers = (inputs["barrier"] for inputs in barriers.values())
    if not all(isinstance(number, int) and number < _FIRST_SPARE for number in numbers):
        return
    own = x.add(_FIRST_SPARE, x.shift_right(x.given(Given.THREAD_X), _THREAD_BITS))
    for at, inputs in barriers.items():
        if inputs["threads"] == 1 << _THREAD_BITS and _leads_to_wgmma(flow, at):
            inputs["barrier"] = own


def _leads_to_wgmma(flow: Flow, at: int) -> bool:
    """Tell whether every warp at a barrier waits there, and then goes straight on to a wgmma."""
    if flow.steps[at].guard != TRUE or not flow.steps[at].meaning.fields["wait"]:
        return False
    while flow.steps[at].meaning.flow == "next":
        at += 1
        if flow.steps[at].meaning.action is ops.WarpMma:
            return True
    return False
