"""Names and levels as JSON, with their types."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd


class _Tagged(NamedTuple):
    """A type that JSON lacks. It is written as ``{tag: write(value)}``."""

    kind: Any
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def write_name(name: Any) -> Any:
    """A name of an unknown type becomes its text, by which names are matched anyway."""
    if isinstance(name, np.datetime64 | np.timedelta64):
        name = pd.Index([name])[0]
    elif isinstance(name, np.generic):
        name = name.item()
    if name is None or isinstance(name, str | int) or (isinstance(name, float) and math.isfinite(name)):
        return name
    return next(({tag: it.write(name)} for tag, it in _TAGS.items() if isinstance(name, it.kind)), str(name))


def read_name(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    ((tag, value),) = saved.items()
    return _TAGS[tag].read(value)


def write_index(index: pd.Index | None) -> dict[str, Any] | None:
    if index is None:
        return None
    kind = "nested" if isinstance(index, pd.MultiIndex) else "mixed" if index.dtype == object else "uniform"
    return {"kind": kind, "titles": write_names(index.names), "values": write_names(index.tolist())}


def read_index(saved: dict[str, Any] | None) -> pd.Index | None:
    if saved is None:
        return None
    titles, values = read_names(saved["titles"]), read_names(saved["values"])
    if saved["kind"] == "nested":
        return pd.MultiIndex.from_tuples(values, names=titles)
    # Left to infer a type, pandas would turn the 1 of [1, 2.5] into 1.0.
    return pd.Index(values, dtype=object if saved["kind"] == "mixed" else None, name=titles[0], tupleize_cols=False)


def write_names(names: Any) -> list[Any]:
    return [write_name(name) for name in names]


def read_names(saved: list[Any]) -> list[Any]:
    return [read_name(name) for name in saved]


def _write_timestamp(moment: dt.datetime) -> list[str | None]:
    return [moment.isoformat(), getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)]


def _read_timestamp(saved: list[Any]) -> pd.Timestamp:
    text, zone = saved
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


# The first match wins, and NaT is a datetime, which is a date.
_TAGS = {
    "float": _Tagged(float, repr, float),
    "tuple": _Tagged(tuple, write_names, lambda saved: tuple(read_names(saved))),
    "missing": _Tagged(type(pd.NA), lambda _: None, lambda _: pd.NA),
    "timestamp": _Tagged(dt.datetime, _write_timestamp, _read_timestamp),
    "date": _Tagged(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": _Tagged(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "nanoseconds": _Tagged(dt.timedelta, lambda span: pd.Timedelta(span).as_unit("ns").value, pd.Timedelta),
    "period": _Tagged(pd.Period, lambda p: [p.start_time.isoformat(), p.freqstr], lambda saved: pd.Period(*saved)),
    "interval": _Tagged(
        pd.Interval, lambda i: write_names([i.left, i.right, i.closed]), lambda saved: pd.Interval(*read_names(saved))
    ),
    "bytes": _Tagged(bytes, bytes.hex, bytes.fromhex),
    "decimal": _Tagged(Decimal, str, Decimal),
    "uuid": _Tagged(UUID, str, UUID),
}
