"""Pooling, resampling and padding. A thread takes one output, and mostly computes indices."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpusim.capturing.ops.calls import Launch, OpCall, View, rule
from gpusim.capturing.ops.elementwise import fill, walked

_FINDING = 90
"""The instructions with which a thread finds its place, by dividing by three sizes."""
_EACH_TAP = 14

_OPS = """max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d _adaptive_avg_pool2d
    _adaptive_avg_pool3d adaptive_max_pool2d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact2d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
    replication_pad3d upsample_trilinear3d _upsample_nearest_exact1d _upsample_nearest_exact3d
    adaptive_max_pool3d"""


def resampled(name: str, source: View, out: View, work: dict[str, float], **form: int) -> Launch:
    """Return a kernel with a thread for each output, which reads its part of the input in step."""
    if source.elements >= out.elements:
        shape = (out.elements, 1)
        strides = (source.elements // out.elements, 0)
    else:
        shape = (source.elements, out.elements // source.elements)
        strides = (1, 0)
    read = replace(source, shape=shape, strides=strides)
    return walked(name, [read], [out.packed(*shape)], threads=256, math=work, **form)


@rule(
    *_OPS.split(), *(f"{op}_backward" for op in _OPS.split()), "im2col", "col2im", "unfold_backward"
)
def _resample(call: OpCall) -> Iterator[Launch]:
    source = call.inputs[0]
    out = call.out
    window = call["kernel_size"] or [1]
    taps = math.prod(window) if len(window) > 1 else window[0] ** (len(out.shape) - 2)
    taps = max(taps, source.elements // out.elements, 4 if "linear" in call.name else 1)
    is_backward = call.name.endswith("backward")
    if is_backward and "nearest" not in call.name and "avg" not in call.name:
        yield fill(out)
    # Backward, a thread also works out which windows hold its element.
    instructions = 2 * _FINDING + _EACH_TAP * 2 if is_backward else _FINDING + _EACH_TAP * taps
    yield resampled(f"{call.name}_kernel", source, out, {"integer": instructions})
