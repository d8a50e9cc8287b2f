"""Everything that a fit holds apart from its data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch

from pyrobic.data.data import Data
from pyrobic.data.storage import Backend, Storage
from pyrobic.families.base import BaseFamily
from pyrobic.families.modes import Mode, margins_of
from pyrobic.families.problem import Problem
from pyrobic.inference.elbo import icl
from pyrobic.inference.recipe import Outcome, Recipe


@dataclass(frozen=True)
class Record:
    """All of it is on the CPU."""

    family: BaseFamily
    modes: tuple[Mode, Mode]
    pi_prior: float
    dtype: torch.dtype
    recipe: Recipe
    outcome: Outcome
    names: tuple[pd.Index | None, pd.Index | None]
    n_observed: int
    unlisted: str
    icl: float
    had_exposure: bool
    exposure: Storage | None

    def problem(self, data: Data) -> Problem:
        """The problem that was fitted. The products are made anew, so that a fit does not hold on to their memory."""
        backend = Backend(self.dtype)
        products = self.family.products(data, backend, margins_of(self.modes))
        return Problem(data, self.family, backend, products, self.modes, self.pi_prior)

    def index(self, mode: int) -> pd.Index:
        names: Any = self.names[mode]
        return pd.RangeIndex(self.modes[mode].size) if names is None else names


def make_record(problem: Problem, recipe: Recipe, outcome: Outcome) -> Record:
    data = problem.data
    return Record(
        family=problem.family,
        modes=(problem.modes[0].cpu(), problem.modes[1].cpu()),
        pi_prior=problem.pi_prior,
        dtype=problem.backend.dtype,
        recipe=replace(recipe, init=recipe.init if isinstance(recipe.init, str) else None),
        outcome=replace(outcome, state=outcome.state.map(torch.Tensor.cpu)),
        names=data.names,
        n_observed=data.n_observed,
        unlisted=data.cells.unlisted,
        icl=float("nan") if outcome.overrides else float(icl(problem, outcome.state)),
        had_exposure=data.exposure is not None,
        exposure=data.exposure,
    )
