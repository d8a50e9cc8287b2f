"""Cells that take one of C levels, numbers or text. Theta holds their probabilities, with a Dirichlet prior."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.data.data import Data
from pyrobic.data.entries import list_entries
from pyrobic.data.storage import Backend, Products
from pyrobic.families.base import Level
from pyrobic.families.levels import LevelsFamily, against_first
from pyrobic.families.margins import Margins
from pyrobic.limits import MAX_LEVELS

FEW_LEVELS = 12
"""Up to this many levels, one matrix of indicators for each is faster than a list of the cells."""


class Indicators(NamedTuple):
    neutral: float
    others: list[float]

    def statistics(self, y: Tensor) -> list[Tensor]:
        return [torch.eq(y, value, out=torch.empty_like(y)) for value in self.others]


class Categorical(LevelsFamily):
    name = "categorical"
    levels: list[Any]
    stored: list[float]
    """How the data hold each level: the number itself, or the position of a text."""

    def encode(self, data: Data) -> Data:
        if self.levels is None:
            return data
        # New data for a fitted family: store each level as the fitted data did.
        rule = f"the fit knows only the levels {self.levels}"
        if data.levels is not None:
            by_text = dict(zip(map(str, self.levels), self.stored, strict=True))
            by_number = dict(zip(_as_numbers(self.levels), self.stored, strict=True))
            pairs = zip(data.levels, _as_numbers(data.levels), strict=True)
            values = [by_text.get(str(level), by_number.get(number, np.nan)) for level, number in pairs]
            return data.relevel(np.array(values), self._text_levels(), rule)
        numbers = _as_numbers(self.levels)
        data.require(lambda y: ~np.isin(y, numbers) & (y == y), rule)
        if data.cells.unlisted_zeros and 0 not in numbers:
            raise ValueError(f"data: {rule}, but its unlisted cells are zero")
        if self._text_levels() is None:
            return data
        table = pd.Series(self.stored, numbers).groupby(level=0).first()
        cells = data.cells.recode(lambda y: table.reindex(y.ravel()).to_numpy().reshape(y.shape))
        return data.replace(cells=cells, levels=self._text_levels())

    def _text_levels(self) -> list[Any] | None:
        """The level at each stored position, if the fitted data held text."""
        if self.levels == self.stored:
            return None
        at = dict(zip(self.stored, self.levels, strict=True))
        return [at.get(position) for position in range(int(self.stored[-1]) + 1)]

    def adapt(self, data: Data) -> dict[str, Any]:
        if self.levels is None:
            self._find_levels(data)
        return {"concentration": 1.0}

    def _find_levels(self, data: Data) -> None:
        found = data.cells.map(lambda piece: pd.unique(piece.y.ravel())[: MAX_LEVELS + 2].astype(np.float64))
        stored = np.unique(np.concatenate([*found, np.zeros(min(data.cells.unlisted_zeros, 1))]))
        self.stored = stored[~np.isnan(stored)].tolist()
        if len(self.stored) > MAX_LEVELS:
            raise ValueError(
                f"data has more than {MAX_LEVELS:,} distinct values, the limit of the categorical family; "
                "measurements suit the gaussian family, and counts the poisson"
            )
        if data.levels is None:
            self.levels = [int(value) if value.is_integer() else value for value in self.stored]
        else:
            self.levels = [data.levels[int(position)] for position in self.stored]

    def prior_params(self) -> list[float]:
        return [self.hyper["concentration"]] * len(self.stored)

    @property
    def neutral(self) -> float:
        return self.stored[0]

    @property
    def statistics(self) -> Indicators:
        return Indicators(self.neutral, self.stored[1:])

    def products(self, data: Data, backend: Backend, margins: Margins) -> Products:
        if len(self.stored) <= FEW_LEVELS:
            return super().products(data, backend, margins)
        entries = list_entries(data)
        return entries.products(np.searchsorted(self.stored, entries.y), len(self.stored), backend)

    def from_probabilities(self, probabilities: Tensor) -> Tensor:
        return probabilities

    def natural(self, theta: Tensor) -> Tensor:
        return against_first(theta.log())

    @property
    def parameter_names(self) -> list[str]:
        return [str(level) for level in self.levels]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (len(self.levels),)

    def event_shape_for(self, theta: Tensor) -> tuple[int, ...]:
        return (theta.shape[-1] if theta.ndim == 3 else "levels",)  # type: ignore[return-value]

    @property
    def n_free(self) -> int:
        return len(self.levels) - 1

    def observations(self, y: np.ndarray) -> Tensor:
        return torch.as_tensor(np.searchsorted(self.stored, np.nan_to_num(y, nan=self.neutral)))

    def predictive(self, params: Tensor, exposure: Tensor | None, levels: Sequence[Level]) -> Distribution:
        return torch.distributions.Categorical(self.theta(params))

    def expected_cell(self, predictive: Any) -> Tensor:
        return predictive.probs

    def likelihood(self, theta: Tensor, exposure: Tensor | None = None) -> Distribution:
        import pyro.distributions as dist

        return dist.Categorical(theta)

    def posterior(self, params: Tensor) -> Any:
        import pyro.distributions as dist

        return dist.Dirichlet(params)

    @property
    def theta_constraint(self) -> constraints.Constraint:
        return constraints.simplex


def _as_numbers(levels: list[Any]) -> list[float]:
    return pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").to_numpy(np.float64).tolist()
