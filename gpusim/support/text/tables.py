"""Prints tables and other text to the terminal."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from gpusim.support.text.words import counted

WIDTH = 120
_RULED_HEAD = box.Box("    \n" * 2 + " -- \n" + "    \n" * 5, ascii=True)
_FIGURE = re.compile(r"$|[-+]?\d[\d.,x]*(%| [a-zA-Z/]{1,7}|e[-+]\d+)?$")


@dataclass(frozen=True)
class Table:
    """Rows of cells under a title and a header. A table without rows is not printed."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def text_columns(self) -> list[int]:
        """The columns to align left: the first, and any that holds more than figures."""
        return [
            at
            for at in range(len(self.header))
            if at == 0 or not all(_FIGURE.match(cell_text(row[at])) for row in self.rows)
        ]


def console(stderr: bool = False) -> Console:
    """Return a console that prints text as it is, and never reads it as markup."""
    out = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    if not out.is_terminal:
        out.width = WIDTH
    return out


def captured(write: Callable[[Console], None], width: int = WIDTH) -> str:
    """Return what `write` prints, as plain text."""
    out = Console(
        markup=False,
        highlight=False,
        emoji=False,
        width=width,
        file=io.StringIO(),
        force_jupyter=False,
        color_system=None,
    )
    with out.capture() as text:
        write(out)
    return "\n".join(line.rstrip() for line in text.get().splitlines())


def cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)


def print_first_rows(out: Console, table: Table, most: int, flag: str) -> None:
    """Print a table's first rows, and say which flag gives the rest."""
    print_table(out, replace(table, rows=table.rows[:most]))
    if (rest := len(table.rows) - most) > 0:
        out.print(f"And {counted(rest, 'more row')}, which {flag} lists.", style="dim")


def print_table(out: Console, table: Table) -> None:
    if not table.rows:
        return
    grid = rich.table.Table(box=_RULED_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    left = table.text_columns
    for column, name in enumerate(table.header):
        grid.add_column(Text(name), justify="left" if column in left else "right", overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(cell_text(cell)) for cell in row))
    out.print()
    out.print(table.title, style="bold")
    out.print(grid)
