"""What `gpusim record` says when the program has ended."""

from pathlib import Path

from rich.console import Console

from gpusim.record.saving import KEPT, Saved
from gpusim.support.text.tables import Table, print_first_rows
from gpusim.support.text.words import by, counted, scaled

_MOST_ROWS = 20


def print_recorded(out: Console, saved: Saved, folder: Path, status: int) -> None:
    if status:
        out.print(f"The program ended with status {status}.", style="bold")
    if saved.is_marked:
        out.print("Only the launches between its calls that start and stop a profiler count.")
    if saved.launches:
        _print_launches(out, saved, folder)
    else:
        out.print("No launch was recorded.", style="bold")
    for (kernel, reason), count in saved.missed.most_common():
        out.print(f"Left out: {counted(count, 'launch')} of {kernel}, because {reason}.")


def _print_launches(out: Console, saved: Saved, folder: Path) -> None:
    launches = saved.launches
    first = next(iter(launches.values()))
    out.print(
        f"Recorded {counted(saved.counts.total(), 'launch')} on an {first['gpu']}, and saved the "
        f"{len(launches):,} distinct in {folder}.",
        style="bold",
    )
    rows = [
        (x["file"], saved.counts[key], by(x["grid"]), by(x["block"])) for key, x in launches.items()
    ]
    table = Table("Launches", ("File", "Times", "Grid", "Block"), rows)
    print_first_rows(out, table, _MOST_ROWS, f"ls {folder}")
    tables = f"{counted(len(saved.tables), 'table')} of {scaled(sum(saved.tables.values()))}"
    out.print(f"\n{KEPT}")
    out.print(f"The folder holds the kernels' code and parameters, and {tables}.")
    if in_graphs := sum(x["is_in_graph"] for x in launches.values()):
        out.print(f"Within CUDA graphs no table can be read: {counted(in_graphs, 'launch')}.")
    out.print(f"Next, on any machine: gpusim run {folder / first['file']}")
