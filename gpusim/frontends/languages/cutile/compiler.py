"""Calls cuTile's compiler and disassembler, neither of which needs a GPU."""

import dataclasses
import functools
import importlib
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import run
from tempfile import TemporaryDirectory
from typing import Any

from gpusim.support.diagnostics import InputError


@dataclass(frozen=True)
class Specialised:
    """A kernel with its hints and its signature, which the symbol spells out."""

    function: object
    hints: str
    symbol: str
    kernel: Any = field(compare=False)
    signature: Any = field(compare=False)

    @classmethod
    def of(cls, kernel: Any, signature: Any) -> "Specialised":
        hints = repr(kernel._compiler_options)
        return cls(kernel._pyfunc, hints, signature.symbol, kernel, signature)


@dataclass(frozen=True, eq=False)
class Compiled:
    cubin: bytes
    bytecode: bytes

    @functools.cached_property
    def tile_ir(self) -> str:
        """The text of its Tile IR, with source locations."""
        compiler = importlib.import_module("cuda.tile._compile")
        program = Path(compiler._find_compiler_bin().path).with_name("tileirdisasm")
        if not program.exists():
            raise InputError("tileirdisasm is missing; it comes with tileiras 13.4 and later")
        with TemporaryDirectory(prefix="gpusim-") as folder:
            path = Path(folder, "kernel.tileirbc")
            path.write_bytes(self.bytecode)
            done = run([program, "-g", path], capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"tileirdisasm failed: {done.stderr.strip()}")
        return done.stdout


@functools.lru_cache(256)
def compiled(what: Specialised, architecture: int) -> Compiled:
    """Compile as `ct.launch` would on a GPU of that architecture, but without cuTile's cache."""
    compiler = importlib.import_module("cuda.tile._compile")
    config = compiler.default_tile_context.config
    config = dataclasses.replace(config, cache_dir=None, enable_crash_dump=False)
    try:
        result = compiler.compile_tile(
            what.kernel._annotated_function,
            [what.signature],
            f"sm_{architecture}",
            what.kernel._compiler_options,
            compiler.TileContext(config=config),
            return_bytecode=True,
        )
    except FileNotFoundError:
        raise InputError('cuTile needs tileiras: pip install "gpusim[cutile]"') from None
    except (importlib.import_module("cuda.tile").TileError, TypeError, ValueError) as error:
        name = what.kernel._pyfunc.__name__
        raise InputError(f"cuTile cannot compile {name}: {str(error).rstrip()}") from None
    return Compiled(result.cubin, bytes(result.bytecode))
