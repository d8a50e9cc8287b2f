"""Sizes past which input is refused before any memory is taken for it."""

MAX_LINES = 100_000_000
"""Rows, and likewise columns. The memberships of that many lines already take gigabytes."""

MAX_LEVELS = 1_000
"""Levels of categorical data. More than this nearly always means measurements or identifiers."""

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
