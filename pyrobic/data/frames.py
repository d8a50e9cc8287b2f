"""Frames and columns of other libraries, such as Polars and Arrow, as those of pandas."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any

import pandas as pd


def to_pandas(values: Any, columns: Collection[Hashable] | None = None) -> pd.DataFrame | pd.Series | None:
    """None unless ``values`` is a frame or a column. ``columns`` are the only ones that are needed."""
    if type(values).__module__.startswith("pyarrow") and not hasattr(values, "to_batches"):
        # Of Arrow's other containers Narwhals knows only the chunked array, and fills in its dictionary's nulls.
        return values.to_pandas() if hasattr(values, "to_pandas") else None
    import narwhals.stable.v2 as nw

    frame = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(frame, nw.Series):
        return _polars_column(frame) if frame.implementation.is_polars() else frame.to_pandas()
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return None
    if columns is not None and set(columns) <= set(names := frame.collect_schema().names()):
        frame = frame.select([name for name in names if name in columns])
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not frame.implementation.is_polars():
        return frame.to_pandas()
    # Polars's own conversion needs Arrow, which its users may not have.
    dtypes = set(frame.schema.dtypes())
    if len(dtypes) == 1 and all(dtype.is_integer() or dtype.is_float() for dtype in dtypes):
        return pd.DataFrame(frame.to_numpy(), columns=frame.columns, copy=False)
    return pd.DataFrame({column.name: _polars_column(column) for column in frame.iter_columns()}, copy=False)


def as_table(table: Any, columns: Collection[Hashable]) -> pd.DataFrame:
    """A long table or an event log, of which only ``columns`` are needed."""
    if isinstance(table, pd.DataFrame):
        return table
    frame = to_pandas(table, columns)
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"table must be a data frame of pandas, Polars or Arrow, not {type(table).__name__}")
    return frame.reset_index() if any(frame.index.names) else frame  # to Arrow, an index of pandas is a column


def _polars_column(column: Any) -> pd.Series:
    import narwhals.stable.v2 as nw

    dtype = column.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Series(pd.Categorical(column.to_numpy(), list(dtype.categories), ordered=True))
    if dtype == nw.Boolean and column.null_count():
        column = column.cast(nw.Float64)
    series = pd.Series(column.to_numpy(), copy=False)
    zone = getattr(dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series
