"""Checks of the arguments that describe classes: their counts, and memberships."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from pyrobic.data.containers import as_floats
from pyrobic.limits import FREE_CLASSES, MAX_CLASSES


def count_ranges(n_classes: Any, shape: tuple[int, int]) -> tuple[range, range]:
    """The class counts that each mode may have."""
    pair = (None, None) if n_classes is None else n_classes
    if isinstance(pair, str | range) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"n_classes must be a pair such as (3, 4), (range(2, 6), 4) or (None, 4), not {n_classes!r}")
    return _counts(pair[0], shape[0], "row"), _counts(pair[1], shape[1], "column")


def fixed_counts(n_classes: Any, shape: tuple[int, int]) -> tuple[int, int]:
    rows, cols = count_ranges(n_classes, shape)
    if len(rows) > 1 or len(cols) > 1:
        raise ValueError(f"n_classes must be two numbers here, not {n_classes!r}: only init='search' chooses counts")
    return rows[0], cols[0]


def _counts(counts: Any, size: int, line: str) -> range:
    if counts is None:
        return range(1, min(size, FREE_CLASSES) + 1)
    if isinstance(counts, Integral) and not isinstance(counts, bool):
        counts = range(int(counts), int(counts) + 1)
    if not isinstance(counts, range) or counts.step != 1 or not counts or counts[0] < 1:
        raise ValueError(f"n_classes must give the {line}s a number from 1, a range of step 1, or None, not {counts!r}")
    if counts[0] > size:
        raise ValueError(f"n_classes asks for {counts[0]} {line} classes, more classes than the {size} {line}s of data")
    counts = range(counts[0], min(counts[-1], size) + 1)
    if counts[-1] > MAX_CLASSES:
        raise ValueError(f"n_classes asks for {counts[-1]:,} {line} classes, past the limit of {MAX_CLASSES:,}")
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
