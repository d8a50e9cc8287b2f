"""Tables that are laid out as the matrix itself."""

from __future__ import annotations

import re
from functools import partial

import numpy as np
import pandas as pd

from pyrobic.data.readers.cells import declared_orders, read_cells, stray_text
from pyrobic.data.readers.files import listing
from pyrobic.data.readers.naming import IF_LONG, has_row_names, refuse_identifiers
from pyrobic.data.readers.notation import has_mark, tidy
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.table import Matrix, Table, as_names, position

_SUMMARY = re.compile(r"(grand |row |column )?(totals?|sums?|summe|gesamt|all|mean|average)\W*", re.IGNORECASE)

ROUNDING = 0.01
"""The relative error that a printed total may have."""


def wide_matrix(table: Table, options: Options) -> Matrix:
    table = _without_unwanted_columns(table, options)
    at = _name_column(table, options)
    names = None if at is None else as_names(table.body.pop(at))
    if options.name_col is not None and not table.header[table.body.columns[0]]:
        del table.body[table.body.columns[0]]  # the row numbers that R and pandas add
    body, names = _without_unwanted_rows(table.body, names, options)
    if body.empty:
        raise ValueError("it holds names but no data")
    cols = [table.header[at] for at in body.columns]
    if table.has_header and "" in cols:
        raise ValueError(f"column {body.columns[cols.index('')] + 1} has values but no name in the header")
    complaint = None if options.text_levels else partial(_text_among_numbers, body, names, cols)
    values, levels = read_cells(body, table.notation, complaint)
    if options.row_names is None:
        refuse_identifiers(table._replace(body=body))
    rows = None if names is None else names.tolist()
    return Matrix(values, rows, cols if table.has_header else None, levels, declared_orders(body, table.notation))


def refuse_totals(matrix: Matrix) -> None:
    """Raise if the last row or column is called a total or a mean of the others, and is one."""
    for side, line, option in ((matrix, "row", "drop_rows"), (matrix.transposed(), "column", "drop_cols")):
        if side.rows and len(side.rows) > 2 and _SUMMARY.fullmatch(side.rows[-1]):
            values = side.values
            if side.levels is not None:  # only the numbers have totals
                numbers = pd.to_numeric(pd.Series([*side.levels, None], dtype=object), errors="coerce").to_numpy(float)
                values = numbers[np.nan_to_num(values, nan=-1).astype(int)]
                values = values[:, ~np.isnan(values[-1])]
            last, others = values[-1], values[:-1]
            totals = np.nansum(others, 0)
            means = totals / np.isfinite(others).sum(0).clip(1)
            if 2 * (np.isclose(last, totals, ROUNDING) | np.isclose(last, means, ROUNDING, ROUNDING)).sum() > len(last):
                name = side.rows[-1]
                raise ValueError(f"the last {line}, {name!r}, sums up the others: leave it out with {option}={name!r}")


def _without_unwanted_columns(table: Table, options: Options) -> Table:
    """Without the columns to drop, and those that have neither a name nor a value."""
    unwanted = {position(table.header, name, "drop_cols") for name in options.drop_cols}
    unnamed = [at for at, label in enumerate(table.header) if not label]
    unwanted |= {at for at in unnamed if (as_names(table.body[at]) == "").all()}
    if len(unwanted) == len(table.header):
        raise ValueError("it has no columns of data")
    return table._replace(body=table.body.drop(columns=sorted(unwanted))) if unwanted else table


def _name_column(table: Table, options: Options) -> int | None:
    if options.name_col is not None:
        at = position(table.header, options.name_col, "name_col")
        if options.row_names is False or at not in table.body.columns or table.body.shape[1] == 1:
            raise ValueError(f"name_col={options.name_col!r} must name a column that is kept, beside columns of data")
        return at
    named = has_row_names(table) if options.row_names is None else options.row_names
    return table.body.columns[0] if named else None


def _without_unwanted_rows(
    body: pd.DataFrame, names: pd.Series | None, options: Options
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Without the rows to drop, and blank ones."""
    if names is None:
        if options.drop_rows:
            raise ValueError("drop_rows= needs row names, and the table has none")
        end = len(body)  # rows without names are known by their position, so only those at the end can go
        while end and _blank(body.iloc[end - 1 : end]).all():
            end -= 1
        return body.iloc[:end], None
    dropped = [tidy(name) for name in options.drop_rows]
    if unknown := sorted(set(dropped) - set(names)):
        raise ValueError(f"drop_rows={unknown[0]!r} is not the name of a row")
    unnamed = names == ""
    if unnamed.any() and "" not in dropped and not (blank := _blank(body[unnamed])).all():
        raise ValueError(
            f"row {blank.idxmin() + 1} of the data has values but no name: name it, or leave it out with drop_rows=''"
        )
    kept = ~(unnamed | names.isin(dropped))
    return (body, names) if kept.all() else (body[kept], names[kept])


def _blank(rows: pd.DataFrame) -> pd.Series:
    return (rows.isna() | rows.isin([""])).all(axis=1)


def _text_among_numbers(
    body: pd.DataFrame, names: pd.Series | None, cols: list[str], is_text: np.ndarray, is_number: np.ndarray
) -> str:
    text_columns = [cols[at] for at in np.flatnonzero(is_text.any(0) & ~is_number.any(0))]
    i, j = np.unravel_index(is_text.argmax(), is_text.shape)
    if text_columns and len(body) > 1 and not has_mark(str(body.iat[i, j])):
        return (
            f"it is not a matrix of one kind of value: there is text under {listing(text_columns)} and numbers "
            f"elsewhere; leave columns out with drop_cols=, or take the row names from one with name_col=; {IF_LONG}; "
            "for categorical data use text_levels=True"
        )
    row = f"row {i + 1}" if names is None else f"row {names.iloc[i]!r}"
    if i == 0 and not is_number[0].any() and is_text[0].sum() > 1:
        return f"{row} holds text where the rows below hold numbers: leave it out with drop_rows= or skip_rows="
    return stray_text(body.iat[i, j], f"{row}, column {cols[j]!r}")
