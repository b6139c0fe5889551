"""The tables of GPUs and of their parameters that `gpusim archs` prints."""

from collections.abc import Iterable

from rich.console import Console

from gpusim.arch import Arch
from gpusim.results.accuracy import UNVALIDATED, measured_by
from gpusim.support.text.tables import Table, print_table
from gpusim.support.text.words import scaled


def print_archs(out: Console, archs: Iterable[Arch]) -> None:
    rows = (
        (
            arch.name,
            arch.title,
            arch.sm.count,
            f"{arch.l2.size_bytes >> 20} MiB",
            scaled(arch.hbm.peak_bytes_per_second, "B/s"),
            ", ".join(who.split(" (")[0] for who in measured_by(arch)) or UNVALIDATED,
        )
        for arch in archs
    )
    print_table(out, Table("GPUs", ("name", "", "SMs", "L2", "HBM", "measured by"), [*rows]))
    out.print("\n`gpusim archs NAME` lists every parameter; `--set key=value` changes one.")


def print_arch(out: Console, arch: Arch) -> None:
    rows = (
        (key, _value(entry["value"]), entry["unit"], entry["origin"], entry["meaning"])
        for key, entry in arch.describe().items()
    )
    print_table(out, Table(arch.title, ("key", "value", "unit", "origin", "meaning"), [*rows]))


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
