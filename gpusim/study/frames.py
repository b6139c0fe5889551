"""The table that a study returns: a row for each point, with its parameters and its figures."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.text.words import setting

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[Any, Any]


def rows_of(frame: "pd.DataFrame") -> list[Row]:
    return list(frame.to_dict("records"))


def legal_rows(frame: "pd.DataFrame") -> list[Row]:
    """Return the rows of the points that could be simulated."""
    return rows_of(frame[frame["error"].isna()])


def varied(frame: "pd.DataFrame") -> list[str]:
    """Return the names of the parameters that differ between the rows, with `arch` last."""
    if "arch" not in frame or "time_us" not in frame:
        raise InputError("this is no sweep: it lacks the columns arch and time_us")
    columns = list(frame.columns)
    parameters = columns[: columns.index("arch") + 1]
    return [name for name in parameters if len(set(map(repr, frame[name]))) > 1]


def is_missing(value: object) -> bool:
    """Say whether a cell is None or NaN."""
    return value is None or value != value


def label(value: object) -> str:
    """Return a parameter's value as text, which is empty if the point does not set it."""
    return "" if is_missing(value) else setting(value)


def named(row: Row, names: Sequence[str]) -> str:
    """Return these parameters of a row as they are typed: `stages=3 block_n=128`."""
    return " ".join(f"{name}={label(row[name])}" for name in names if label(row[name]))


def require_figure(frame: "pd.DataFrame", column: str) -> None:
    """Raise InputError unless the frame has a numeric column of this name."""
    figures = list(frame.select_dtypes("number").columns)
    if column not in figures:
        raise unknown("column of figures", column, figures)
