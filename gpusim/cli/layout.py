"""The arguments of `gpusim layout`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperGroup

import gpusim
from gpusim.cli.answers import Fallback, Picture, finish, numbers, pasted
from gpusim.cli.groups import grouped
from gpusim.cli.options import AsJson, GpuChoice
from gpusim.support.diagnostics import Finding, InputError

if TYPE_CHECKING:
    from gpusim.layout.pasted import Pasted
    from gpusim.support.text.answer import Answer


class _ShowByDefault(TyperGroup):
    """Lets `gpusim layout TEXT` stand for `gpusim layout show TEXT`."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        if arguments and arguments[0] not in (*self.commands, "-h", "--help"):
            arguments = ["show", *arguments]
        return super().parse_args(context, arguments)


app = typer.Typer(
    cls=_ShowByDefault,
    help="Exact answers about layouts, as CuTe and Triton print them. "
    "Try: gpusim layout '(4,8):(8,1)'",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Text = Annotated[str, typer.Argument(help="A layout's text, a file that holds it, or - for stdin.")]
Unit = Literal["bytes", "elements"] | None


@dataclass(frozen=True)
class _Tile:
    """The options that supply what a layout's text leaves out."""

    shape: Annotated[str | None, typer.Option(help="The tile, as in 128x64.")] = None
    dtype: Annotated[str | None, typer.Option(help="The element type, as in fp16.")] = None
    module: Annotated[
        Path | None, typer.Option(help="A TTGIR file that defines #mma and its like.")
    ] = None

    def extents(self) -> tuple[int, ...] | None:
        return numbers(self.shape, "--shape") if self.shape else None

    def read(self, text: str) -> "Pasted":
        """Parse a layout, taking what its text leaves out from the options."""
        return self.read_as(text, self.extents())

    def read_as(self, text: str, extents: tuple[int, ...] | None, unit: Unit = None) -> "Pasted":
        """Parse the layout of a tile of these extents."""
        from gpusim.layout.notation import read_pasted
        from gpusim.layout.pasted import Hints
        from gpusim.support.files import read_text

        definitions = read_text(self.module) if self.module else ""
        return read_pasted(pasted(text), Hints(extents, self.dtype, unit, definitions))


@dataclass(frozen=True)
class _SwizzledTile(_Tile):
    """The same options, for a layout that may have a swizzle."""

    swizzle_unit: Annotated[Unit, typer.Option(help="What a swizzle with no pointer acts on.")] = (
        None
    )

    def read(self, text: str) -> "Pasted":
        extents = None if self.shape is None else numbers(self.shape, "--shape")
        return self.read_as(text, extents, self.swizzle_unit)


def _with_notes(answer: "Answer", *texts: "Pasted") -> "Answer":
    """Add what was assumed in reading the texts to an answer's notes."""
    answer.notes += [note for text in texts for note in text.notes]
    return answer


def _dtype(*texts: "Pasted") -> str:
    """Return the element type of the first text that has one."""
    for text in texts:
        if text.dtype:
            return text.dtype
    raise InputError("the text does not say its element type; give --dtype, as in --dtype fp16")


@app.command()
@grouped
def show(
    layout: Text,
    *,
    hints: _SwizzledTile,
    at: Annotated[str | None, typer.Option(help="Evaluate it at an index or a coordinate.")] = None,
    isl: Annotated[bool, typer.Option("--isl", help="Add its integer set relation.")] = False,
    chosen: GpuChoice,
    picture: Picture = None,
    as_json: AsJson = False,
) -> None:
    """Describe a layout in each formalism. The word `show` may be left out."""
    from gpusim.report.layouts import describe, value_at

    read = hints.read(layout)
    answer = describe(read, chosen.load())
    if at:
        answer.facts[f"at {at}"] = value_at(read, numbers(at, "--at"))
    if isl:
        from gpusim.layout.operations import as_given
        from gpusim.layout.relations import to_relation

        answer.facts["relation"] = to_relation(as_given(read.layout))
    finish(answer, as_json, picture, hints.extents())


def _algebra(name: str, summary: str) -> None:
    """Add the subcommand for one operation of the layout algebra."""

    @grouped
    def command(
        first: Text,
        rest: Annotated[
            list[str] | None, typer.Argument(help="A layout or a size; or one for each mode.")
        ] = None,
        *,
        hints: _SwizzledTile,
        picture: Picture = None,
        as_json: AsJson = False,
    ) -> None:
        from gpusim.layout.operations import operate
        from gpusim.report.layouts import explain_results

        layouts = [f"{x}:1" if x.isdecimal() else x for x in (first, *(rest or ()))]
        texts = [hints.read(text) for text in layouts]
        answer = explain_results(operate(name, *(text.usable() for text in texts)))
        finish(_with_notes(answer, *texts), as_json, picture)

    app.command(name, help=summary)(command)


_algebra("compose", "first(rest(i)), or a witness that it is no layout.")
_algebra("divide", "Logical divide: within a tile, and between tiles.")
_algebra("product", "Logical product, or the product of linear layouts.")
_algebra("complement", "What fills the gaps, up to a size.")
_algebra("inverse", "The left and the right inverse.")
_algebra("equal", "Whether two layouts are one function, with a witness.")


@app.command()
@grouped
def banks(
    shared: Annotated[str, typer.Argument(help="The shared layout; or one warp's byte offsets.")],
    reader: Annotated[str | None, typer.Option(help="A register layout, or mma.")] = None,
    writer: Annotated[str | None, typer.Option(help="A register layout, or tma.")] = None,
    read_with: Annotated[
        str | None, typer.Option(help="As in ldmatrix.x4 or ds_read_b128.")
    ] = None,
    write_with: Annotated[str | None, typer.Option(help="As in st.b128.")] = None,
    hardware: Annotated[
        bool, typer.Option("--hardware", help="Suggest only what TMA and MMA descriptors express.")
    ] = False,
    *,
    hints: _SwizzledTile,
    chosen: GpuChoice,
    picture: Picture = None,
    as_json: AsJson = False,
) -> None:
    """Bank conflicts of a writer and a reader, and the swizzle or padding that suits both."""
    from gpusim.layout.tiles import as_tile
    from gpusim.report.banks import explain_banks, explain_instruction
    from gpusim.rules.swizzles import MMA, TMA, check_banks

    gpu = chosen.load()
    shared = pasted(shared)
    if not set(shared) & set(":<#"):
        if not (instruction := read_with or write_with):
            raise InputError("a list of offsets needs --read-with or --write-with")
        offsets = [None if x < 0 else x for x in numbers(shared, "offsets (-1 for an idle lane)")]
        cost = gpusim.bank_conflicts(gpu, instruction, offsets)
        finish(explain_instruction(cost, gpu), as_json, picture)
    texts = [hints.read(shared)]
    memory = as_tile(texts[0].usable())

    def side(text: str | None, unit: str) -> Any:
        """Return a reader's or writer's layout, or the name of the hardware `unit` that it is."""
        if text is None:
            return None
        if text.lower() == unit:
            return unit
        texts.append(hints.read_as(text, memory.extents))
        return texts[-1].usable()

    sides = side(reader, MMA), side(writer, TMA)
    report = check_banks(
        gpu,
        memory,
        _dtype(*texts),
        *sides,
        read_with=read_with,
        write_with=write_with,
        hardware=hardware,
    )
    answer = _with_notes(explain_banks(report, gpu), *texts)
    if writer is None:
        answer.notes.append("no --writer was given; assuming a coalesced copy of rows")
    if reader is None:
        answer.notes.append("no --reader was given, so only writes count")
    finish(answer, as_json, picture)


@app.command()
@grouped
def tma(
    tensor: Annotated[str, typer.Argument(help="The tensor's layout in global memory.")],
    shared: Annotated[str, typer.Argument(help="A tile's layout in shared memory.")],
    *,
    hints: _SwizzledTile,
    fallback: Fallback = False,
    chosen: GpuChoice,
    picture: Picture = None,
    as_json: AsJson = False,
) -> None:
    """The descriptor that copies a tile; or the broken rules, and the smallest repair."""
    from gpusim.report.tma import explain_plan
    from gpusim.rules.tma.descriptor import pointer_findings, smem_findings
    from gpusim.rules.tma.plan import plan_tma

    gpu = chosen.load()
    source = _Tile(dtype=hints.dtype).read(tensor)
    tile = replace(hints, dtype=source.dtype).read(shared)
    plan = plan_tma(gpu, source.usable(), tile.usable(), _dtype(source, tile))
    misplaced = [*pointer_findings(source.address), *smem_findings(tile.address)]
    answer = explain_plan(replace(plan, findings=plan.findings + misplaced), gpu)
    answer.notes += tile.notes
    if fallback:
        descriptor = plan.map or (plan.repair or plan).map
        answer.facts["without TMA"] = gpusim.fallback_cost(descriptor, gpu)
    finish(answer, as_json, picture)


@app.command()
@grouped
def mma(
    operand: Annotated[str, typer.Argument(help="A shared layout, or a descriptor such as 0x4...")],
    k_dim: Annotated[int, typer.Option(help="Which mode is K: 1 for A, 0 for Triton's B.")] = 1,
    address: Annotated[
        int, typer.Option(min=0, max=1 << 24, help="The tile's shared address.")
    ] = 0,
    major: Annotated[Literal["K", "MN"], typer.Option(help="Of an encoded descriptor.")] = "K",
    *,
    hints: _SwizzledTile,
    chosen: GpuChoice,
    as_json: AsJson = False,
) -> None:
    """The wgmma or tcgen05 descriptors of an operand; or decode one."""
    from gpusim.report.hardware import explain_matrix
    from gpusim.rules.mma_descriptor import MatrixDescriptor, matrix_kind
    from gpusim.rules.swizzles import check_operand

    gpu = chosen.load()
    if re.fullmatch("0x[0-9a-fA-F]{1,16}", operand):
        found = [MatrixDescriptor.decode(int(operand, 16), matrix_kind(gpu) or "wgmma", major)]
        findings: list[Finding] = found[0].check(gpu, hints.dtype or "fp16")
        notes = [] if hints.dtype else ["no --dtype was given; assuming 16 bits"]
    else:
        tile = hints.read(operand)
        found, findings = check_operand(gpu, tile.usable(), _dtype(tile), k_dim, address)
        notes = list(tile.notes)
    answer = explain_matrix(found, findings, gpu)
    answer.notes += notes
    finish(answer, as_json)


@app.command()
@grouped
def convert(
    source: Text,
    target: Text,
    *,
    hints: _Tile,
    chosen: GpuChoice,
    as_json: AsJson = False,
) -> None:
    """What it takes to move a tile from one register layout to another."""
    from gpusim.report.layouts import explain_conversion

    gpu = chosen.load()
    old = hints.read(source)
    new = hints.read(target)
    conversion = gpusim.convert_layout(
        gpu, old.usable(), new.usable(), _dtype(old, new), hints.extents()
    )
    finish(_with_notes(explain_conversion(conversion, gpu), old, new), as_json)


@app.command()
@grouped
def gather(
    layout: Text,
    axis: Annotated[int, typer.Option(help="The dimension that the indices run along.")],
    *,
    hints: _Tile,
    chosen: GpuChoice,
    as_json: AsJson = False,
) -> None:
    """What it takes to gather along an axis of a tile in registers."""
    from gpusim.report.layouts import explain_conversion

    gpu = chosen.load()
    tile = hints.read(layout)
    conversion = gpusim.gather_layout(gpu, tile.usable(), axis, _dtype(tile), hints.extents())
    finish(_with_notes(explain_conversion(conversion, gpu), tile), as_json)
