"""The `gpusim` command. Each module parses one command's arguments.

A command imports the rest of gpusim only when it runs, so that `--help` loads neither NumPy nor
pydantic.
"""

import errno
import os
import sys
from typing import Annotated

import typer

import gpusim
from gpusim.cli import (
    advise,
    archs,
    calibrate,
    check,
    compare,
    derive,
    diff,
    layout,
    probe,
    profile,
    record,
    run,
    sensitivity,
    sweep,
    tune,
    validate,
)
from gpusim.cli.streams import harden_streams
from gpusim.support.diagnostics import GpusimError, InputError, KernelError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    help="How long will this GPU kernel take, and why? Try: gpusim run gemm m=4096 n=4096 k=4096",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command(context_settings=profile.PASSING_ON)(profile.profile)
app.command(context_settings={"allow_interspersed_args": False})(record.record)
app.command()(advise.advise)
app.command()(sweep.sweep)
app.command()(tune.tune)
app.command()(sensitivity.sensitivity)
app.command()(diff.diff)
app.command()(check.check)
app.add_typer(layout.app, name="layout")
app.command()(compare.compare)
app.command()(validate.validate)
app.command()(probe.probe)
app.command()(calibrate.calibrate)
app.command()(archs.archs)
app.command()(derive.derive)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gpusim {gpusim.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _run(arguments: list[str] | None) -> None:
    try:
        app(arguments, prog_name="gpusim")
    except OSError as error:  # Compilers and libraries write scratch files of their own.
        if error.errno not in _NO_ROOM:
            raise
        raise InputError(f"cannot write {error.filename or 'a file'}: {error.strerror}") from None
    finally:
        print(end="", flush=True)  # While a failure can still be reported.


def main(arguments: list[str] | None = None) -> None:
    """Run the command, and exit with 0 if all is well, 1 on an error finding and 2 on bad input."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads only slow the start
    harden_streams()
    try:
        _run(arguments)
    except GpusimError as error:
        print(error if isinstance(error, KernelError) else f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
