"""The list of built-in workloads and examples that `gpusim run` prints."""

from rich.console import Console

from gpusim.kernels.registry import WORKLOADS
from gpusim.kernels.sources import examples


def print_workloads(out: Console) -> None:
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
