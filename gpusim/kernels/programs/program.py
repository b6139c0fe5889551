"""The Program, which is a capture as a workload, and its file."""

import functools
import json
from dataclasses import dataclass, field
from typing import Any

from gpusim.arch import ArchLike, as_arch
from gpusim.kernels.programs.recording import Recording
from gpusim.support.files import PathLike, check_version, write_atomically
from gpusim.support.files.text import output_format
from gpusim.support.files.validation import validated
from gpusim.trace import Trace, Workload
from gpusim.trace.program import PROGRAM_FORMAT

FORMAT_VERSION = 3
"""Earlier versions read as they are. Version 2 has no cubins of other languages than Triton, and
version 1 also lacks the views of tensors and what the autotuner restores."""


@dataclass(frozen=True, repr=False)
class Program(Workload):
    """Every launch of a call of PyTorch code, as `capture` returns it.

    It is a workload, so `simulate` and `sweep` take it, on any GPU. It holds no tensor and none of
    the program's code, apart from its compiled kernels.
    """

    _recording: Recording = field(kw_only=True)

    @classmethod
    def _of(cls, recording: Recording) -> "Program":
        return cls(recording.name, recording.plan, _recording=recording)

    def __call__(self, arch: ArchLike) -> list[Trace]:
        """Return the launches for a GPU, in order, each with the addresses of its tensors."""
        gpu = as_arch(arch)
        schedule = self._recording.plan(gpu)
        timed = functools.cache(lambda code: code.plan.timed(gpu).traces[0])
        return [timed(site.code).at(site.addresses) for site in schedule.sites]

    def save(self, path: PathLike) -> None:
        """Write it to a .json file, which `load_workload` and every command read without PyTorch.

        Raises:
            InputError: If the name does not end in .json, or the file cannot be written.
        """
        program_format(path)
        document = {"format": PROGRAM_FORMAT, "version": FORMAT_VERSION}
        document |= json.loads(self._recording.model_dump_json(exclude_none=True))
        write_atomically(path, json.dumps(document).replace('{"kernel": ', '\n{"kernel": ') + "\n")

    def __repr__(self) -> str:
        return f"<the program {self.name}, captured for {self._recording.arch}>"


def program_format(path: PathLike) -> None:
    """Raise InputError unless a program can be saved under this name."""
    output_format(path, ("json",), "save")


def program_from(document: dict[str, Any], path: PathLike) -> Program:
    """Return the program in a file's JSON."""
    check_version(document.get("version"), FORMAT_VERSION, path)
    fields = {key: x for key, x in document.items() if key not in ("format", "version")}
    return Program._of(validated(Recording, fields, str(path)))
