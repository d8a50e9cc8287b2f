"""Tables with one line for each cell or event."""

from __future__ import annotations

import unicodedata
import warnings
from typing import Any

import numpy as np
import pandas as pd

from pyrobic.data.data import Data
from pyrobic.data.readers.cells import read_cells, stray_text
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.table import Table, as_names


def long_data(table: Table, options: Options) -> Data:
    options.require(("row", "col", "value"), "a long table")
    if options.unlisted is None:
        raise ValueError("say what the pairs are that the table lacks, with unlisted='zero' or unlisted='missing'")
    exposure = None if options.exposure_col is None else "exposure_col"
    lines = listed_columns(table, options)
    return Data.from_long(
        lines, "row", "col", "value", unlisted=options.unlisted, exposure=exposure, combine=options.combine
    )


def event_data(table: Table, options: Options) -> Data:
    options.require(("row", "col", "time", "window"), "an event log")
    lines = listed_columns(table, options).set_axis([options.row, options.col, options.time], axis=1)
    return Data.from_events(
        lines, options.row, options.col, options.time, window=options.window, unit=options.unit or "1D"
    )


def listed_columns(table: Table, options: Options) -> pd.DataFrame:
    """The columns that the options name, under the options' own names, without blank lines."""
    given = {role: getattr(options, role) for role in ("row", "col", "value", "time", "exposure_col")}
    columns = {role: table.column(name, role) for role, name in given.items() if name is not None}
    if len({column.name for column in columns.values()}) < len(columns):
        raise ValueError(f"{', '.join(f'{role}=' for role in columns)} must each name a different column")
    lines = pd.DataFrame({role: as_names(columns.pop(role)) for role in ("row", "col")})
    unnamed = lines == ""
    for role, column in columns.items():
        lines[role] = _values(table, column, lines, options.text_levels and role == "value")
    blank = unnamed.all(axis=1) & lines[list(columns)].isna().all(axis=1)
    for role in unnamed:
        if (lacking := unnamed[role] & ~blank).any():
            raise ValueError(f"row {lacking.idxmax() + 1} of the data has no name under {given[role]!r}")
        _warn_of_near_twins(lines[role], given[role])
    return lines[~blank]


def _warn_of_near_twins(names: pd.Series, label: str) -> None:
    """Apis, APIS and "Apis." are probably one name mistyped, but only the user can know."""
    first: dict[str, str] = {}
    for name in names.unique():
        twin = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if twin != name:
            warnings.warn(f"{twin!r} and {name!r} under {label!r} are taken as two different names", stacklevel=2)
            return


def _values(table: Table, column: pd.Series, lines: pd.DataFrame, text_levels: bool) -> Any:
    def complaint(is_text: np.ndarray, is_number: np.ndarray) -> str:
        at = int(is_text.argmax())
        return stray_text(column.iloc[at], f"the line of ({lines['row'].iloc[at]!r}, {lines['col'].iloc[at]!r})")

    if column.dtype.kind in "mM":
        return column
    values, levels = read_cells(column.to_frame(), table.notation, None if text_levels else complaint)
    if levels is None:
        return values[:, 0]
    return pd.Categorical.from_codes(np.nan_to_num(values[:, 0], nan=-1).astype(int), pd.Index(levels, object))
