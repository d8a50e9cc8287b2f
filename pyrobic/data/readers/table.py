"""What the readers of formats hand on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from pyrobic.data.levels import Orders
from pyrobic.data.readers.files import listing
from pyrobic.data.readers.notation import Notation, tidy


class Table(NamedTuple):
    """Columns whose roles are not yet known."""

    body: pd.DataFrame  # its columns are numbered by their place in ``header``
    header: list[str]  # "1", "2" and so on if the file has none
    has_header: bool
    notation: Notation

    def column(self, name: Any, option: str) -> pd.Series:
        return self.body[position(self.header, name, option)]


class Matrix(NamedTuple):
    values: Any
    rows: Any = None
    cols: Any = None
    levels: list[Any] | None = None
    orders: Orders = ()

    def transposed(self) -> Matrix:
        return self._replace(values=self.values.T, rows=self.cols, cols=self.rows)


def places(header: Sequence[str], name: Any) -> list[int]:
    """Where a column of this name is. Letter case matters only between names that differ in nothing else."""
    name, header = tidy(str(name)), [tidy(label) for label in header]
    exact = [at for at, label in enumerate(header) if label == name]
    return exact or [at for at, label in enumerate(header) if label.casefold() == name.casefold()]


def position(header: Sequence[str], name: Any, option: str) -> int:
    found = places(header, name)
    if len(found) != 1:
        problem = "is the name of several columns" if found else "is not a column"
        raise ValueError(f"{option}={name!r} {problem}: the table has {listing(header)}")
    return found[0]


def as_names(column: pd.Series) -> pd.Series:
    """A column as tidy text, with "" where it is empty."""
    codes, found = pd.factorize(column)
    return pd.Series(pd.Index([*(tidy(str(name)) for name in found), ""], object)[codes], column.index)
