"""Workloads from files: TOML descriptions, users' Python, saved traces and address traces."""

import os
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gpusim.arch.keys import parameters as arch_parameters
from gpusim.kernels.inputs import read_table
from gpusim.kernels.registry import WORKLOADS, workload
from gpusim.support.diagnostics import GpusimError, InputError, KernelError, unknown
from gpusim.support.files import PathLike, bundled, check_version, read_text, read_toml
from gpusim.support.files.text import read_bytes
from gpusim.trace import Workload, as_workload, load_trace
from gpusim.trace.addresses import import_addresses

T = TypeVar("T")

DESCRIPTION_VERSION = 1
FILE_PARAMETERS = ("lengths", "page_table")


def examples() -> list[Path]:
    """The ready-to-run descriptions and kernels that ship with gpusim."""
    return sorted(
        path for path in bundled("workloads").iterdir() if path.suffix in (".toml", ".py")
    )


def file_or_example(name: str) -> Path:
    path = Path(name)
    if os.path.exists(path) or path.parent not in map(Path, ("", "workloads", "workloads/studies")):
        return path
    found = (bundled("workloads") / folder / path.name for folder in ("", "studies"))
    return next((x for x in found if path.name and os.path.isfile(x)), path)


def load_workload(source: PathLike, /, **parameters: Any) -> Workload:
    """A built-in name, or a `.toml`, `.py` (or `file.py:function`), `.ttgir`, `.json` or `.csv`.

    A name that is no file here is looked for among the examples.
    """
    for key in parameters.keys() & arch_parameters().keys():
        raise InputError(f"{key} belongs to the GPU; change it with --set, or load_arch")
    name = str(source)
    function = None
    if name in WORKLOADS:
        return workload(name, **parameters)
    if ".py:" in name:
        name, function = name.rsplit(":", 1)
    path = file_or_example(name)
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
            traces = load_trace(path) if suffix == ".json" else import_addresses(path)
            return Workload(path.stem, lambda _: traces)
        case "":
            raise unknown("workload", name, WORKLOADS)
    raise InputError(f"cannot run {path}: give a .toml, .py, .ttgir, .json or .csv file")


def is_study(document: Mapping[str, Any]) -> bool:
    return any(key in document for key in ("sweep", "sweeps", "parameters"))


def _description(path: Path, overrides: Mapping[str, Any]) -> Workload:
    document = read_toml(path)
    check_version(document.pop("version", 1), DESCRIPTION_VERSION, path)
    if is_study(document):
        raise InputError(f"{path} is a study; run it with gpusim sweep")
    if "workload" not in document:
        raise InputError(f'{path} must name its workload, as in workload = "gemm"')
    name = document.pop("workload")
    if str(name).lower().endswith(".ttgir"):
        return _cached_kernel(path.parent / name, document | dict(overrides), path.parent)
    for key in FILE_PARAMETERS:
        if isinstance(document.get(key), str):
            document[key] = path.parent / document[key]
    try:
        return workload(name, **(document | dict(overrides)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _cached_kernel(path: Path, parameters: Mapping[str, Any], folder: Path) -> Workload:
    """With the files that Triton's cache holds beside it. Tables are looked for in `folder`."""
    from gpusim.frontends.triton.launch.compiled import SUFFIXES, Compiled
    from gpusim.frontends.triton.launch.named import cached_workload

    beside = {x: read_bytes(y) for x in SUFFIXES[1:] if (y := path.with_suffix(x)).is_file()}
    compiled = Compiled.read({".ttgir": read_bytes(path), **beside}, str(path))
    return cached_workload(compiled, parameters, lambda name: read_table(folder / name))


def _python(path: Path, function: str | None, parameters: Mapping[str, Any]) -> Workload:
    read_text(path)
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # so that the kernel can import its neighbours
    names = _blaming(path, lambda: runpy.run_path(str(path), run_name=path.stem))
    kernels = {name: value for name, value in names.items() if hasattr(value, "is_kernel")}
    if function is None and len(kernels) != 1:
        choice = f"name one of {', '.join(kernels)}, as in {path.name}:{next(iter(kernels), '')}"
        raise InputError(f"{path}: " + (choice if kernels else "no function has @gpusim.kernel"))
    function = function or next(iter(kernels))
    if function not in kernels:
        raise unknown("kernel", function, kernels)
    return _blamed(path, as_workload(kernels[function](**parameters)))


def _blamed(path: Path, work: Workload) -> Workload:
    return Workload(
        work.name,
        lambda arch: _blaming(path, lambda: work.plan(arch)),
        lambda arch, changes: _blamed(path, work.changed(arch, **changes)),
        work.defaults,
    )


def _blaming(path: Path, action: Callable[[], T]) -> T:
    """Run a user's code, and report its mistakes by their line."""
    try:
        return action()
    except KernelError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        kind = "" if isinstance(error, GpusimError) else f"{type(error).__name__}: "
        raise InputError(f"{place}: {kind}{error}") from error
