"""One pass over the cells that answers every question asked before a fit."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pyrobic.data.powers import kernel

_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(1024)])


class Profile(NamedTuple):
    """Counts and moments of observed cells. An infinite cell makes the moments non-finite."""

    observed: int = 0
    not_counts: int = 0  # negative or fractional
    above_one: int = 0
    mean: float = 0.0
    squares: float = 0.0  # about the mean
    log_factorials: float = 0.0  # sum of log y!, where it was asked for and the cells are counts

    @property
    def variance(self) -> float:
        return self.squares / self.observed


def profile_cells(y: np.ndarray, log_factorials: bool) -> Profile:
    """Profile a 2-D array in which NaN means missing."""
    observed, not_counts, above_one, shift, total, squares, logs = _scan(
        np.require(y, requirements="C"), _LOG_FACTORIALS, log_factorials
    )
    if not observed:
        return Profile()
    mean = total / observed
    return Profile(observed, not_counts, above_one, shift + mean, max(squares - total * mean, 0.0), logs)


def combine(profiles: Iterable[Profile]) -> Profile:
    """The profile of the union of disjoint sets of cells."""
    parts = [part for part in profiles if part.observed]
    if not parts:
        return Profile()
    whole = Profile(*map(sum, zip(*parts, strict=True)))
    first = parts[0].mean
    mean = first + sum(part.observed * (part.mean - first) for part in parts) / whole.observed
    between = sum(part.observed * (part.mean - mean) * (part.mean - mean) for part in parts)
    return whole._replace(mean=mean, squares=whole.squares + between)


# Every test is a sum without branches, which is what lets the loop vectorise.
@kernel
def _scan(y: np.ndarray, table: np.ndarray, log_factorials: bool) -> tuple[int, int, int, float, float, float, float]:
    shift = 0.0  # moments are taken about a real cell, so that a large offset does not cancel them
    for value in y.flat:
        if value == value:
            shift = np.float64(value)
            break
    observed = not_counts = above_one = 0
    total = squares = logs = 0.0
    places = np.empty(y.shape[1] if log_factorials else 0, np.uint16)
    for i in range(y.shape[0]):
        row = y[i]
        beyond_table = 0
        for j in range(row.size):
            x = np.float64(row[j])
            seen = x == x
            observed += seen
            not_counts += bool((x < 0) | (np.floor(x) < x))
            above_one += bool(x > 1)
            beyond_table += bool(x >= table.size)
            deviation = x - shift if seen else 0.0
            total += deviation
            squares += deviation * deviation
        if not log_factorials:
            continue
        if beyond_table:
            for x in row:
                if x > 1:
                    logs += table[int(x)] if x < table.size else math.lgamma(x + 1.0)
        else:
            for j in range(row.size):  # on its own, this loop vectorises
                places[j] = np.int32(row[j] if row[j] > 0 else 0)
            for j in range(row.size):
                logs += table[places[j]]
    return observed, not_counts, above_one, shift, total, squares, logs
