"""Workloads from files: TOML descriptions, users' Python, saved traces and address traces."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpusim.arch.keys import parameters as arch_parameters
from gpusim.frontends.languages.releases import explaining
from gpusim.frontends.languages.tilelang.user_code import advising
from gpusim.kernels.inputs import read_table
from gpusim.kernels.registry import WORKLOADS, workload
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.files import PathLike, bundled, check_version, read_json, read_toml
from gpusim.support.files.text import read_bytes
from gpusim.support.user_code import blaming, run_file
from gpusim.support.version import DESCRIPTION_VERSION
from gpusim.trace import Workload
from gpusim.trace.addresses import import_addresses
from gpusim.trace.file import traces_from
from gpusim.trace.program import PROGRAM_FORMAT

FILE_PARAMETERS = ("lengths", "q_len", "page_table", "config")
"""The parameters that may name a file, which a description gives relative to itself."""
_EXAMPLE_FOLDERS = (Path(), Path("workloads"), Path("workloads/studies"))


def examples() -> list[Path]:
    """Return the ready-to-run descriptions and kernels that ship with gpusim."""
    return sorted(
        path for path in bundled("workloads").iterdir() if path.suffix in (".toml", ".py")
    )


def file_or_example(name: str) -> Path:
    """Return `name` as a path; or, if there is no such file, the example of that name."""
    path = Path(name)
    if os.path.exists(path) or path.parent not in _EXAMPLE_FOLDERS:
        return path
    for folder in (bundled("workloads"), bundled("workloads") / "studies"):
        if os.path.isfile(folder / path.name):
            return folder / path.name
    return path


def load_workload(source: PathLike, /, **parameters: Any) -> Workload:
    """Load a workload from a file, or a built-in one by name.

    Args:
        source: A built-in workload's name, or a file: a description (`.toml`) of a built-in
            workload or of a launch of PTX or a cubin, your own kernel (`.py`, or `file.py:function`
            to choose one of several), a compiled Triton kernel (`.ttgir`), a saved trace or
            program (`.json`), or a trace of addresses (`.csv`, `.tsv`, `.txt`).
            A file that does not exist is looked for among the examples. Python files are run.
        **parameters: The workload's parameters, which override those in the file. Traces take
            none.

    Returns:
        A workload that `simulate`, `check` and the studies take.

    Raises:
        InputError: The file is missing or malformed, a parameter is wrong, or the Python code
            fails. The message names the place.
    """
    if misplaced := parameters.keys() & arch_parameters().keys():
        key = min(misplaced)
        raise InputError(f"{key} belongs to the GPU; change it with --set, or load_arch")
    name = str(source)
    if name in WORKLOADS:
        return workload(name, **parameters)
    function = None
    if ".py:" in name:
        name, function = name.rsplit(":", 1)
    path = file_or_example(name)
    if os.path.isdir(path) and (first := min(path.glob("*.toml"), default=None)):
        raise InputError(f"{path} is a folder; name one of its descriptions, such as {first}")
    match path.suffix.lower():
        case ".toml":
            return _description(path, parameters)
        case ".py":
            return _python(path, function, parameters)
        case ".ttgir":
            return _cached_kernel(path, parameters, Path())
        case ".json" | ".csv" | ".tsv" | ".txt" as suffix:
            if parameters:
                raise InputError(f"{path} is a finished trace, and takes no parameters")
            document = read_json(path) if suffix == ".json" else None
            if isinstance(document, dict) and document.get("format") == PROGRAM_FORMAT:
                from gpusim.kernels.programs.program import program_from  # slow to import

                return program_from(document, path)
            traces = traces_from(document, path) if suffix == ".json" else import_addresses(path)
            return Workload(path.stem, lambda _: traces)
        case ".cu" | ".ptx" | ".cubin":
            raise InputError(
                f"{path} holds code but no launch; name a .ptx or .cubin as the workload of a "
                ".toml file with its grid, block and parameters, or call gpusim.from_cuda"
            )
        case "":
            raise unknown("workload", name, WORKLOADS)
    raise InputError(f"cannot run {path}: give a .toml, .py, .ttgir, .json or .csv file")


def is_study(document: Mapping[str, Any]) -> bool:
    """Return whether a TOML document describes a sweep, and not a single workload."""
    if "sweep" in document or "sweeps" in document:
        return True
    return "parameters" in document and not _is_machine_code(document.get("workload"))


def _is_machine_code(name: object) -> bool:
    return str(name).lower().endswith((".ptx", ".cubin"))


def _description(path: Path, overrides: Mapping[str, Any]) -> Workload:
    """Load a TOML file that names a workload and gives its parameters."""
    document = read_toml(path)
    check_version(document.pop("version", 1), DESCRIPTION_VERSION, path)
    if is_study(document):
        raise InputError(f"{path} is a study; run it with gpusim sweep")
    if "workload" not in document:
        raise InputError(f'{path} must name its workload, as in workload = "gemm"')
    name = document.pop("workload")
    if str(name).lower().endswith(".ttgir"):
        return _cached_kernel(path.parent / name, document | dict(overrides), path.parent)
    if _is_machine_code(name):
        from gpusim.frontends.cuda.description import described_workload  # slow to import

        return described_workload(path, str(name), document | dict(overrides))
    for key in FILE_PARAMETERS:
        if isinstance(document.get(key), str):
            document[key] = path.parent / document[key]
    try:
        return workload(name, **(document | dict(overrides)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _cached_kernel(path: Path, parameters: Mapping[str, Any], folder: Path) -> Workload:
    """Load TTGIR, and the files beside it in Triton's cache. Tables are found in `folder`."""
    # The front end is slow to import, and no other kind of file needs it.
    from gpusim.frontends.triton.launch.compiled import SUFFIXES, Compiled
    from gpusim.frontends.triton.launch.named import cached_workload

    files = {".ttgir": read_bytes(path)}
    for suffix in SUFFIXES[1:]:
        if path.with_suffix(suffix).is_file():
            files[suffix] = read_bytes(path.with_suffix(suffix))
    compiled = Compiled.read(files, str(path))
    return cached_workload(compiled, parameters, lambda name: read_table(folder / name))


def _python(path: Path, function: str | None, parameters: Mapping[str, Any]) -> Workload:
    """Run a Python file, and call its `@gpusim.kernel` function with the parameters."""
    with advising(), explaining(path):
        names = run_file(path)
    kernels = {name: value for name, value in names.items() if hasattr(value, "is_kernel")}
    if function is None and not kernels:
        raise InputError(f"{path}: no function has @gpusim.kernel; `gpusim profile` runs a script")
    first = next(iter(kernels), "")
    if function is None and len(kernels) > 1:
        raise InputError(f"{path}: name one of {', '.join(kernels)}, as in {path.name}:{first}")
    function = function or first
    if function not in kernels:
        raise unknown("kernel", function, kernels)
    return _blamed(path, kernels[function]()).varied(DEFAULT_ARCH, **parameters)


def _blamed(path: Path, work: Workload) -> Workload:
    """Wrap a user's workload, whose code runs only later, so that its mistakes are reported."""
    return Workload(
        work.name,
        lambda arch: blaming(path, lambda: work.plan(arch)),
        lambda arch, changes: _blamed(path, blaming(path, lambda: work.changed(arch, **changes))),
        work.defaults,
    )
