"""Compares the launches that gpusim builds for a case with those that were recorded on a GPU."""

import importlib
import itertools
import re

import gpusim
from gpusim.frontends.languages.cute.runtime import UNWRITTEN
from gpusim.frontends.languages.cutile.packing import LISTS
from gpusim.frontends.sass.launch import kernel_in

_POINTER_BYTES = 8
_NO_MORE = itertools.repeat(b"")


def captured(language, case, arch="h100"):
    """Return a case's program, from the very code that ran on the GPU."""
    with gpusim.virtual_gpu(arch):
        launch = importlib.import_module(f"cases_{language}").CASES[case]()
        launch()
        return gpusim.capture(launch)


def differences(program, recorded):
    """Return a line for each way in which a program's launches differ from the recorded ones."""
    recording = program._recording
    built = [recording.kernels[call.kernel] for call in recording.calls]
    if len(built) != len(recorded):
        return [f"{len(built)} launches, not {len(recorded)}"]
    found = []
    for ours, theirs in zip(built, recorded, strict=True):
        required = kernel_in(recording.cubins[ours.cubin], ours.symbol).required_cluster
        shapes = {"cluster": required or (1, 1, 1)} | theirs
        for key in ("grid", "block", "cluster", "smem_bytes"):
            value = shapes[key] if key == "smem_bytes" else tuple(shapes[key])
            if getattr(ours, key) != value:
                found.append(f"{key} is {getattr(ours, key)}, not {value}")
        our_words = _words(ours.parameters, [(at, x.size_bytes) for at, x in ours.buffers])
        written = map(_as_written, theirs["parameters"], itertools.chain(ours.parameters, _NO_MORE))
        their_words = _words(written, _buffers(theirs, ours))
        found += [
            f"parameter {number}, byte {at}: {our_words.get((number, at))}, not {word}"
            for number, at in sorted(our_words.keys() | their_words.keys())
            if our_words.get((number, at)) != (word := their_words.get((number, at)))
        ]
    return found


def _as_written(recorded, ours):
    """Hide the bytes that CuTe DSL's host code never writes, which held whatever its stack did."""
    theirs = bytearray.fromhex(recorded)
    for run in re.finditer(b"%c{2,}" % UNWRITTEN, ours[: len(theirs)]):
        theirs[run.start() : run.end()] = run[0]
    return theirs


def _buffers(theirs, ours):
    """Return the recorded buffers. cuTile puts its lists anywhere in a pool, so cut them out."""
    buffers = [(x["address"], x["bytes"]) for x in theirs.get("buffers", ())]
    for address, lists in (x for x in ours.buffers if x[1].name == LISTS):
        number = ours.parameters.index(address.to_bytes(_POINTER_BYTES, "little"))
        first = int.from_bytes(bytes.fromhex(theirs["parameters"][number]), "little")
        buffers = [(at, size) for at, size in buffers if not 0 <= first - at < size]
        buffers.append((first, lists.size_bytes))
    return buffers


def _words(parameters, buffers):
    """Return each 8 B of the parameters. A pointer becomes its buffer's number and an offset."""
    numbers = {}
    words = {}
    for number, parameter in enumerate(parameters, 1):
        for at in range(0, len(parameter), _POINTER_BYTES):
            word = parameter[at : at + _POINTER_BYTES]
            words[number, at] = word.hex()
            for start, size in buffers:
                if 0 <= (offset := int.from_bytes(word, "little") - start) < size:
                    words[number, at] = f"buffer {numbers.setdefault(start, len(numbers))}+{offset}"
    return words
