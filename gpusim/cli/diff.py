"""The arguments of `gpusim diff`."""

from dataclasses import asdict
from typing import Annotated

import typer

import gpusim
from gpusim.cli.options import AsJson, Cache, Counters, Fast, print_json
from gpusim.cli.spaces import ArchTries, Gpus, gpus_of, grid_of
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError

_PARTS = (
    "inputs",
    "launches",
    "causes",
    "code",
    "opcodes",
    "lines",
    "ops",
    "units",
    "activities",
    "traffic",
    "counters",
)


def diff(
    first: Annotated[str, typer.Argument(help="A result from `gpusim run --json`, or a workload.")],
    rest: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SECOND] [KEY=VALUES...]",
            help="The other result or workload. Parameters take two values where they differ.",
        ),
    ] = None,
    arch: Gpus = None,
    settings: ArchTries = None,
    cache: Cache = "cold",
    fast: Fast = False,
    counters: Counters = False,
    as_json: AsJson = False,
) -> None:
    """What changed between two results, and why the time did.

    \b
    gpusim diff before.json after.json
    gpusim diff gemm m=2048 n=2048 k=2048 stages=2,4
    gpusim diff cutile_gemm.py triton_gemm.py
    """
    from gpusim.study.difference import explain_diff
    from gpusim.study.points import Point, axes_of

    if rest and len(rest) == 1 and rest[0].lower().endswith(".json") and "=" not in rest[0]:
        if settings or fast or arch or cache != "cold":
            raise InputError("saved results are compared as they are; leave out the options")
        found = gpusim.diff(first, rest[0])
    else:
        names = [first]
        if rest and "=" not in rest[0]:
            names.append(rest.pop(0))
        axes = axes_of({"arch": gpus_of(arch) or DEFAULT_ARCH, **grid_of(rest, settings)})
        if max(map(len, [names, *axes.values()])) != 2:
            raise InputError(
                "give two .json results, two workloads, or two values of a parameter: stages=2,4"
            )
        gpus = axes.pop("arch")
        results = []
        for side in (0, -1):
            values = {key: tried[side] for key, tried in axes.items()}
            point = Point(gpusim.load_arch(gpus[side]), values, cache)
            work = gpusim.load_workload(names[side], **point.parameters)
            results.append(gpusim.simulate(work, point.arch(), point.cache, fast=fast))
        found = gpusim.diff(*results)
    if as_json:
        times = {"before_us": found.before.time_us, "after_us": found.after.time_us}
        parts = {name: [x._asdict() for x in getattr(found, name)] for name in _PARTS}
        warnings = [asdict(finding) for finding in found.warnings]
        print_json({"speedup": found.speedup, **times, **parts, "warnings": warnings})
    else:
        print(explain_diff(found, counters))
