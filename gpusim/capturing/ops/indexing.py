"""Ops whose addresses come from a tensor of indices, which is evaluated for them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpusim.capturing.ops.calls import Launch, NoRuleError, OpCall, View, addresses, rule
from gpusim.capturing.ops.elementwise import copy, fill, walked
from gpusim.capturing.ops.ordering import sort_whole
from gpusim.frontends.tensor_spec import row_major
from gpusim.kernels.library import Pointwise
from gpusim.kernels.library.pointwise import Operand, Part
from gpusim.support.integers import cdiv, round_up
from gpusim.trace.tensors import MAX_LANE_BYTES

Mode = Literal["read", "write", "update"]
Starts = NDArray[np.int64]

MOST_INDICES = 1 << 24
_FEW_INDICES = 16
_FEW_GRADIENTS = 3072
"""Up to so many, the backward pass of an embedding does not sort its indices."""


def _values(index: Any, size: int) -> Starts:
    """Evaluate a tensor of indices into a dimension of `size`. One on the host is an array."""
    if isinstance(index, View):
        _require_few(index.elements)
        assert index.values
        index = index.values()
    values: Starts = np.asarray(index, np.int64) % size
    return values


def _require_few(count: int) -> None:
    if count > MOST_INDICES:
        raise NoRuleError(f"it has more than {MOST_INDICES:,} indices")


def _spread(view: View, dims: Sequence[int], inner: Starts) -> Starts:
    """Return the offsets `inner`, once for each place in some dimensions of a tensor."""
    _require_few(math.prod(view.shape[dim] for dim in dims) * inner.size)
    starts = inner.ravel()
    for dim in reversed(dims):
        starts = np.add.outer(np.arange(view.shape[dim]) * view.strides[dim], starts).ravel()
    return starts


def _indexed(
    name: str, table: View, starts: Starts, first: int, mode: Mode, dense: View | None, **form: Any
) -> Launch:
    """Move the runs of `table` that begin at `starts`, and have its dimensions from `first` on."""
    shape = (len(starts), *table.shape[first:])
    operands = [
        Operand(
            name="table",
            element_bytes=table.element_bytes,
            strides=(0, *table.strides[first:]),
            mode=mode,
            starts=starts.astype(np.int64).tobytes(),
        )
    ]
    if dense:
        strides = row_major(shape) if dense.elements >= math.prod(shape) else (0,) * len(shape)
        role: Mode = "write" if mode == "read" else "read"
        operands.append(
            Operand(name="dense", element_bytes=dense.element_bytes, strides=strides, mode=role)
        )
    kernel = Pointwise(name=name, parts=(Part(shape=shape, operands=tuple(operands)),), **form)
    return Launch(kernel, addresses(table=table, dense=dense))


def _gathered(table: View, starts: Starts, first: int, out: View, is_leading: bool) -> Launch:
    """Whole rows that are aligned are gathered as vectors, by a CTA each."""
    run = math.prod(table.shape[first:])
    vector = MAX_LANE_BYTES // table.element_bytes
    if is_leading and first == 1 and run % vector == 0 and table.strides[-1] == 1:
        threads = min(round_up(run // vector, 32), 256)
        form = {"threads": threads, "vector": vector, "setup": 10}
        return _indexed("vectorized_gather_kernel", table, starts, first, "read", out, **form)
    return _indexed(
        "index_elementwise_kernel", table, starts, first, "read", out, trips=4, setup=50
    )


def _advanced(call: OpCall) -> tuple[Starts, int]:
    """Return the starts that a list of indices picks, and the first dimension after them."""
    table = call["self"]
    used = {dim: index for dim, index in enumerate(call["indices"]) if index is not None}
    parts = [_values(x, table.shape[dim]) * table.strides[dim] for dim, x in used.items()]
    _require_few(math.prod(np.broadcast_shapes(*(part.shape for part in parts))))
    first = max(used) + 1
    whole = [dim for dim in range(first) if dim not in used]
    return _spread(table, whole, np.asarray(sum(parts))), first


@rule("index", "_unsafe_index")
def _index(call: OpCall) -> Iterator[Launch]:
    starts, first = _advanced(call)
    yield _gathered(call["self"], starts, first, call.out, is_leading=True)


@rule("_index_put_impl")
def _index_put(call: OpCall) -> Iterator[Launch]:
    starts, first = _advanced(call)
    values = call["values"] if isinstance(call["values"], View) else None
    if call["accumulate"]:
        yield from sort_whole(call, View(call.workspace(8, 0), (len(starts),), (1,), "int64", 8))
    mode: Mode = "update" if call["accumulate"] else "write"
    name = "indexing_backward_kernel" if call["accumulate"] else "index_elementwise_kernel"
    yield _indexed(name, call.out, starts, first, mode, values, trips=4, setup=50)


def _along(call: OpCall, table: View) -> tuple[Starts, int]:
    """Return the starts that one vector of indices picks along `dim`, and the next dimension."""
    if not table.shape:
        return np.zeros(1, np.int64), 0
    dim = call["dim"] % len(table.shape)
    picked = _values(call["index"], table.shape[dim]) * table.strides[dim]
    return _spread(table, range(dim), picked), dim + 1


@rule("index_select")
def _index_select(call: OpCall) -> Iterator[Launch]:
    table = call["self"]
    starts, first = _along(call, table)
    if call["index"].elements <= _FEW_INDICES:  # Each thread goes through all the indices.
        form = {"trips": call["index"].elements, "setup": 30}
        yield _indexed("indexSelectSmallIndex", table, starts, first, "read", call.out, **form)
    else:
        yield _gathered(table, starts, first, call.out, is_leading=first == 1)


def _copied(call: OpCall) -> Iterator[Launch]:
    """An op that is not in place starts from a copy."""
    if call["self"] != call.out:
        yield copy(call["self"], call.out)


@rule("index_add", "index_copy", "index_fill", "index_reduce")
def _index_update(call: OpCall) -> Iterator[Launch]:
    yield from _copied(call)
    starts, first = _along(call, call.out)
    mode: Mode = "write" if call.name in ("index_copy", "index_fill") else "update"
    form = {"ctas_per_sm": 8, "setup": 90} if mode == "update" else {"trips": 4, "setup": 40}
    yield _indexed(f"{call.name}_kernel", call.out, starts, first, mode, call["source"], **form)


@rule("gather", "scatter", "scatter_add", "scatter_reduce")
def _gather_or_scatter(call: OpCall) -> Iterator[Launch]:
    """Each element has an index of its own, unless the indices are broadcast along the rows."""
    is_gather = call.name == "gather"
    table = call["self"] if is_gather else call.out
    index = call["index"]
    if not is_gather:
        yield from _copied(call)
    dim = call["dim"] % max(len(table.shape), 1)
    is_by_row = len(index.shape) > dim + 1 and index.strides[-1] == 0
    first = len(index.shape) - is_by_row
    _require_few(math.prod(index.shape[:first]))
    assert index.values
    values = index.values()[..., 0] if is_by_row else index.values()
    places = list(np.indices(values.shape, sparse=True))
    places[dim : dim + 1] = [_values(values, table.shape[dim] if table.shape else 1)]
    starts = np.ravel(sum(at * stride for at, stride in zip(places, table.strides, strict=False)))
    adds = call.name in ("scatter_add", "scatter_reduce") or call["reduce"]
    mode: Mode = "read" if is_gather else "update" if adds else "write"
    dense = call.out if is_gather else call["src"]
    name = "_scatter_gather_elementwise_kernel"
    runs = View(table.address, index.shape, table.strides, table.dtype, table.element_bytes)
    yield _indexed(name, runs, starts, first, mode, dense, trips=8, setup=30)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(call: OpCall) -> Iterator[Launch]:
    """A thread adds up one column of one bag."""
    call.caution("the bags of an EmbeddingBag are taken to be of equal size")
    table = call["weight"]
    starts = _values(call["indices"], table.shape[0]).ravel() * table.strides[0]
    form = {"threads": 256, "trips": cdiv(len(starts), call.out.shape[0]), "setup": 20}
    yield _indexed("EmbeddingBag_updateOutputKernel", table, starts, 1, "read", None, **form)


@rule("embedding_dense_backward")
def _embedding_backward(call: OpCall) -> Iterator[Launch]:
    table = call.out
    indices = call["indices"].flat()
    gradient = call["grad_output"].packed(indices.elements, table.shape[1])
    starts = _values(call["indices"], table.shape[0]).ravel() * table.strides[0]
    yield fill(table)
    if indices.elements <= _FEW_GRADIENTS:
        # A CTA has 32 columns, and goes through all the rows 32 at a time.
        form = {"threads": 1024, "trips": cdiv(indices.elements, 32), "setup": 110}
        name = "embedding_backward_feature_kernel"
        yield _indexed(name, table, starts, 1, "write", gradient, **form)
        return
    yield from sort_whole(call, indices)
    sums = call.scratch(gradient, "sums", element_bytes=4)
    yield walked("compute_grad_weight", [gradient], [sums], threads=1024, setup=110)
    yield _indexed("sum_and_scatter", table, starts, 1, "write", sums, threads=1024, setup=110)
