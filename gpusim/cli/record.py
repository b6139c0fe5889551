"""The arguments of `gpusim record`."""

from pathlib import Path
from typing import Annotated

import typer


def record(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after --.")],
    folder: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="A new folder for the recording.")
    ],
    only: Annotated[
        str, typer.Option(metavar="PATTERN", help="A regular expression for the kernels' names.")
    ] = "",
    limit: Annotated[
        int, typer.Option(min=1, help="The most distinct launches of one process.")
    ] = 1000,
) -> None:
    """Run a Python program on this machine's GPU, and save each distinct launch for `run`.

    Of the GPU's memory it keeps integer tables, and no other data.

    \b
    gpusim record -o launches -- python app.py
    gpusim run launches/001_gemm.toml --arch h200
    """
    from gpusim.record.running import record as run_and_record
    from gpusim.report.recorded import print_recorded
    from gpusim.support.text.tables import console

    saved, status = run_and_record(command, folder, only, limit)
    print_recorded(console(), saved, folder, status)
    raise typer.Exit(int(status != 0 or not saved.launches))
