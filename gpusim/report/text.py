"""Numbers and tables for the terminal."""

import io
from collections.abc import Callable, Collection, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

WIDTH = 120


def console(stderr: bool = False) -> Console:
    """Users' text is printed as it is, never read as markup."""
    out = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    if not out.is_terminal:
        out.width = WIDTH
    return out


def captured(write: Callable[[Console], None]) -> str:
    """What `write` prints, as plain text."""
    out = Console(markup=False, highlight=False, emoji=False, width=WIDTH, file=io.StringIO(),
                  force_jupyter=False, color_system=None)  # fmt: skip
    with out.capture() as text:
        write(out)
    return "\n".join(line.rstrip() for line in text.get().splitlines())


def scaled(value: float | None, unit: str = "B") -> str:
    if value is None:
        return ""
    for prefix in ("", "k", "M", "G", "T"):
        if abs(value) < 999.5:
            return f"{value:.3g} {prefix}{unit}"
        value /= 1000
    return f"{value:,.3g} P{unit}"


def duration(microseconds: float) -> str:
    if microseconds >= 1e4:
        return f"{microseconds / 1e3:,.1f} ms"
    return f"{microseconds:,.1f} us"


def percent(share: float | None, digits: int = 0) -> str:
    return "" if share is None else f"{share:.{digits}%}"


def print_table(
    out: Console,
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    left: Collection[int] = (0,),
) -> None:
    """Columns are right-aligned, but those in `left`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, name in enumerate(header):
        table.add_column(Text(name), justify="left" if column in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    if table.rows:
        out.print()
        out.print(title, style="bold")
        out.print(table)
