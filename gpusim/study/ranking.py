"""Ranks the rows of a study by time, and marks those too close to the fastest to tell apart."""

from collections.abc import Sequence

from gpusim.results.accuracy import ranking_margin
from gpusim.study.frames import Row, is_missing, label
from gpusim.support.text.tables import Table
from gpusim.support.text.words import duration, figure, percent, scaled


def tie_margin(best: Row) -> float:
    """Return the share by which a row may be slower than `best` and still tie with it."""
    return ranking_margin(best["expected_error"])


def is_tied(row: Row, best: Row) -> bool:
    return row is not best and bool(row["time_us"] <= best["time_us"] * (1 + tie_margin(best)))


def time_against(row: Row, best: Row) -> str:
    """Return the row's time and how much slower it is, as in `12.0 us, +20.0%`."""
    return f"{duration(row['time_us'])}, {_excess(row, best) or 'the same'}"


def ranking_table(
    groups: Sequence[Sequence[Row]], parameters: Sequence[str], top: int, show: Sequence[str] = ()
) -> Table:
    """Tabulate the first `top` rows of each group, which must be sorted with the fastest first.

    `parameters` are the columns that name a row, and `show` are further columns of figures.
    """
    cells = [
        (
            *(label(row[name]) for name in parameters),
            duration(row["time_us"]),
            _excess(row, group[0]),
            "tie" if is_tied(row, group[0]) else "",
            *(_cell(name, row[name]) for name in show),
            row["bound_by"],
        )
        for group in groups
        for row in group[:top]
    ]
    title = "Ranked (estimated)"
    count = sum(map(len, groups))
    if count > len(cells):
        title += f", {len(cells):,} of {count:,}"
    return Table(title, (*parameters, "time", "slower", "", *show, "bound by"), cells)


def _excess(row: Row, best: Row) -> str:
    if row is best or not best["time_us"]:
        return ""
    return f"{row['time_us'] / best['time_us'] - 1:+,.1%}"


def _cell(column: str, value: float) -> str:
    """Return a figure in the unit that its column's name implies."""
    if is_missing(value):
        return ""
    if "bytes" in column or column.endswith("_SIZE"):
        return scaled(value)
    return percent(value) if column.endswith(("share", "error")) else figure(value)
