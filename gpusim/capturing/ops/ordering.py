"""Ops that depend on the order of elements: scans, sorts, selections and counts."""

from collections.abc import Iterator
from dataclasses import replace

from gpusim.capturing.ops.calls import Launch, OpCall, View, rule
from gpusim.capturing.ops.elementwise import copy, elementwise, memset, transfer, walked
from gpusim.capturing.ops.reductions import WARP, floor_power, reduce, split_at, walk
from gpusim.kernels.library.reduction import Pass
from gpusim.support.integers import log2, next_power_of_two

_SORTED_IN_CTA = 4096
_SWEEP_ITEMS = 12
"""The elements that a thread of CUB's scans and sorts takes."""


def _sweep(name: str, source: View, target: View, setup: int = 120) -> Launch:
    """One of CUB's single passes, in which each CTA looks back at those before it."""
    flat = [source.flat()], [target.packed(source.elements)]
    return walked(name, *flat, threads=384, unroll=_SWEEP_ITEMS, setup=setup, math={"integer": 12})


def _scan_whole(call: OpCall, source: View, target: View, name: str) -> Iterator[Launch]:
    yield walked("DeviceScanInitKernel", [], [call.scratch(source.packed(WARP), "tiles")])
    yield _sweep(name, source, target)


def sort_whole(call: OpCall, keys: View) -> Iterator[Launch]:
    """Sort one long row by radix: a histogram, and a pass for each byte of the keys."""
    pairs = replace(call.scratch(keys, "pairs", element_bytes=16), dtype="pair")
    counters = call.scratch(keys.packed(256), "counters")
    yield memset(counters)
    yield _sweep("DeviceRadixSortHistogramKernel", keys, replace(counters, element_bytes=1))
    yield walked("DeviceRadixSortExclusiveSumKernel", [counters], [counters], setup=40)
    for _ in range(keys.element_bytes):
        yield memset(counters)
        yield _sweep("DeviceRadixSortOnesweepKernel", pairs, pairs, setup=1500)


@rule("cumsum", "cumprod", "_logcumsumexp", "_cummax_helper", "_cummin_helper")
def _scan(call: OpCall) -> Iterator[Launch]:
    source = call["self"]
    if source.dtype != call.out.dtype:
        yield copy(source, call.out)
        source = call.out
    outer, count, inner = split_at(source, [call["dim"]])
    views = {"in": source, "out": call.out}
    if outer * inner == 1:
        yield from _scan_whole(call, source, call.out, "DeviceScanKernel")
    elif inner > 1:
        one = Pass(reads=("in",), writes=("out",), math={"add": 1})
        name = "tensor_kernel_scan_outer_dim"
        yield walk(name, (outer, count, inner), "columns", views, [one], tile=(1, 512), threads=512)
    else:
        # The CTA has about the shape of the matrix, and a thread takes two elements a trip.
        lanes = min(max(floor_power(round((512 * count / outer) ** 0.5)), 16), 512)
        steps = log2(lanes) + 2
        one = Pass(reads=("in",), writes=("out",), math={"integer": 4 * steps}, barriers=steps)
        name = "tensor_kernel_scan_innermost_dim"
        tile = (512 // lanes, 2 * lanes)
        yield walk(name, (1, outer, count), "rows", views, [one], tile=tile, threads=512)


@rule("sort")
def _sort(call: OpCall) -> Iterator[Launch]:
    source = call["self"]
    values, indices = call.outputs
    count = source.shape[call["dim"]] if source.shape else 1
    yield copy(source, values)
    yield elementwise("arange", [], [indices], {"integer": 2})
    if count > _SORTED_IN_CTA:
        yield from sort_whole(call, values)
    else:
        yield _sort_rows(values, indices, count)


def _sort_rows(values: View, indices: View, count: int) -> Launch:
    """A CTA sorts a row in shared memory, four bits of the keys at a time."""
    views = {"values": values, "indices": indices}
    names = tuple(views)
    width = next_power_of_two(count)
    rounds = 2 * values.element_bytes
    work = {"integer": 30 * rounds} if count > WARP else {"integer": 200}
    one = Pass(reads=names, writes=names, math=work, barriers=4 * rounds, setup=60 * rounds)
    rows = max(512 // width, 1) if count <= WARP else 1
    form = {"tile": (rows, width), "threads": max(rows * width // (2 if rows > 1 else WARP), WARP)}
    return walk("sortKVInPlace", (1, values.elements // count, count), "rows", views, [one], **form)


@rule("topk", "kthvalue", "median", "mode")
def _select(call: OpCall) -> Iterator[Launch]:
    """A CTA finds the bound of a row two bits at a time, and then gathers what is above it."""
    source = call["self"]
    is_whole = call["dim"] is None or not source.shape
    count = source.elements if is_whole else source.shape[call["dim"]]
    counting = Pass(reads=("in",), math={"integer": 16}, setup=30, combines=1)
    gathering = Pass(reads=("in",), math={"integer": 12}, barriers=4)
    threads = min(next_power_of_two(max(count, WARP)), 1024)
    # A long row is shared among CTAs, which settle a byte in each pass.
    splits = max(count // (8 * threads), 1)
    passes = [counting] * (source.element_bytes if splits > 1 else 8) + [gathering] * 2
    shape = (1, source.elements // count, count)
    form = {"tile": (1, threads), "threads": threads, "splits": splits}
    yield walk("gatherTopK", shape, "rows", {"in": source}, passes, call.out, **form)
    if call["sorted"] and call["k"] > 1:
        yield _sort_rows(call.out, call.outputs[1], min(call["k"], _SORTED_IN_CTA))


@rule("nonzero", "nonzero_static", "masked_select", "masked_scatter")
def _nonzero(call: OpCall) -> Iterator[Launch]:
    """The host must learn the count before it can allocate the result."""
    flags = (call["mask"] or call["self"]).flat()
    count = call.scratch(flags.packed(1), "count", element_bytes=4)
    yield from reduce(call, "count", flags, [0], count)
    yield transfer(count, to_host=True)
    yield from _scan_whole(call, flags, call.scratch(flags), "DeviceSelectSweepKernel")
    if call.out.elements and len(call["self"].shape) > 1:
        yield elementwise("write_indices", [call.out], [call.out], {"integer": 20})


@rule("_unique", "_unique2", "unique_consecutive", "randperm")
def _unique(call: OpCall) -> Iterator[Launch]:
    keys = (call["self"] or call.out).flat()
    if call.name != "unique_consecutive":
        yield from sort_whole(call, keys)
    yield from _scan_whole(call, keys, call.scratch(keys), "DeviceSelectSweepKernel")


@rule("bincount", "histc")
def _histogram(call: OpCall) -> Iterator[Launch]:
    source = call["self"].flat()
    yield memset(call.out)
    one = Pass(reads=("in",), math={"integer": 20}, setup=20, combines=1)
    form = {"tile": (1, 512), "threads": 512, "splits": min(source.elements // 4096 + 1, 256)}
    shape = (1, 1, source.elements)
    yield walk("kernelHistogram1D", shape, "rows", {"in": source}, [one], call.out, **form)


@rule("searchsorted", "repeat_interleave", "isin")
def _search(call: OpCall) -> Iterator[Launch]:
    """Each thread makes a few loads that wait for one another."""
    steps = call.inputs[0].shape[-1].bit_length() if call.name == "searchsorted" else 2
    if call.out.elements:
        yield walked(f"{call.name}_kernel", [call.out], [call.out], threads=512, setup=60 * steps)
