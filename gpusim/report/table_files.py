"""Writes a study's table as CSV or Parquet."""

import importlib.util
import io
from typing import TYPE_CHECKING

from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, output_format, write_atomically
from gpusim.support.files.tables import inert

if TYPE_CHECKING:
    import pandas as pd

TABLE_FORMATS = ("csv", "parquet")


def table_format(path: PathLike) -> str:
    """Return the format that a path ends in. Raises InputError if it cannot be written."""
    kind = output_format(path, TABLE_FORMATS)
    if kind == "parquet" and not importlib.util.find_spec("pyarrow"):
        raise InputError('Parquet needs pyarrow: pip install ".[parquet]" in gpusim\'s clone')
    return kind


def save_table(frame: "pd.DataFrame", path: PathLike) -> None:
    """Write the frame. In CSV, no text is left for a spreadsheet to run as a formula."""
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
