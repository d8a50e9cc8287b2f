"""Long tables and event logs as sparse matrices."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pyrobic.data.convert import encode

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
        levels, y = [0, *levels], y + 1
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
        groups = cells[cells["y"].notna() | ~cells.index.duplicated(keep=False)].groupby(level=0)
        cells = groups.agg(combine).reindex(cells.index.unique())
    index = np.divmod(cells.index.to_numpy(), len(cols))
    matrices = {name: sp.coo_array((cells[name].to_numpy(), index), (len(rows), len(cols))) for name in cells}
    return Pivot(matrices["y"], rows, cols, matrices.get("t"), levels)


def count_events(table: pd.DataFrame, row: Hashable, col: Hashable, time: Hashable, window: Any, unit: str) -> Pivot:
    """See ``Data.from_events``."""
    (i, rows), (j, cols) = _lines(table, row, "row"), _lines(table, col, "col")
    times = _column(table, time, "time", complete=True)
    dated = times.dtype.kind not in "iufm"
    if dated:
        times = _dates(times, f"column {time!r}")

    def length_of(span: Any) -> float:
        return float(span) if isinstance(span, Real) else pd.Timedelta(span) / pd.Timedelta(unit)

    if isinstance(window, tuple | list) and len(window) == 2:
        start, end = _dates(pd.Series(window), "window") if dated else window
        lengths = np.array([length_of(end - start)])
        outside = ~times.between(start, end)
        if lengths[0] > 0 and outside.any():
            raise ValueError(f"an event at time {times[outside].iloc[0]} lies outside window ({start}, {end})")
    else:
        by_row = isinstance(window, pd.Series)
        if by_row:
            if len(lacking := rows.difference(window.index)):
                raise ValueError(f"window has no length for row {str(lacking[0])!r}")
            rows = rows.append(window.index.difference(rows, sort=False))  # watched, but without events
        lengths = np.array([length_of(length) for length in (window[rows] if by_row else [window])])
        groups = times.groupby(i if by_row else np.zeros_like(i))
        spans = np.array([length_of(span) for span in groups.max() - groups.min()])
        if (lengths > 0).all() and (too_long := spans > lengths[: len(spans)]).any():
            at = int(too_long.argmax())
            raise ValueError(f"the events span {spans[at]:g}, which is longer than their window of {lengths[at]:g}")
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise ValueError(f"window must have a positive length, not {lengths.min():g}")
    return Pivot(sp.coo_array((np.ones(len(i)), (i, j)), (len(rows), len(cols))), rows, cols, lengths[:, None])


def _dates(values: pd.Series, what: str) -> pd.Series:
    dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
    if dates.isna().any():
        raise ValueError(f"{what} must hold numbers or dates such as 2024-01-31, not {values[dates.isna()].iloc[0]!r}")
    return dates


def _column(table: pd.DataFrame, name: Hashable, argument: str, complete: bool = False) -> pd.Series:
    if name not in table.columns:
        raise ValueError(f"{argument}={name!r} is not a column of the table, which has {list(table.columns)}")
    column = table[name]
    if complete and column.isna().any():
        raise ValueError(f"column {name!r} is empty at index {column.index[column.isna()][0]} of the table")
    return column


def _lines(table: pd.DataFrame, name: Hashable, argument: str) -> tuple[np.ndarray, pd.Index]:
    codes, names = pd.factorize(_column(table, name, argument, complete=True))
    if not len(names):
        raise ValueError("the table is empty")
    return codes, pd.Index(names.tolist(), name=name)
