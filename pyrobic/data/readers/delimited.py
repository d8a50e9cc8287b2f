"""CSV, TSV and their relatives."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TextIO

import pandas as pd

from pyrobic.data.readers.heading import find_header, used_columns
from pyrobic.data.readers.labels import perhaps_names
from pyrobic.data.readers.notation import Notation, find_notation
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.records import check_widths, lines_of, read_head
from pyrobic.data.readers.table import Table, places
from pyrobic.randomness import GLOBAL_STATE


def read_delimited(open_text: Callable[[], TextIO], options: Options) -> Table:
    """Find the layout from the first lines, check the width of all, then let pandas parse the body."""

    @contextmanager
    def after(lines: int) -> Iterator[TextIO]:
        with open_text() as stream:
            for _ in islice(lines_of(stream), lines):
                pass
            yield stream

    start = options.skip_rows or 0
    with after(start) as stream:
        head = read_head(lines_of(stream), options.separator)
    if not head.rows:
        raise ValueError("it does not split into fields: a quote is not closed, or it needs another separator=")
    width = head.width
    titles, has_header = find_header(head.rows, width, options)
    rows = head.rows[titles + has_header :]
    if not rows:
        raise ValueError("it has a header but no rows of data")
    last_is_empty = not any(any(row[width - 1 :]) for row in rows)
    labels = head.rows[titles] if has_header else [*map(str, range(1, width)), "" if last_is_empty else str(width)]
    start += head.ends[titles] if has_header else 0
    header = _aligned(labels, width, last_is_empty)
    used = used_columns([header, *rows] if has_header else rows, width)
    with after(start) as stream:
        check_widths(lines_of(stream), start + 1, head.separator, used[-1] + 1 if has_header else width, width)

    names = _name_columns(header, used, options)
    numeric = places(header, options.value or options.time) if options.listed else sorted({*used} - {*names})
    cells = dict.fromkeys(row[at] for row in rows for at in numeric if at < len(row))
    notation = find_notation(cells, head.separator, options)
    with after(start) as stream:
        body = _parse(stream, head.separator, width, names, notation)
    if len(labels) == width - 1 and not header[-1] and not options.listed:
        header = _realigned(labels, body[width - 1])
    return Table(body, header, has_header, notation)


def _aligned(labels: list[str], width: int, last_is_empty: bool) -> list[str]:
    """One label for each column. R leaves out the first; other programs end each row of data with a separator."""
    if len(labels) == width - 1:
        return [*labels, ""] if last_is_empty else ["", *labels]
    if len(labels) < width or any(labels[width:]):
        raise ValueError(f"the header has {len(labels)} fields, but the rows below it have {width}")
    return labels[:width]


def _realigned(labels: list[str], last: pd.Series) -> list[str]:
    """A short header, once all of the last column is known."""
    if last.notna().any():
        return ["", *labels]
    if perhaps_names(labels[0]):
        return [*labels, ""]
    raise ValueError(
        f"the header is one field short and the last column is empty, so {labels[0]!r} may head the first column "
        "or the second: add a separator at the start or at the end of the header"
    )


def _name_columns(header: list[str], used: list[int], options: Options) -> list[int]:
    """The columns that may hold names, in which 007 and NA must stay as they are."""
    if given := [name for name in (options.row, options.col, options.name_col) if name is not None]:
        return [at for name in given for at in places(header, name)]
    dropped = {at for name in options.drop_cols for at in places(header, name)}
    return [] if options.row_names is False else [at for at in used if at not in dropped][:1]


def _as_text(cell: str) -> str:
    """pandas 3 looks for NA in what a converter returns. A space, which is removed later, hides a name from it."""
    return cell and f" {cell}"


def _parse(stream: TextIO, separator: str, width: int, names: list[int], notation: Notation) -> pd.DataFrame:
    with GLOBAL_STATE, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # columns of mixed types are sorted out later
        return pd.read_csv(
            stream,
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            usecols=range(width),
            index_col=False,
            skipinitialspace=True,
            converters=dict.fromkeys(names, _as_text),
            decimal=notation.decimal,
            keep_default_na=False,
            na_values=notation.missing,
        )
