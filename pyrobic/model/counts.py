"""Checks of the arguments that describe classes: their counts, and memberships."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from pyrobic.data.containers import as_floats
from pyrobic.errors import spell
from pyrobic.limits import FREE_CLASSES, MAX_CLASSES
from pyrobic.model.options import by_table, in_table

EACH = "each"
"""In place of a count: each column is a class of its own."""


def counts_by_axis(n_classes: Any, names: Sequence[str]) -> list[Any]:
    """What ``n_classes`` asks of the rows, and of the columns of the tables with these names."""
    pair = (None, None) if n_classes is None else n_classes
    if isinstance(pair, str | range | Mapping) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(
            f"n_classes must be a pair such as (3, 4), (range(2, 6), 4), (None, 4) or (3, 'each'), not {n_classes!r}"
        )
    if is_each(pair[0]):
        raise ValueError("n_classes takes 'each' only for the columns: transpose the data")
    return [pair[0], *by_table(pair[1], names, "n_classes")]


def is_each(count: Any) -> bool:
    return isinstance(count, str) and count == EACH


def count_ranges(n_classes: Any, names: Sequence[str], sizes: Sequence[int]) -> tuple[range, ...]:
    """The class counts that each axis may have. To inference, an axis of ``"each"`` has a single class."""
    rows, *cols = counts_by_axis(n_classes, names)
    ranges = [_counts(rows, sizes[0], "row")]
    shared = len(names) > 1 and n_classes is not None and not isinstance(n_classes[1], Mapping)
    for name, counts, size in zip(names, cols, sizes[1:], strict=True):
        with in_table(name, names):
            own = _counts(1 if is_each(counts) else counts, MAX_CLASSES + 1 if shared else size, "column")
        ranges.append(range(min(own[0], size), min(own[-1], size) + 1))  # one count for all suits the narrow ones too
    return tuple(ranges)


def fixed_counts(ranges: Sequence[range], n_classes: Any) -> tuple[int, ...]:
    if max(map(len, ranges)) > 1:
        raise ValueError(
            f"{spell('n_classes')} must be two numbers here, not {n_classes!r}: "
            f"only {spell('init', 'search')} chooses counts"
        )
    return tuple([counts[0] for counts in ranges])


def _counts(counts: Any, size: int, line: str) -> range:
    if counts is None:
        return range(1, min(size, FREE_CLASSES) + 1)
    if isinstance(counts, Integral) and not isinstance(counts, bool):
        counts = range(int(counts), int(counts) + 1)
    if not isinstance(counts, range) or counts.step != 1 or not counts or counts[0] < 1:
        kinds = "a number from 1, a range of step 1, " + "'each', " * (line == "column")
        raise ValueError(f"n_classes must give the {line}s {kinds}or None, not {counts!r}")
    if counts[0] > size:
        raise ValueError(
            f"{spell('n_classes')} asks for {counts[0]} {line} classes, more classes than the {size} {line}s of data"
        )
    counts = range(counts[0], min(counts[-1], size) + 1)
    if counts[-1] > MAX_CLASSES:
        raise ValueError(
            f"{spell('n_classes')} asks for {counts[-1]:,} {line} classes, past the limit of {MAX_CLASSES:,}"
        )
    return counts


def checked_phi(given: Any, size: int, count: int | None, argument: str) -> np.ndarray:
    """Memberships (lines, classes), from memberships or from labels. ``count`` None accepts any number of classes."""
    phi = as_floats(given, argument)
    if phi.shape == (size,):
        if not ((phi >= 0) & (phi < (count or MAX_CLASSES)) & (phi == np.floor(phi))).all():
            raise ValueError(f"{argument} must hold labels from 0 to {(count or MAX_CLASSES) - 1}")
        return (phi[:, None] == np.arange(count or phi.max() + 1)).astype(np.float64)
    if phi.ndim != 2 or len(phi) != size or phi.shape[1] != (count or phi.shape[1]):
        raise ValueError(f"{argument} must have shape ({size}, {count or 'classes'}), not {phi.shape}")
    bad = ~((phi >= 0).all(1) & (abs(phi.sum(1) - 1) < 1e-4))
    if bad.any():
        raise ValueError(f"{argument} must hold probabilities that sum to 1, but its row {bad.argmax()} does not")
    return phi / phi.sum(1, keepdims=True)
