"""Event logs as counts, with the length of their window as the exposure."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pyrobic.data.containers import as_array, unpack
from pyrobic.data.frames import as_table
from pyrobic.data.levels import is_number
from pyrobic.data.long import Pivot, table_column, table_lines
from pyrobic.data.names import match_names
from pyrobic.errors import spell


def count_events(table: Any, row: Hashable, col: Hashable, time: Hashable, window: Any, unit: Any) -> Pivot:
    """See ``Data.from_events``."""
    table, unit = as_table(table, (row, col, time)), _positive_duration(unit, "unit")
    (i, rows), (j, cols) = table_lines(table, row, "row"), table_lines(table, col, "col")
    times = _times(table_column(table, time, "time", complete=True), f"column {time!r}")
    if isinstance(window, tuple | list | pd.Index) or (isinstance(window, np.ndarray) and window.ndim):
        lengths = np.array([_interval_length(times, window, unit)])
    elif (by_row := _by_row(window)) is not None:
        rows, lengths = _row_windows(rows, by_row, unit)
        _check_spans(times, i, lengths, unit)
    else:
        lengths = np.array([_length(as_array(window, "window")[()], unit)])
        _check_spans(times, np.zeros_like(i), lengths, unit)
    return Pivot(sp.coo_array((np.ones(len(i)), (i, j)), (len(rows), len(cols))), rows, cols, lengths[:, None])


def _times(column: pd.Series, what: str) -> pd.Series:
    """Numbers, durations, or dates in UTC."""
    if column.dtype.kind != "M":
        column = pd.Series(as_array(column, what)).infer_objects()
    return column if column.dtype.kind in "iufm" else _dates(column, what)


def _by_row(window: Any) -> pd.Series | None:
    given = unpack(pd.Series(window, dtype=object) if isinstance(window, Mapping) else window, "window")
    if not given.shape:
        return None
    if len(given.shape) > 1 or given.names[0] is None:
        raise ValueError("window has several lengths but no row names: give a dict, or a pandas Series indexed by them")
    lengths = given.dense("window")
    return pd.Series(lengths, given.names[0], object if lengths.dtype == object else None)  # for _duration to read


def _interval_length(times: pd.Series, window: Any, unit: pd.Timedelta) -> float:
    if len(window) != 2:
        raise ValueError(f"window must be (start, end), a length or a Series of lengths, not {len(window)} values")
    if times.dtype.kind == "M":
        start, end = _dates(pd.Series(list(window), dtype=object), "window")
        outside, length = ~times.between(start, end), (end - start) / unit
    else:
        try:
            start, end = (_in_units(end, unit) for end in window)
        except ValueError as error:
            raise ValueError(
                f"window must be of the same kind as the times, such as {times.iloc[0]}: {window}"
            ) from error
        outside, length = ~(times / unit if times.dtype.kind == "m" else times).between(start, end), end - start
    length = _length(length, unit)
    if outside.any():
        raise ValueError(f"an event at time {times[outside].iloc[0]} lies outside window ({window[0]}, {window[1]})")
    return length


def _row_windows(rows: pd.Index, window: pd.Series, unit: pd.Timedelta) -> tuple[pd.Index, np.ndarray]:
    """The rows, with those that were watched but had no events, and the length of each one's window."""
    positions = match_names(window.index, rows, "window")
    if (positions < 0).any():
        raise ValueError(f"window has no length for row {str(rows[positions < 0][0])!r}")
    quiet = np.setdiff1d(np.arange(len(window)), positions)
    lengths = [_length(length, unit) for length in window.iloc[np.concatenate([positions, quiet])]]
    return rows.append(window.index[quiet]) if len(quiet) else rows, np.array(lengths)


def _check_spans(times: pd.Series, windows: np.ndarray, lengths: np.ndarray, unit: pd.Timedelta) -> None:
    groups = times.groupby(windows)
    spans = groups.max() - groups.min()
    spans = (spans / unit if spans.dtype.kind == "m" else spans).to_numpy()
    if (too_long := spans > lengths[: len(spans)]).any():
        at = int(too_long.argmax())
        raise ValueError(
            f"the events span {spans[at]:g}, which is longer than their window of {lengths[at]:g}; "
            f"beside a date or a duration, a number counts in steps of {spell('unit', str(unit))}"
        )


def _length(span: Any, unit: pd.Timedelta) -> float:
    length = float(_in_units(span, unit))
    if not 0 < length < np.inf:
        raise ValueError(f"window must have a positive length, not {length:g}")
    return length


def _in_units(span: Any, unit: pd.Timedelta) -> Any:
    return span if is_number(span) else _duration(span, "window") / unit


def _positive_duration(span: Any, argument: str) -> pd.Timedelta:
    if not (duration := _duration(span, argument)) > pd.Timedelta(0):
        raise ValueError(f"{argument} must have a positive length, not {span!r}")
    return duration


def _duration(span: Any, argument: str) -> pd.Timedelta:
    message = f"{argument} must be a length of time such as '7D' or '12h', not {span!r}"
    step = np.datetime_data(span.dtype)[0] if isinstance(span, np.timedelta64) else None
    if step in ("Y", "M"):
        raise ValueError(f"{message}: months and years vary in length")
    bare = is_number(span) or (isinstance(span, str) and pd.notna(pd.to_numeric(span, errors="coerce")))
    if bare or step == "generic":  # pandas would take it for nanoseconds
        raise ValueError(message)
    if step is not None:  # pandas refuses steps below a nanosecond, and misreads those such as timedelta64[7D]
        span = span.astype(f"m8[{'ns' if step in ('ps', 'fs', 'as') else step}]")
    try:
        duration = pd.Timedelta(span)
    except (TypeError, ValueError) as error:
        raise ValueError(message) from error
    if duration is pd.NaT:
        raise ValueError(message)
    return duration


def _dates(values: pd.Series, what: str) -> pd.Series:
    dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
    if dates.isna().any():
        raise ValueError(f"{what} must hold numbers or dates such as 2024-01-31, not {values[dates.isna()].iloc[0]!r}")
    return dates
