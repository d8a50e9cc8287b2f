"""Long tables and event logs as sparse matrices."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pyrobic.data.convert import encode
from pyrobic.data.names import match_names

COMBINERS = ("sum", "mean", "min", "max", "first", "last")


class Pivot(NamedTuple):
    values: sp.coo_array
    rows: Any
    cols: Any
    exposure: Any = None
    levels: list[Any] | None = None


def pivot(
    table: pd.DataFrame,
    row: Hashable,
    col: Hashable,
    value: Hashable,
    unlisted: str,
    exposure: Hashable | None,
    combine: str | None,
) -> Pivot:
    """See ``Data.from_long``."""
    if unlisted not in ("zero", "missing"):
        raise ValueError(f"unlisted must say whether absent pairs are 'zero' or 'missing', not {unlisted!r}")
    if combine not in (None, *COMBINERS):
        raise ValueError(f"combine must be one of {', '.join(COMBINERS)}, not {combine!r}")
    (i, rows), (j, cols) = _lines(table, row, "row"), _lines(table, col, "col")
    y, levels = encode(_column(table, value, "value").to_numpy())
    if levels is not None and combine not in (None, "first", "last"):
        raise ValueError(f"combine={combine!r} needs numbers, but column {value!r} holds {levels[-1]!r}")
    if levels is not None and unlisted == "zero":  # an absent pair is the level 0, stored as position 0
        y, levels = _with_zero_first(y, levels)
    cells = pd.DataFrame({"y": y.astype(np.float64)}, index=i.astype(np.int64) * len(cols) + j)
    if exposure is not None:
        cells["t"], text = encode(_column(table, exposure, "exposure").to_numpy())
        if text is not None:
            raise ValueError(f"exposure must hold numbers, but column {exposure!r} holds {text[-1]!r}")
    if cells.index.has_duplicates:
        if combine is None:
            at = int(cells.index.duplicated().argmax())
            raise ValueError(
                f"the pair ({str(rows[i[at]])!r}, {str(cols[j[at]])!r}) is repeated; "
                f"say how to combine repeats with combine= ({', '.join(COMBINERS)})"
            )
        observed = cells.dropna(subset="y").groupby(level=0).agg(combine)
        cells = pd.concat([observed, cells[~cells.index.isin(observed.index) & ~cells.index.duplicated()]])
    index = np.divmod(cells.index.to_numpy(), len(cols))
    matrices = {name: sp.coo_array((cells[name].to_numpy(), index), (len(rows), len(cols))) for name in cells}
    return Pivot(matrices["y"], rows, cols, matrices.get("t"), levels)


def _with_zero_first(y: np.ndarray, levels: list[Any]) -> tuple[np.ndarray, list[Any]]:
    ordered = [0, *(level for level in levels if level != 0)]
    positions = np.append(pd.Index(ordered, object).get_indexer(pd.Index(levels, object)), np.nan)
    return positions[np.nan_to_num(y, nan=-1).astype(int)], ordered


def count_events(table: pd.DataFrame, row: Hashable, col: Hashable, time: Hashable, window: Any, unit: str) -> Pivot:
    """See ``Data.from_events``."""
    (i, rows), (j, cols) = _lines(table, row, "row"), _lines(table, col, "col")
    times = _column(table, time, "time", complete=True)
    if times.dtype.kind not in "iufm":
        times = _dates(times, f"column {time!r}")
    if isinstance(window, tuple | list) and len(window) == 2:
        lengths = np.array([_interval_length(times, window, unit)])
    elif isinstance(window, pd.Series):
        rows, lengths = _row_windows(rows, window, unit)
        _check_spans(times, i, lengths, unit)
    else:
        lengths = np.array([_length(window, unit)])
        _check_spans(times, np.zeros_like(i), lengths, unit)
    return Pivot(sp.coo_array((np.ones(len(i)), (i, j)), (len(rows), len(cols))), rows, cols, lengths[:, None])


def _interval_length(times: pd.Series, window: Any, unit: str) -> float:
    start, end = _dates(pd.Series(window, dtype=object), "window") if times.dtype.kind == "M" else window
    try:
        outside = ~times.between(start, end)
        length = _length(end - start, unit)
    except TypeError as error:
        raise ValueError(f"window must be of the same kind as the times, such as {times.iloc[0]}: {window}") from error
    if outside.any():
        raise ValueError(f"an event at time {times[outside].iloc[0]} lies outside window ({start}, {end})")
    return length


def _row_windows(rows: pd.Index, window: pd.Series, unit: str) -> tuple[pd.Index, np.ndarray]:
    """The rows, with those that were watched but had no events, and the length of each one's window."""
    positions = match_names(window.index, rows, "window")
    if (positions < 0).any():
        raise ValueError(f"window has no length for row {str(rows[positions < 0][0])!r}")
    quiet = np.setdiff1d(np.arange(len(window)), positions)
    lengths = [_length(length, unit) for length in window.iloc[np.concatenate([positions, quiet])]]
    return rows.append(window.index[quiet]) if len(quiet) else rows, np.array(lengths)


def _check_spans(times: pd.Series, windows: np.ndarray, lengths: np.ndarray, unit: str) -> None:
    groups = times.groupby(windows)
    spans = groups.max() - groups.min()
    spans = (spans / _duration(unit, "unit") if spans.dtype.kind == "m" else spans).to_numpy()
    if (too_long := spans > lengths[: len(spans)]).any():
        at = int(too_long.argmax())
        raise ValueError(f"the events span {spans[at]:g}, which is longer than their window of {lengths[at]:g}")


def _length(span: Any, unit: str) -> float:
    length = float(span) if isinstance(span, Real) else _duration(span, "window") / _duration(unit, "unit")
    if not 0 < length < np.inf:
        raise ValueError(f"window must have a positive length, not {length:g}")
    return length


def _duration(span: Any, argument: str) -> pd.Timedelta:
    try:
        duration = pd.Timedelta(span)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must be a length of time such as '7D' or '12h', not {span!r}") from error
    if not duration > pd.Timedelta(0):
        raise ValueError(f"{argument} must have a positive length, not {span!r}")
    return duration


def _dates(values: pd.Series, what: str) -> pd.Series:
    dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
    if dates.isna().any():
        raise ValueError(f"{what} must hold numbers or dates such as 2024-01-31, not {values[dates.isna()].iloc[0]!r}")
    return dates


def _column(table: pd.DataFrame, name: Hashable, argument: str, complete: bool = False) -> pd.Series:
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"table must be a pandas DataFrame, not {type(table).__name__}")
    if name not in table.columns:
        raise ValueError(f"{argument}={name!r} is not a column of the table, which has {list(table.columns)}")
    column = table[name]
    if column.ndim > 1:
        raise ValueError(f"{argument}={name!r} is the name of several columns of the table")
    if complete and column.isna().any():
        raise ValueError(f"column {name!r} is empty at index {column.index[column.isna()][0]} of the table")
    return column


def _lines(table: pd.DataFrame, name: Hashable, argument: str) -> tuple[np.ndarray, pd.Index]:
    codes, names = pd.factorize(_column(table, name, argument, complete=True))
    if not len(names):
        raise ValueError("the table is empty")
    return codes, pd.Index(names.tolist(), name=name)
