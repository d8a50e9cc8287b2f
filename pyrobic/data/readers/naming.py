"""Deciding which column of a wide table holds the row names, if any does."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pyrobic.data.readers.cells import split_cells
from pyrobic.data.readers.files import listing
from pyrobic.data.readers.labels import in_series, perhaps_names, surely_names
from pyrobic.data.readers.notation import MISSING_AMONG_NUMBERS
from pyrobic.data.readers.table import Table, as_names

IF_LONG = "if each line is one cell, name the columns with row=, col= and value="

SAMPLE_CELLS = 50_000
"""Cells of the other columns with which the first one is compared."""

SCALE_POINTS = 11
"""Up to this many distinct numbers are a rating scale, on which no age or identifier would lie."""

SERIAL_ROWS = 5
"""In fewer rows, data often look like serial numbers by chance."""

LONG_COLUMNS = 5
"""A table with at most this many columns may be a long one."""


def has_row_names(table: Table) -> bool:
    """Whether the first column holds names. Raises where that is in doubt."""
    first, *others = table.body.columns
    if not others:
        return False
    label, names = table.header[first], as_names(table.body[first])
    names = names[names != ""]
    if not (table.has_header and surely_names(label)) and _like_the_others(table, names):
        return False
    text = _is_text(table, names)
    if names.is_unique and (text or (table.has_header and perhaps_names(label))):
        return True
    if text or (table.has_header and surely_names(label)):
        raise ValueError(
            f"it is not a matrix with one row for each name: {names[names.duplicated()].iloc[0]!r} is repeated in the "
            f"first column ({label!r}); {IF_LONG}; to read it as it is, use row_names=True or row_names=False"
        )
    raise ValueError(
        f"cannot tell whether the first column ({label!r}: {listing(names.head(3).tolist())}, ...) holds row names "
        f"or data: say which with row_names=True or row_names=False; {IF_LONG}"
    )


def refuse_identifiers(table: Table) -> None:
    """Raise if a column that is about to be fitted is headed or filled like names."""
    for at in table.body.columns:
        label = table.header[at]
        headed = perhaps_names(label) and (table.body.shape[1] <= LONG_COLUMNS or _distinct_integers(table.body[at]))
        if headed or (at == table.body.columns[0] and _serial_numbers(table.body)):
            raise ValueError(
                f"column {label!r} looks like names, not data: use name_col={label!r} or drop_cols={label!r}; "
                f"{IF_LONG}; to fit it all the same, use row_names=True or row_names=False"
            )


def _distinct_integers(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and column.dropna().is_unique and bool((column % 1 == 0).sum() > 2)


def _serial_numbers(body: pd.DataFrame) -> bool:
    """Whether the first column counts up in ones, or holds distinct whole numbers above all other values."""
    first = body.iloc[:, 0]
    if len(body) < SERIAL_ROWS or body.shape[1] < 2 or not _distinct_integers(first):
        return False
    others = _sample_of_others(body).select_dtypes("number").to_numpy(np.float64, na_value=np.nan)
    return bool((first.diff().iloc[1:] == 1).all() or first.min() > _observed(others).max(initial=-np.inf))


def _sample_of_others(body: pd.DataFrame) -> pd.DataFrame:
    return body.iloc[: SAMPLE_CELLS // body.shape[1] + 2, 1:]


def _is_text(table: Table, names: pd.Series) -> bool:
    """Whether most of the first names are not numbers."""
    meanings = [table.notation.meaning(name) for name in names.head(100)]
    return 2 * sum(isinstance(meaning, str) for meaning in meanings) > len(meanings)


def _like_the_others(table: Table, names: pd.Series) -> bool:
    """Whether the first column is plainly one more column of data."""
    first, second = (table.header[at] for at in table.body.columns[:2])
    others = _sample_of_others(table.body)
    if _is_text(table, names):
        words = {word.lower() for word in split_cells(others, table.notation)[2]}
        if any(dtype.kind in "bO" for dtype in others.dtypes):
            words |= {"true", "false", *MISSING_AMONG_NUMBERS}
        return bool(names.str.lower().isin(words).mean() > 0.5) and not perhaps_names(first)
    if table.has_header and perhaps_names(first):
        return False
    own, rest = (_observed(split_cells(part, table.notation)[0]) for part in (names.to_frame(), others))
    if table.has_header and in_series(first, second):
        return not _serial_numbers(pd.DataFrame({first: own, second: rest.max(initial=-np.inf)}))
    if (own % 1 > 0).any():
        return bool((rest % 1 > 0).any() and (np.diff(own) < 0).any() and (np.diff(own) > 0).any())
    scale = np.unique(rest)
    return len(scale) <= SCALE_POINTS and not names.is_unique and bool(np.isin(own, scale).all())


def _observed(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]
