"""What there is to choose from: GPUs and workloads."""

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


def print_workloads(out: Console) -> None:
    from gpusim.kernels.registry import WORKLOADS
    from gpusim.kernels.sources import examples

    out.print("Workloads: gpusim run NAME key=value ...", style="bold")
    for name, description in WORKLOADS.items():
        fields = description.model_fields
        needed = [key for key, field in fields.items() if field.is_required()]
        out.print(f"\n{name}", style="bold", end=": ")
        out.print(description.__doc__)
        out.print(f"  needs    {' '.join(needed)}")
        out.print(f"  optional {' '.join(key for key in fields if key not in needed)}")
    out.print(f"\nExamples: gpusim run FILE (in {examples()[0].parent})", style="bold")
    for path in examples():
        out.print(f"  {path.name}")
    out.print("\nStudies: gpusim sweep FILE", style="bold")
    for path in sorted((examples()[0].parent / "studies").glob("*.toml")):
        out.print(f"  {path.name}")


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
