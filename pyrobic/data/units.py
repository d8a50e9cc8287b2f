"""Columns that are measured in different units, brought to a common scale."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from pyrobic.data.data import Data
from pyrobic.data.dense import DenseStorage

REACH = 20.0
"""A cell is an outlier if it lies this many times as far from the median as the typical cell does."""


class Units(NamedTuple):
    """A cell of column ``j`` is fitted as ``(y - origin[j]) / unit[j]``."""

    origin: np.ndarray
    unit: np.ndarray

    def take(self, cols: np.ndarray) -> Units:
        return Units(self.origin[cols], self.unit[cols])

    def standardise(self, data: Data) -> Data:
        return data.replace(cells=DenseStorage((data.cells.at(*data.grid()) - self.origin) / self.unit))

    def log_jacobian(self, data: Data) -> float:
        return -float((~np.isnan(data.cells.at(*data.grid()))).sum(0) @ np.log(self.unit))


def measure(data: Data) -> Units:
    """Each column's mean and standard deviation, without its outliers. A constant column has the unit 1."""
    cells = pd.DataFrame(data.cells.at(*data.grid()), copy=False)
    medians = cells.median()
    deviations = cells - medians
    typical = deviations.abs().where(deviations != 0).median()
    kept = (deviations / typical).where(deviations.abs() <= REACH * typical)  # scaled, so that no square overflows
    origin, unit = medians + (typical * kept.mean()).fillna(0.0), typical * kept.std(ddof=0)
    return Units(origin.fillna(0.0).to_numpy(), unit.where(unit > 0, 1.0).to_numpy())


def two_values(data: Data) -> Units | None:
    """The units in which the lower value of each column is 0 and the higher 1. None if they already are."""
    cells = pd.DataFrame(data.cells.at(*data.grid()), copy=False)
    plain = (cells.isin([0, 1]) | cells.isna()).all()
    low, high = cells.min().mask(plain, 0.0), cells.max().mask(plain, 1.0)
    return None if plain.all() else Units(low.to_numpy(), (high - low).to_numpy())
