"""The arguments of `gpusim check`."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpusim
from gpusim.cli.answers import Fallback, Picture, finish, numbers, pasted
from gpusim.cli.groups import grouped
from gpusim.cli.keywords import call, require_keywords, taken
from gpusim.cli.options import AsJson, GpuChoice, assignments
from gpusim.support.diagnostics import Finding, InputError, unknown

if TYPE_CHECKING:
    from gpusim.arch import Arch
    from gpusim.support.text.answer import Answer


_LISTS = (
    "dims",
    "strides",
    "box",
    "element_strides",
    "lower_corner",
    "upper_corner",
    "start",
    "offsets",
    "tile",
    "tmem",
    "columns",
)
_COPY = ("start", "store", "gather", "offsets", "smem_offset", "reader")
"""The parameters that describe one copy, and not the descriptor."""


@grouped
def check(
    subject: Annotated[
        str,
        typer.Argument(
            help="A workload or kernel file, as for `run`; Tile IR (.mlir); a log with dumps of "
            "descriptors, or - for stdin; or one of tensor_map, im2col, budget, tmem, tcgen05."
        ),
    ],
    parameters: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Its parameters.")
    ] = None,
    *,
    chosen: GpuChoice,
    needless: Annotated[
        bool, typer.Option("--needless", help="Also find waits and stages that can go.")
    ] = False,
    effort: Annotated[
        float, typer.Option(help="How many times the usual work to do before sampling or stopping.")
    ] = 1,
    alias: Annotated[
        list[str] | None, typer.Option(help="Tile IR: pointers that may overlap: arg0,arg3 or all.")
    ] = None,
    rewrite: Annotated[
        Path | None, typer.Option(help="Tile IR: write it repaired, or else minimised.")
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(help="Tile IR: write the proof that it has no race.")
    ] = None,
    verify: Annotated[Path | None, typer.Option(help="Tile IR: only verify this proof.")] = None,
    fallback: Fallback = False,
    picture: Picture = None,
    as_json: AsJson = False,
) -> None:
    """Is it legal on this GPU, can it hang or race, and what is the smallest fix?

    \b
    gpusim check my_kernel.py
    gpusim check cutile_gemm.py
    gpusim check kernel.mlir --rewrite better.mlir
    gpusim check failed_descriptor.txt
    gpusim check tensor_map dtype=bf16 dims=511,256 strides=1022 box=64,64
    gpusim check budget tile=128x256x64 dtype=fp16 stages=4
    gpusim check tmem columns=384,4,4,4 --arch b200
    """
    from gpusim.rules.tma.dumps import is_dump

    gpu = chosen.load()
    given = assignments(parameters)
    is_code = re.search(r"\.(py|toml|json|csv|ttgir)(:\w+)?$", subject, re.IGNORECASE)
    if subject.lower().endswith((".mlir", ".tileir")):
        answer = _tokens(subject, given, alias or [], rewrite, certificate, verify)
    elif alias or rewrite or certificate or verify:
        raise InputError("--alias, --rewrite, --certificate and --verify need a .mlir file")
    elif subject in _SUBJECTS:
        answer = _SUBJECTS[subject](gpu, _typed(given))
    elif not is_code and (is_dump(text := pasted(subject)) or text != subject):
        answer = _log(gpu, text, _typed(given), needs_one=fallback or bool(picture))
    else:
        answer = _kernel(gpu, subject, given, needless, effort)
    if fallback:
        answer.facts["without TMA"] = gpusim.fallback_cost(answer.descriptor, gpu)
    finish(answer, as_json, picture)


def _typed(given: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters with `128x64` parsed as a list and `0x80` as a number."""
    typed = dict(given)
    for key, value in given.items():
        if key in _LISTS and not isinstance(value, list):
            typed[key] = numbers(str(value), key)
        elif isinstance(value, str) and re.fullmatch("0x[0-9a-fA-F]{1,16}", value):
            typed[key] = int(value, 16)
    return typed


def _kernel(
    gpu: "Arch", subject: str, given: dict[str, Any], needless: bool, effort: float
) -> "Answer":
    from gpusim.report.kernel_check import explain_kernel

    return explain_kernel(gpusim.load_workload(subject, **given), gpu, needless, effort)


def _tokens(
    name: str,
    given: dict[str, Any],
    aliases: list[str],
    rewrite: Path | None,
    certificate: Path | None,
    verify: Path | None,
) -> "Answer":
    from gpusim.kernels.sources import file_or_example
    from gpusim.report.tokens import explain_and_save, explain_verification

    path = file_or_example(name)
    if verify:
        return explain_verification(path, verify)
    if "aliases" in given:
        raise InputError("give aliases with --alias")
    return explain_and_save(gpusim.Tokens(path, aliases, **given), rewrite, certificate)


def _log(gpu: "Arch", text: str, copy: dict[str, Any], needs_one: bool) -> "Answer":
    from gpusim.report.dumps import explain_dumps
    from gpusim.rules.tma.dumps import read_dumps

    dumps = read_dumps(text)
    if needs_one and len(dumps) > 1:
        raise InputError(f"--fallback and --picture need one dump, and the log has {len(dumps):,}")
    return explain_dumps(dumps, gpu, lambda descriptor: _descriptor(gpu, descriptor, dict(copy)))


def _tensor_map(gpu: "Arch", given: dict[str, Any]) -> "Answer":
    copy = taken(given, *_COPY)
    return _descriptor(gpu, call(gpusim.TensorMap, {"strides": ()} | given), copy)


def _im2col(gpu: "Arch", given: dict[str, Any]) -> "Answer":
    copy = taken(given, *_COPY)
    return _descriptor(gpu, call(gpusim.Im2colMap, {"strides": ()} | given), copy)


def _descriptor(gpu: "Arch", descriptor: Any, copy: dict[str, Any]) -> "Answer":
    from gpusim.report.tma import explain_descriptor

    for key in copy.keys() - set(_COPY):
        raise unknown("parameter", key, _COPY)
    place = taken(copy, "smem_offset", "reader")
    if copy.keys() & {"store", "offsets"} and "start" not in copy:
        raise InputError("a copy needs its start, innermost first, as in start=0,0")
    require_keywords(descriptor.check, copy, skip=1)
    require_keywords(gpusim.check_agreement, place, skip=1)
    return explain_descriptor(descriptor, gpu, copy, **place)


def _budget(gpu: "Arch", given: dict[str, Any]) -> "Answer":
    from gpusim.report.hardware import explain_budget

    if "roles" in given:
        given["roles"] = _named(given["roles"], "roles=producer:4:40,consumer:8:232")
    if "buffers" in given:
        buffers = _named(given["buffers"], "buffers=out:16384")
        given["buffers"] = {name: math.prod(sizes) for name, sizes in buffers.items()}
    return explain_budget(call(gpusim.budget, given, gpu))


def _named(text: object, example: str) -> dict[str, tuple[int, ...]]:
    """Parse `name:1:2,other:3` into the numbers of each name."""
    if not re.fullmatch(r"(\w+(:\d{1,12})+(,|$))+", str(text)):
        raise InputError(f"expected the form {example}, not {text!r}")
    parts = [part.split(":") for part in str(text).strip(",").split(",")]
    if len({name for name, *_ in parts}) < len(parts):
        raise InputError(f"a name is given twice in {text}")
    return {name: tuple(map(int, values)) for name, *values in parts}


def _tmem(gpu: "Arch", given: dict[str, Any]) -> "Answer":
    from gpusim.report.hardware import explain_allocation, explain_tmem_access

    if "shape" not in given:
        return explain_allocation(call(gpusim.tmem_allocation, given, gpu))
    room = taken(given, "allocated")
    access = call(gpusim.TmemAccess, given)
    return explain_tmem_access(access, call(access.check, room, gpu), gpu)


def _tcgen05(gpu: "Arch", given: dict[str, Any]) -> "Answer":
    from gpusim.report.hardware import explain_matrix
    from gpusim.rules.tensor_cores import tcgen05_problem

    problem = call(tcgen05_problem, given) if gpu.has("tcgen05") else f"{gpu.name} has no tcgen05"
    return explain_matrix([], [Finding("error", "mma.shape", problem)] if problem else [], gpu)


_SUBJECTS = {
    "tensor_map": _tensor_map,
    "im2col": _im2col,
    "budget": _budget,
    "tmem": _tmem,
    "tcgen05": _tcgen05,
}
