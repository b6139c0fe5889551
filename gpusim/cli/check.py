"""gpusim check"""

import contextlib
import dataclasses
import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from gpusim.cli.answers import Fallback, Picture, finish, numbers, pasted
from gpusim.cli.options import AsJson, Gpu, Settings, assignments
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import Finding, InputError, KernelError, errors, unknown

if TYPE_CHECKING:
    from gpusim.arch import Arch
    from gpusim.support.text.answer import Answer

T = TypeVar("T")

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


def check(
    subject: Annotated[
        str,
        typer.Argument(
            help="A workload or kernel file, as for `run`; Tile IR (.mlir); a descriptor's dump, "
            "or - for stdin; or one of tensor_map, im2col, budget, tmem, tcgen05."
        ),
    ],
    parameters: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Its parameters.")
    ] = None,
    arch: Gpu = DEFAULT_ARCH,
    settings: Settings = None,
    needless: Annotated[
        bool, typer.Option("--needless", help="Also find waits and stages that can go.")
    ] = False,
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
    gpusim check kernel.mlir --rewrite better.mlir
    gpusim check failed_descriptor.txt
    gpusim check tensor_map dtype=bf16 dims=511,256 strides=1022 box=64,64
    gpusim check budget tile=128x256x64 dtype=fp16 stages=4
    gpusim check tmem columns=384,4,4,4 --arch b200
    """
    from gpusim.arch import load_arch
    from gpusim.rules.tma.dumps import is_dump

    gpu = load_arch(arch, assignments(settings))
    given = assignments(parameters)
    is_code = re.search(r"\.(py|toml|json|csv|ttgir)(:\w+)?$", subject, re.IGNORECASE)
    if subject.lower().endswith((".mlir", ".tileir")):
        answer = _tokens(subject, given, alias or [], rewrite, certificate, verify)
    elif alias or rewrite or certificate or verify:
        raise InputError("--alias, --rewrite, --certificate and --verify need a .mlir file")
    elif subject in _SUBJECTS:
        answer = _SUBJECTS[subject](gpu, _typed(given))
    elif not is_code and (is_dump(text := pasted(subject)) or text != subject):
        from gpusim.rules.tma.dumps import parse_tensor_map

        answer = _descriptor(gpu, parse_tensor_map(text), _typed(given))
    else:
        answer = _kernel(gpu, subject, given, needless)
    if fallback:
        from gpusim.study.fallback import fallback_cost

        answer.facts["without TMA"] = fallback_cost(answer.descriptor, gpu)
    finish(answer, as_json, picture)


def _typed(given: dict[str, Any]) -> dict[str, Any]:
    typed = dict(given)
    for key, value in given.items():
        if key in _LISTS and not isinstance(value, list):
            typed[key] = numbers(str(value), key)
        elif isinstance(value, str) and re.fullmatch("0x[0-9a-fA-F]{1,16}", value):
            typed[key] = int(value, 16)
    return typed


def _called(function: Callable[..., T], given: dict[str, Any], *first: Any) -> T:
    known = dict(list(inspect.signature(function).parameters.items())[len(first) :])
    for key in given.keys() - known.keys():
        raise unknown("parameter", key, known)
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in given:
            raise InputError(f"{name} is required; the parameters are {', '.join(known)}")
        for kind in (bool, int, str):
            fits = type(given.get(name)) is kind or name not in given
            if not fits and parameter.annotation in (kind, kind | None):
                raise InputError(f"{name} must be {_WORDS[kind]}, not {given[name]!r}")
    return function(*first, **given)


_WORDS = {bool: "true or false", int: "a whole number", str: "a name"}


def _kernel(gpu: "Arch", subject: str, given: dict[str, Any], needless: bool) -> "Answer":
    import gpusim
    from gpusim.report.hardware import explain_kernel
    from gpusim.trace.legality import trace_budget

    work = gpusim.load_workload(subject, **given)
    try:
        plan = work.plan(gpu)
    except KernelError as error:
        return explain_kernel(work.name, [], error.findings, gpu)
    budgets = [trace_budget(trace, gpu) for trace in plan.traces]
    findings = gpusim.check(plan.traces, gpu)
    notes = gpusim.needless_order(work, gpu) if needless and not errors(findings) else []
    answer = explain_kernel(work.name, budgets, [*findings, *notes], gpu, findings.coverage)
    answer.notes += plan.caveats
    if needless and not errors(findings) and not any(x.rule == "needless.wait" for x in notes):
        answer.notes.append("no wait could be shown to be needless")
    return answer


def _tokens(
    name: str,
    given: dict[str, Any],
    aliases: list[str],
    rewrite: Path | None,
    certificate: Path | None,
    verify: Path | None,
) -> "Answer":
    from gpusim.frontends.tileir import Tokens, verify_tokens
    from gpusim.frontends.tileir.analysis import explain_tokens
    from gpusim.frontends.tileir.conflicts import Assumptions
    from gpusim.kernels.sources import file_or_example
    from gpusim.report.tokens import explain_verification
    from gpusim.support.files import read_json, write_atomically

    path = file_or_example(name)
    if verify:
        if findings := verify_tokens(path, verify):
            return explain_verification(findings, [])
        proof = read_json(verify)
        return explain_verification([], Assumptions(proof["aliases"], proof["given"]).in_words())
    if "aliases" in given:
        raise InputError("give aliases with --alias")
    tokens = Tokens(path, aliases, **given)
    answer = explain_tokens(tokens)
    if rewrite:
        write_atomically(rewrite, tokens.rewritten())
        answer.facts["rewritten"] = str(rewrite)
    if certificate and not errors(tokens.findings):
        tokens.save_certificate(certificate)
        answer.facts["certificate"] = str(certificate)
    return answer


def _described(kind: str) -> Callable[["Arch", dict[str, Any]], "Answer"]:
    def answer(gpu: "Arch", given: dict[str, Any]) -> "Answer":
        import gpusim

        copy = {key: given.pop(key) for key in _COPY if key in given}
        return _descriptor(gpu, _called(getattr(gpusim, kind), {"strides": ()} | given), copy)

    return answer


def _descriptor(gpu: "Arch", it: Any, copy: dict[str, Any]) -> "Answer":
    from gpusim.report.hardware import explain_descriptor
    from gpusim.rules.tma.agreement import check_agreement
    from gpusim.rules.tma.descriptor import integers, smem_findings
    from gpusim.rules.tma.formats import GATHERED_ROWS

    for key in copy.keys() - set(_COPY):
        raise unknown("parameter", key, _COPY)
    place: dict[str, Any] = {key: copy.pop(key) for key in ("smem_offset", "reader") if key in copy}
    if copy.keys() & {"store", "offsets"} and "start" not in copy:
        raise InputError("a copy needs its start, innermost first, as in start=0,0")
    findings = _called(it.check, copy, gpu)
    gathers = copy.get("gather") and len(it.dims) == 2
    moved = dataclasses.replace(it, box=(it.box[0], GATHERED_ROWS)) if gathers else it
    if errors(findings):
        place.pop("reader", None)
        findings += smem_findings(*integers("smem_offset", [place.get("smem_offset", 0)]))
    else:
        findings += _called(check_agreement, place, moved)
        if (end := place.get("smem_offset", 0) + moved.smem_bytes) > gpu.smem.size_bytes:
            message = f"the box ends at byte {end:,} of {gpu.smem.size_bytes:,}"
            findings.append(Finding("error", "fit.smem", message, "use a smaller box or offset"))
    wanted = dataclasses.replace(it, box=(it.box[0], 1)) if gathers else it
    answer = explain_descriptor(it, findings, gpu, moved, wanted.repaired(gpu))
    if errors(it.check(gpu)):
        answer.subject = it.repaired(gpu)
    elif "start" in copy:
        with contextlib.suppress(InputError):  # a copy that cannot run has no picture of its own
            answer.subject = it.placement(smem_offset=place.get("smem_offset", 0), **copy)
    return answer


def _budget(gpu: "Arch", given: dict[str, Any]) -> "Answer":
    from gpusim.report.hardware import explain_budget
    from gpusim.rules.budget import budget

    if "roles" in given:
        given["roles"] = _named(given["roles"], "roles=producer:4:40,consumer:8:232")
    if "buffers" in given:
        given["buffers"] = {
            k: math.prod(v) for k, v in _named(given["buffers"], "buffers=out:16384").items()
        }
    return explain_budget(_called(budget, given, gpu))


def _named(text: object, example: str) -> dict[str, tuple[int, ...]]:
    if not re.fullmatch(r"(\w+(:\d{1,12})+(,|$))+", str(text)):
        raise InputError(f"expected the form {example}, not {text!r}")
    parts = [part.split(":") for part in str(text).strip(",").split(",")]
    if len({name for name, *_ in parts}) < len(parts):
        raise InputError(f"a name is given twice in {text}")
    return {name: tuple(map(int, values)) for name, *values in parts}


def _tmem(gpu: "Arch", given: dict[str, Any]) -> "Answer":
    from gpusim.report.hardware import explain_allocation, explain_tmem_access
    from gpusim.rules.tmem import TmemAccess, tmem_allocation

    if "shape" not in given:
        return explain_allocation(_called(tmem_allocation, given, gpu))
    room = {key: given.pop(key) for key in ("allocated",) if key in given}
    access = _called(TmemAccess, given)
    return explain_tmem_access(access, _called(access.check, room, gpu), gpu)


def _tcgen05(gpu: "Arch", given: dict[str, Any]) -> "Answer":
    from gpusim.report.hardware import explain_matrix
    from gpusim.rules.tensor_cores import tcgen05_problem

    problem = (
        _called(tcgen05_problem, given) if gpu.has("tcgen05") else f"{gpu.name} has no tcgen05"
    )
    return explain_matrix([], [Finding("error", "mma.shape", problem)] if problem else [], gpu)


_SUBJECTS = {
    "tensor_map": _described("TensorMap"),
    "im2col": _described("Im2colMap"),
    "budget": _budget,
    "tmem": _tmem,
    "tcgen05": _tcgen05,
}
