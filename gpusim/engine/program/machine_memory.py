"""Lays out what a machine program can read: its tensors, their known values and its thread ids."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.program.assembler import Assembler
from gpusim.engine.program.machine import Region
from gpusim.rules.eviction import window_policy
from gpusim.support.integers import cdiv, round_up
from gpusim.trace.fields import MAX_CONTENTS_BYTES
from gpusim.trace.lane_arithmetic import LANES
from gpusim.trace.resources import Tensor

_KEPT_ZEROS = 1 << 20
"""Stores to the words after a tensor's given contents are followed up to this many words."""


def as_words(contents: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(contents.ljust(round_up(len(contents), 4), b"\0"), "<u4")


def regions(asm: Assembler) -> Iterator[Region]:
    """Yield each tensor's region, and make room for the values of those that have contents."""
    for name, tensor in asm.trace.tensors.items():
        address = tensor.address or 0
        shift = asm.addresses[name] - (address - address % LINE_BYTES)
        words = _kept_words(tensor)
        first_word = -1 if tensor.contents is None else asm.reserve("words", words)
        end = address + (tensor.bytes if address else 0)
        yield Region(address, end, shift, first_word, words, window_policy(tensor.persisting or 0))


def _kept_words(tensor: Tensor) -> int:
    """Words are counted from the multiple of 4 B at or below the tensor's address."""
    if tensor.contents is None:
        return 0
    lead = (tensor.address or 0) % 4
    given = len(tensor.contents) if tensor.known is None else min(tensor.bytes, MAX_CONTENTS_BYTES)
    return min(cdiv(lead + tensor.bytes, 4), cdiv(lead + given, 4) + _KEPT_ZEROS)


def initial_words(tensor: Tensor) -> NDArray[np.uint32]:
    lead = bytes((tensor.address or 0) % 4)
    return as_words(lead + (tensor.contents or b"")[: tensor.bytes])


def unknown_words(tensor: Tensor, count: int) -> NDArray[np.bool_]:
    """Tell which of the first words of a tensor that is `known` in part lie outside those parts."""
    lead = (tensor.address or 0) % 4
    unknown = np.ones(count, bool)
    for start, end in tensor.known or ():
        unknown[cdiv(lead + start, 4) : (lead + end) // 4] = False
    return unknown


def thread_ids(block: tuple[int, int, int]) -> NDArray[np.int64]:
    """Return each lane's x, y, z and number in its warp, warp after warp."""
    threads = np.arange(round_up(math.prod(block), LANES)).reshape(-1, LANES)
    x, y, _ = block
    ids = (threads % x, threads // x % y, threads // (x * y), threads % LANES)
    return np.stack(ids, axis=1).ravel()
