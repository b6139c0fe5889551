"""The arguments of `gpusim archs`."""

from typing import Annotated

import typer

from gpusim.cli.options import AsJson, GpuChoice, Settings, print_json


def archs(
    name: Annotated[str | None, typer.Argument(help="A GPU's name, or an arch file.")] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """List the GPUs, or one GPU's parameters with their units and origins."""
    from gpusim.arch import arch_names
    from gpusim.report.archs import print_arch, print_archs
    from gpusim.support.text.tables import console

    gpus = [GpuChoice(each, settings).load() for each in ([name] if name else arch_names())]
    if as_json:
        print_json({gpu.name: gpu.describe() for gpu in gpus})
    elif name:
        print_arch(console(), gpus[0])
    else:
        print_archs(console(), gpus)
