"""Sizes past which input is refused before any memory is taken for it."""

from pyrobic.errors import InputError, step

MAX_LINES = 100_000_000
"""Rows, and likewise columns. The memberships of that many lines already take gigabytes."""

MAX_STORED = 2_000_000_000
"""Values that a file may hold: all cells of a dense matrix, or the entries of a sparse one. They take 16 GB."""

MAX_LINE_LENGTH = 100_000_000
"""Characters on one line of a text file, which is room for millions of columns."""

MAX_SHEET_CELLS = 100_000_000
"""Cells of a workbook's sheet, from A1 to its last row and column. The library takes memory for the empty ones too."""

MAX_UNPACKED = 8_000_000_000
"""Bytes that are unpacked into memory at once: a workbook, an archive's member, or JSON."""

MAX_LEVELS = 1_000
"""Levels of categorical data. More than this nearly always means measurements or identifiers."""

MAX_TABLES = 1_000
"""Tables in one fit. Each costs a fixed time in every sweep, however small it is."""

MAX_CLASSES = 1_000
"""Classes on one side."""

FREE_CLASSES = 50
"""The most classes that a free choice considers on one side. A range may ask for more."""

_TAKE_A_PART = step("use a part of it")


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise unless ``shape`` is that of a non-empty matrix within the limit."""
    if len(shape) != 2:
        raise ValueError(f"data must be a matrix with 2 dimensions, not of shape {tuple(shape)}")
    if min(shape) < 1:
        raise ValueError(f"data is empty: its shape is {tuple(shape)}")
    if max(shape) > MAX_LINES:
        size = f"{shape[0]:,} x {shape[1]:,}"
        raise InputError(f"data has shape {size}, past the limit of {MAX_LINES:,} rows or columns", _TAKE_A_PART)


def check_stored(count: int) -> None:
    """Raise if a file holds, or claims to hold, more values than the limit."""
    if count > MAX_STORED:
        raise InputError(f"data holds {count:,} values or more, past the limit of {MAX_STORED:,}", _TAKE_A_PART)


def check_unpacked(size: int) -> None:
    """Raise if a file unpacks to more bytes than the limit."""
    if size > MAX_UNPACKED:
        raise InputError(f"it unpacks to {size:,} bytes or more, past the limit of {MAX_UNPACKED:,}", _TAKE_A_PART)


def check_sheet(rows: int, cols: int) -> None:
    """Raise if a sheet reaches farther than the limit."""
    if rows * cols > MAX_SHEET_CELLS:
        problem = f"a sheet reaches to row {rows:,} and column {cols:,}, past the limit of {MAX_SHEET_CELLS:,} cells"
        raise InputError(problem, step("delete any stray cells, or save the table as CSV"))
