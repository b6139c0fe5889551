"""Nsight Systems' kernel trace: `nsys stats --report cuda_gpu_trace --format csv`."""

import re
from collections.abc import Iterator

from gpusim.arch.counters import TIME
from gpusim.profiles.launches import NSIGHT_SYSTEMS, Launch, Reading, count
from gpusim.profiles.sheets import Sheet
from gpusim.profiles.units import split_unit
from gpusim.support.diagnostics import InputError

_METRICS = {
    "Duration": TIME,
    "Reg/Trd": "launch__registers_per_thread",
    "StcSMem": "launch__shared_mem_per_block_static",
    "DymSMem": "launch__shared_mem_per_block_dynamic",
}


def launches(sheet: Sheet) -> Iterator[Launch]:
    """Yield the kernel launches. Copies and memsets, which have no grid, are left out."""
    name = sheet.getter("Name")
    device = sheet.getter("Device")
    extents = [sheet.getter(what + axis) for what in ("Grd", "Blk") for axis in "XYZ"]
    columns = [
        (metric, split_unit(sheet.header[at])[1], at)
        for title, metric in _METRICS.items()
        if (at := sheet.column(title)) is not None
    ]
    if any(not unit for metric, unit, _ in columns if "shared_mem" in metric):
        raise InputError(f"{sheet.path}: StcSMem and DymSMem need their unit, as in DymSMem (MB)")
    kernels = ((line, cells) for line, cells in sheet.rows() if extents[0](cells))
    for index, (line, cells) in enumerate(kernels):
        sizes = tuple(count(extent(cells), sheet.place(line)) for extent in extents)
        yield Launch(
            index,
            name(cells),
            NSIGHT_SYSTEMS,
            sizes[:3],
            sizes[3:],
            re.sub(r" \(\d+\)$", "", device(cells)) or None,
            readings=[Reading(metric, unit, cells[at], line) for metric, unit, at in columns],
        )
