"""A sweep's frame: which columns name its points, how they read, and the frame as a file."""

import importlib.util
import io
from typing import TYPE_CHECKING, Any

from gpusim.report.result_tables import setting
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.files import PathLike, output_format, write_atomically
from gpusim.support.files.tables import inert

if TYPE_CHECKING:
    import pandas as pd

TABLE_FORMATS = ("csv", "parquet")


def varied(frame: "pd.DataFrame") -> list[str]:
    """The parameters that differ between the rows, the GPU last."""
    if "arch" not in frame or "time_us" not in frame:
        raise InputError("this is no sweep: it lacks the columns arch and time_us")
    names = list(frame.columns[: list(frame.columns).index("arch") + 1])
    return [name for name in names if len(set(map(repr, frame[name]))) > 1]


def label(value: Any) -> str:
    """Empty for a parameter that a point does not set."""
    return "" if value is None or value != value else setting(value)


def named(row: Any, names: list[str]) -> str:
    """As one would type it."""
    return " ".join(f"{name}={label(row[name])}" for name in names if label(row[name]))


def require_figure(frame: "pd.DataFrame", column: str) -> None:
    figures = list(frame.select_dtypes("number").columns)
    if column not in figures:
        raise unknown("column of figures", column, figures)


def table_format(path: PathLike) -> str:
    kind = output_format(path, TABLE_FORMATS)
    if kind == "parquet" and not importlib.util.find_spec("pyarrow"):
        raise InputError('Parquet needs pyarrow: pip install ".[parquet]" in gpusim\'s clone')
    return kind


def save_table(frame: "pd.DataFrame", path: PathLike) -> None:
    kind = table_format(path)
    plain = frame.copy()
    plain.attrs = {}
    for name in frame.columns:
        if len({type(x) for x in frame[name].dropna()}) > 1:  # Parquet takes one type to a column
            plain[name] = frame[name].map(str, na_action="ignore")
        if kind == "csv" and any(isinstance(x, str) for x in frame[name]):
            plain[name] = frame[name].map(lambda x: inert(x) if isinstance(x, str) else x)
    data = io.BytesIO()
    if kind == "csv":
        plain.rename(columns=inert).to_csv(data, index=False, lineterminator="\n")
    else:
        plain.to_parquet(data, index=False)
    write_atomically(path, data.getvalue())
