"""Telling titles, the header and the first row of data apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from pyrobic.data.readers.files import listing
from pyrobic.data.readers.labels import in_series, perhaps_names, surely_names
from pyrobic.data.readers.notation import Notation
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.table import places

Rows = Sequence[list[str]]

YEARS = range(1700, 2200)
"""A run of these in the first row is a header."""

_EITHER_MARK = Notation(".", True), Notation(",", True)


def find_header(rows: Rows, width: int, options: Options) -> tuple[int, bool]:
    """How many of the first rows are titles, and whether a header follows them. Raises where that is in doubt."""
    if options.header is False:
        return 0, False
    if options.listed:
        return _row_with(rows, options.row), True
    used = used_columns(rows, width)
    titles = 0
    while options.skip_rows is None and titles < len(rows) - 1 and _is_title(rows[titles:], width, used):
        titles += 1
    first, below = rows[titles], [_cells(row, used) for row in rows[titles + 1 :]]
    short = len(first) == width - 1 and len(set(first)) == len(first)  # as R writes it
    if short or (options.header and not titles) or _is_header(_cells(first, used), below):
        return titles, True
    if not titles and _is_data(_cells(first, used), below):
        return 0, False
    raise ValueError(
        f"cannot tell whether the first row ({listing(first)}) holds column names or data: "
        "say which with header=True or header=False"
        + (", and with skip_rows= how many lines of titles lie above the table" if titles else "")
    )


def used_columns(rows: Rows, width: int) -> list[int]:
    return [at for at in range(width) if any(row[at] for row in rows if at < len(row))]


def _row_with(rows: Rows, name: str | None) -> int:
    """The first of the fullest rows that hold ``name``. Without one, the fullest row: its error lists the columns."""
    return max(range(len(rows)), key=lambda at: (bool(places(rows[at], name)), sum(map(bool, rows[at]))))


def _cells(row: list[str], used: list[int]) -> list[str]:
    return [row[at] if at < len(row) else "" for at in used]


def _is_title(rows: Rows, width: int, used: list[int]) -> bool:
    row = rows[0]
    if len(row) == width - 1 and all(row):  # R's header, unless a header of full width comes next
        following, *below = (_cells(later, used) for later in rows[1:])
        return len(rows[1]) == width and bool(below) and _is_header(following, below)
    if len(row) < width - 1 or any(row[width:]):
        return True
    return len(used) > 1 and 2 * sum(map(bool, _cells(row, used[1:]))) < len(used)


def _is_header(row: list[str], below: Rows) -> bool:
    corner, labels = row[0], row[1:] or row
    seen = {cell.casefold() for later in below for cell in later[1:] or later}
    if 2 * len({label for label in labels if label.casefold() not in seen and _is_text(label)}) > len(labels):
        return True
    if len(row) == 1 or not all(labels):
        return False
    names = [later[0] for later in below]
    if not corner:
        whole = all(name.isdigit() for name in names) and len(set(names)) == len(names)
        return (whole and _rises(labels)) or (all(map(_is_text, names)) and seen.isdisjoint(map(str.casefold, names)))
    if surely_names(corner) or (_is_text(corner) and corner.casefold() not in seen and not any(map(_is_text, names))):
        return True
    years = len(labels) > 2 and all(_number(label) in YEARS for label in labels)
    return _is_text(corner) and _rises(labels) and (years or perhaps_names(corner))


def _is_data(row: list[str], below: Rows) -> bool:
    """Whether the row is like those below it and unlike names: it repeats their values, or is measurements."""
    seen = {cell for later in below for cell in later[1:]}
    corner, labels = row[0], row[1:]
    if not below or (_is_text(corner) and corner not in seen and not in_series(corner, below[0][0])):
        return False
    if any(_number(label) % 1 > 0 for label in labels):
        return not (_rises(labels) or _rises(labels[::-1]) or any(map(_is_text, labels)))
    return len(set(labels)) < len(labels) and seen.issuperset(labels)


def _number(cell: str) -> float:
    meanings = (notation.meaning(cell) for notation in _EITHER_MARK)
    return next((meaning for meaning in meanings if isinstance(meaning, float)), math.nan)


def _is_text(cell: str) -> bool:
    return all(isinstance(notation.meaning(cell), str) for notation in _EITHER_MARK)


def _rises(labels: list[str]) -> bool:
    return all(before < after for before, after in pairwise(map(_number, labels)))
