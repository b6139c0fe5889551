"""Convolutions, which cuDNN runs as implicit products over tensors with their channels last."""

import math
from collections.abc import Generator, Iterator

from gpusim.capturing.ops.calls import Launch, OpCall, View, rule
from gpusim.capturing.ops.elementwise import elementwise, memset, walked
from gpusim.capturing.ops.images import resampled
from gpusim.capturing.ops.products import product, type_of
from gpusim.capturing.ops.reductions import reduce, walk
from gpusim.kernels.library.product_problem import Factor
from gpusim.kernels.library.reduction import Pass
from gpusim.support.integers import round_up
from gpusim.trace.tensors import MAX_LANE_BYTES

_TAP_INSTRUCTIONS = 11
"""A depthwise kernel spends so many on each tap, to test its bounds, load and multiply."""


@rule("convolution", "_convolution")
def _forward(call: OpCall) -> Iterator[Launch]:
    out = call.out
    if call["transposed"]:
        yield from _Convolution(call, out, call["weight"], call["input"]).data_gradient()
    else:
        yield from _Convolution(call, call["input"], call["weight"], out).forward()
    if bias := call["bias"]:
        channels = bias.packed(bias.elements, *[1] * (len(out.shape) - 2))
        yield elementwise("add", [out, channels], [out], {"add": 1})


@rule("convolution_backward")
def _backward(call: OpCall) -> Iterator[Launch]:
    gradient, source, weight = call["grad_output"], call["input"], call["weight"]
    written = iter(call.outputs)
    of_input, of_weight, of_bias = (next(written) if x else None for x in call["output_mask"])
    if of_input and call["transposed"]:
        yield from _Convolution(call, gradient, weight, of_input).forward()
    elif of_input:
        yield from _Convolution(call, of_input, weight, gradient).data_gradient()
    if of_weight:
        wide, narrow = (gradient, source) if call["transposed"] else (source, gradient)
        yield from _Convolution(call, wide, of_weight, narrow).weight_gradient()
    if of_bias:
        yield from reduce(call, "sum", gradient, [0, *range(2, len(gradient.shape))], of_bias)


class _Convolution:
    """y = conv(x, w), of which any one of the three is computed from the other two."""

    def __init__(self, call: OpCall, x: View, w: View, y: View) -> None:
        self._call = call
        self._x = x
        self._w = w
        self._y = y
        self._groups = call["groups"]
        self._taps = math.prod(w.shape[2:])
        self._vector = MAX_LANE_BYTES // x.element_bytes
        self._inward = round_up(w.shape[1], self._vector)
        self._outward = round_up(w.shape[0] // self._groups, self._vector)
        self._pixels_in = x.elements // x.shape[1]
        self._pixels_out = y.elements // y.shape[1]
        self._is_depthwise = w.shape[1] == 1 and self._groups > 1
        self._is_plain = self._taps == 1 and self._pixels_in == self._pixels_out
        self._is_converted = not (self._is_plain or x.is_channels_last or w.is_channels_last)

    def forward(self) -> Iterator[Launch]:
        if self._is_depthwise:
            yield self._depthwise("conv2d_depthwise", self._x, self._y)
            return
        x = yield from self._prepared(self._x, "x")
        w = yield from self._prepared(self._w, "w")
        windows = Factor(pitch=self._pitch(self._pixels_in * self._inward, self._pixels_out))
        # A step along k never spans two taps, so few channels waste most of it.
        depth = self._taps * (
            self._inward if self._is_plain else round_up(self._inward, 4 * self._vector)
        )
        sizes = {"m": self._pixels_out, "n": self._outward, "k": depth}
        yield from self._product("fprop", x, w, self._y, a=windows, **sizes)

    def data_gradient(self) -> Iterator[Launch]:
        if self._is_depthwise:
            yield self._depthwise("dgrad2d_depthwise", self._y, self._x)
            return
        y = yield from self._prepared(self._y, "y")
        w = yield from self._prepared(self._w, "w")
        # With a stride, an input meets only some of the taps, of which cuDNN skips about half.
        needed = self._taps * self._pixels_out / self._pixels_in
        depth = round(min(2 * needed, self._taps) * self._outward)
        windows = Factor(pitch=self._pitch(self._pixels_out * self._outward, self._pixels_in))
        sizes = {
            "m": self._pixels_in,
            "n": self._inward,
            "k": round_up(max(depth, 1), self._vector),
        }
        yield from self._product("dgrad", y, w, self._x, a=windows, **sizes)

    def weight_gradient(self) -> Iterator[Launch]:
        if self._is_depthwise:
            each = _TAP_INSTRUCTIONS / 2 if self._x.is_channels_last else 2.5 * _TAP_INSTRUCTIONS
            sums = Pass(reads=("x", "y"), math={"integer": each * self._taps}, combines=1)
            shape = (1, self._pixels_out, self._y.shape[1])
            form = {"tile": (64, 32), "threads": 256, "splits": 64, "vector": 2}
            views = {"x": self._x, "y": self._y}
            yield walk("wgrad2d_depthwise", shape, "columns", views, [sums], self._w, **form)
            return
        x = yield from self._prepared(self._x, "x")
        y = yield from self._prepared(self._y, "y")
        pitch = self._pitch(self._pixels_in * self._inward, self._pixels_out)
        factors = {"a": Factor(transposed=True), "b": Factor(transposed=True, pitch=pitch)}
        sizes = {"m": self._outward, "n": self._taps * self._inward, "k": self._pixels_out}
        yield from self._product("wgrad", y, x, self._w, **factors, **sizes)

    def _pitch(self, elements: int, rows: int) -> int:
        """Return how far apart windows lie, if so many of them are to cover so many elements."""
        return max(elements // rows // self._vector, 1) * self._vector

    def _product(self, way: str, a: View, b: View, c: View, /, **sizes: object) -> Iterator[Launch]:
        call = self._call
        result = call.scratch(c, "result") if self._is_converted else c
        dtype = type_of(self._x, call.allows_tf32)
        pixel_bytes = 0 if self._is_plain else self._inward * self._x.element_bytes
        name = "cublas_gemm" if self._is_plain else f"cudnn_{way}_implicit_gemm"
        sizes |= {"batch": self._groups, "dtype": dtype, "pixel_bytes": pixel_bytes}
        yield product(name, a, b, result, **sizes)
        if self._is_converted:
            yield _moved("nhwcToNchwKernel", result, c)

    def _prepared(self, view: View, key: str) -> Generator[Launch, None, View]:
        """Copy a tensor if its channels are not last, or do not fill whole vectors."""
        channels = round_up(view.shape[1], self._vector)
        if channels == view.shape[1] and not self._is_converted:
            return view
        padded = self._call.scratch(view.packed(view.elements // view.shape[1] * channels), key)
        if channels != view.shape[1]:
            yield memset(padded)
        yield _moved(
            "nchwToNhwcKernel" if self._is_converted else "nhwcAddPaddingKernel", view, padded
        )
        return padded

    def _depthwise(self, name: str, source: View, out: View) -> Launch:
        """Only the kernels for channels last move vectors, and share their index arithmetic."""
        is_backward = source is self._y
        if not source.is_channels_last:
            each: float = _TAP_INSTRUCTIONS * (2 if is_backward else 1)
            return resampled(name, source, out, {"integer": 30 + each * self._taps})
        is_strided = self._pixels_in != self._pixels_out
        each = _TAP_INSTRUCTIONS / (2 if is_backward and is_strided else 4)
        return resampled(name, source, out, {"integer": each * self._taps}, vector=4)


def _moved(name: str, source: View, target: View) -> Launch:
    """A change of layout goes through shared memory, so both sides are read in order."""
    flat = [source.flat()], [target.packed(source.elements)]
    return walked(name, *flat, threads=256, unroll=4, setup=40, math={"integer": 8})
