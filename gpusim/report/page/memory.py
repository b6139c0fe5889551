"""The memory chart: the places that data passes from the SMs to HBM, and the links between."""

from dataclasses import dataclass, field

from gpusim.arch import Arch
from gpusim.results import Result
from gpusim.results.breakdown import TENSOR_CORES, TENSOR_MEMORY, Unit
from gpusim.support.text.words import counted, scaled

_PIPES = (TENSOR_CORES, "issue slots", "fp32 pipe", "integer pipe", "MUFU pipe")
_SHARED = "shared-memory port"
_STORAGE = (_SHARED, TENSOR_MEMORY, "L1", "TMA engines")


@dataclass(frozen=True)
class Place:
    """A box of the chart. `link` leads to it from the one before, and `units` lie inside it."""

    name: str
    about: list[str]
    link: Unit | None = None
    units: list[list[Unit]] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    """The places in order, from the SMs to HBM."""

    places: list[Place]
    busiest: Unit
    remarks: dict[str, str]
    """A further line for some units, by the unit's name."""


def chart(result: Result) -> Chart:
    units = {unit.name: unit for unit in result.units}
    conflicts = sum(line.conflicts for line in result.source_lines)
    remarks = {_SHARED: counted(conflicts, "bank conflict")}
    busiest = max(units.values(), key=lambda unit: unit.utilisation)
    return Chart(_places(result.arch, units), busiest, remarks)


def _places(arch: Arch, units: dict[str, Unit]) -> list[Place]:
    l2 = arch.l2
    fabric = units["L2 fabric"]
    amd = arch.has("lds")
    private = l2.sharing == "private"  # then the fabric lies behind L2, and not between its parts
    sm = [
        f"{arch.sm.count} {'CUs' if amd else 'SMs'}, each with {_binary(4 * arch.sm.registers)} of "
        f"registers and {_binary(arch.smem.size_bytes)} of {'LDS' if amd else 'shared memory'}"
    ]
    in_sm = [[units[name] for name in names if name in units] for names in (_PIPES, _STORAGE)]
    in_l2 = [units["L2"]]
    if l2.partitions > 1 and not private:
        in_l2.append(fabric)
    places = [
        Place("SM", sm, units=in_sm),
        Place("GPC", [counted(len(arch.gpc_sizes), "XCD" if amd else "GPC")], units["SM links"]),
        Place(
            "L2",
            [_binary(l2.size_bytes), counted(l2.partitions, "partition")],
            units["GPC links"],
            [in_l2],
        ),
    ]
    if arch.l3:
        link = fabric if private else units["L3"]
        places.append(Place("L3", [_binary(arch.l3.size_bytes)], link, [[units["L3"]]]))
    elif private:
        places.append(Place("Fabric", [], fabric))
    hbm = [_binary(arch.hbm.capacity_bytes), scaled(arch.hbm.peak_bytes_per_second, "B/s")]
    return [*places, Place("HBM", hbm, units["HBM"])]


def _binary(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"
