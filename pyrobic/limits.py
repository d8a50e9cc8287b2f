"""Sizes past which input is refused before any memory is taken for it."""

MAX_LINES = 100_000_000
"""Rows, and likewise columns. The memberships of that many lines already take gigabytes."""

MAX_STORED = 2_000_000_000
"""Values that a file may hold: all cells of a dense matrix, or the entries of a sparse one. They take 16 GB."""

MAX_LINE_LENGTH = 100_000_000
"""Characters on one line of a text file, which is room for millions of columns."""

MAX_LEVELS = 1_000
"""Levels of categorical data. More than this nearly always means measurements or identifiers."""

MAX_TABLES = 1_000
"""Tables in one fit. Each costs a fixed time in every sweep, however small it is."""

MAX_CLASSES = 1_000
"""Classes on one side."""

FREE_CLASSES = 50
"""The most classes that a free choice considers on one side. A range may ask for more."""


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise unless ``shape`` is that of a non-empty matrix within the limit."""
    if len(shape) != 2:
        raise ValueError(f"data must be a matrix with 2 dimensions, not of shape {tuple(shape)}")
    if min(shape) < 1:
        raise ValueError(f"data is empty: its shape is {tuple(shape)}")
    if max(shape) > MAX_LINES:
        raise ValueError(f"data has shape {shape[0]:,} x {shape[1]:,}, past the limit of {MAX_LINES:,} rows or columns")


def check_stored(count: int) -> None:
    """Raise if a file holds, or claims to hold, more values than the limit."""
    if count > MAX_STORED:
        raise ValueError(f"data holds {count:,} values or more, past the limit of {MAX_STORED:,}")
