"""A fit's estimates, as NumPy arrays and pandas tables."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.storage import COLS, ROWS
from pyrobic.families import dirichlet
from pyrobic.families.base import BaseFamily, tails
from pyrobic.families.margins import MARGIN_SITES
from pyrobic.families.modes import margins_of
from pyrobic.families.problem import MARGINS, Problem
from pyrobic.inference.bridge import to_pyro
from pyrobic.inference.gibbs import LABEL_SITES
from pyrobic.inference.state import State
from pyrobic.results.centring import Centring, find_centring
from pyrobic.results.record import Record


class Estimates:
    """The attributes and tables of a ``Fit``."""

    def __init__(self, record: Record, data: Data | None) -> None:
        self.record, self._data = record, data

    @cached_property
    def phi1(self) -> np.ndarray:
        """The probability of each row class for each row, (m1, J1)."""
        return _array(self.state.sides[ROWS].phi.T)

    @cached_property
    def phi2(self) -> np.ndarray:
        """The probability of each column class for each column, (m2, J2)."""
        return _array(self.state.sides[COLS].phi.T)

    @cached_property
    def row_labels(self) -> np.ndarray:
        """Each row's most probable class, from 0. After a search, class 0 is the largest."""
        return self.phi1.argmax(1)

    @cached_property
    def col_labels(self) -> np.ndarray:
        """Each column's most probable class."""
        return self.phi2.argmax(1)

    @cached_property
    def theta(self) -> np.ndarray:
        """The blocks' parameters, (J1, J2) or (J1, J2, components): posterior means under a prior.

        With margins it holds the pattern alone: each class's level is in its members' margins.
        """
        return _array(self.centring.theta(self.model_theta))

    @cached_property
    def pi1(self) -> np.ndarray:
        """The proportions of the row classes."""
        return _array(self._mean("pi1", dirichlet.normalise(self.state.sides[ROWS].pi)))

    @cached_property
    def pi2(self) -> np.ndarray:
        """The proportions of the column classes."""
        return _array(self._mean("pi2", dirichlet.normalise(self.state.sides[COLS].pi)))

    @property
    def row_margins(self) -> np.ndarray | None:
        """Each row's factor or offset, if the fit has row margins."""
        return self._levels(ROWS)

    @property
    def col_margins(self) -> np.ndarray | None:
        """Each column's factor or offset, if the fit has column margins."""
        return self._levels(COLS)

    @cached_property
    def row_names(self) -> list[Any]:
        """The rows' names, or their numbers if they have none."""
        return self.record.index(ROWS).tolist()

    @cached_property
    def col_names(self) -> list[Any]:
        """The columns' names, or their numbers if they have none."""
        return self.record.index(COLS).tolist()

    @property
    def n_classes(self) -> tuple[int, int]:
        """The numbers of row and column classes."""
        return self.state.n_classes

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the data."""
        return self.record.modes[ROWS].size, self.record.modes[COLS].size

    @property
    def family(self) -> BaseFamily:
        """The family, with its ``name`` and its prior's hyperparameters in ``hyper``."""
        return self.record.family

    @property
    def levels(self) -> list[Any] | None:
        """The levels of categorical data, in the order of theta's last dimension."""
        return self.family.levels

    @property
    def margins(self) -> str | None:
        """The ``margins`` argument of the fit."""
        return next(name for name, modes in MARGINS.items() if modes == list(margins_of(self.record.modes)))

    @property
    def elbo(self) -> float:
        """The ELBO on all cells, with every constant."""
        return self.record.outcome.trace[-1]

    @property
    def elbo_trace(self) -> np.ndarray:
        """The ELBO of the start, then after each sweep (CAVI), epoch (natural) or check (SVI) of the final run."""
        return np.array(self.record.outcome.trace)

    @property
    def icl(self) -> float:
        """The asymptotic ICL at these memberships. It is NaN for an extended model."""
        return self.record.icl

    @property
    def converged(self) -> bool:
        """Whether the method met its stopping rule. For Gibbs: whether every split R-hat is at most 1.05."""
        return self.record.outcome.converged

    @property
    def method(self) -> str:
        """The method that made the fit."""
        return self.record.recipe.method

    @property
    def start(self) -> str:
        """The start: ``"search"`` (CAVI's), ``"dirichlet"``, ``"spectral"``, ``"given"`` or ``"fit"``."""
        return self.record.recipe.start

    @property
    def loss(self) -> str | None:
        """For SVI, the loss that ran: ``"factored"`` or ``"enumerated"``."""
        return self.record.outcome.loss

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """For Gibbs and for an extended model, draws of each site as (chain, draw, ...). Otherwise empty."""
        draws = dict(self.record.outcome.draws)
        if draws and self.centring.moves:
            draws["theta"] = self._centred(draws["theta"])
            for mode, sites in enumerate(zip(MARGIN_SITES, LABEL_SITES, strict=True)):
                if sites[0] in draws:
                    draws[sites[0]] = self.centring.margins(mode, *(torch.tensor(draws[at]) for at in sites)).numpy()
        return draws

    @cached_property
    def selection(self) -> pd.DataFrame:
        """The chosen class counts and their neighbours, best first, with the criterion of a converged fit at each.

        The counts are chosen by CAVI, so the values are CAVI's whatever the method.
        """
        name, seen = self.record.recipe.criterion, self.record.outcome.seen
        if len(seen) < 2:
            seen = {self.n_classes: self.icl if name == "icl" else self.elbo}
        rows = [(*counts, score, counts == self.n_classes) for counts, score in seen.items()]
        table = pd.DataFrame(rows, columns=["n_row_classes", "n_col_classes", name, "chosen"])
        return table.sort_values(["chosen", name], ascending=False, ignore_index=True)

    @property
    def data(self) -> Data:
        """The data that were fitted."""
        if self._data is None:
            raise ValueError("this needs the data, which a saved fit does not hold: use pyrobic.load(path, data=...)")
        return self._data

    def theta_interval(self, mass: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a central posterior interval for each entry of ``theta``."""
        self.require_posterior()
        if "theta" in self.draws:
            low, high = np.quantile(self.draws["theta"], tails(mass), (0, 1))
            return low, high
        low, high = map(self._centred, self.family.interval(self.state.params, mass))
        return low, high

    def row_table(self) -> pd.DataFrame:
        """One line for each row: its ``name``, its ``class`` and the ``probability`` of that class."""
        return self._line_table(ROWS, self.phi1)

    def col_table(self) -> pd.DataFrame:
        """One line for each column, as in ``row_table``."""
        return self._line_table(COLS, self.phi2)

    def block_table(self, mass: float = 0.9) -> pd.DataFrame:
        """One line for each parameter of each block, with its ``estimate`` and, under a prior, its interval."""
        names = self.family.parameter_names
        row_class, col_class, component = np.indices((*self.n_classes, len(names))).reshape(3, -1)
        table = {
            "row_class": row_class,
            "col_class": col_class,
            "n_rows": self.class_sizes(ROWS)[row_class],
            "n_cols": self.class_sizes(COLS)[col_class],
            "parameter": np.array(names, object)[component],
            "estimate": self.theta.ravel(),
        }
        if self.family.bayesian:
            table["lower"], table["upper"] = (end.ravel() for end in self.theta_interval(mass))
        return pd.DataFrame(table)

    def to_pyro(self) -> tuple[Any, Any]:
        """A new ``BiclusterModel`` and ``MeanFieldGuide``, bound to the data and set to the fitted values."""
        if self.record.outcome.overrides and self.record.recipe.model is None:
            raise ValueError("this needs the fit's extended model: use pyrobic.load(path, data=..., model=...)")
        return to_pyro(self.problem(), self.record.recipe, self.state, self.record.outcome.parameters)

    @property
    def state(self) -> State:
        return self.record.outcome.state

    @property
    def model_theta(self) -> Tensor:
        """Theta before centring, which goes with the margins of ``state`` and with the Pyro model."""
        return self._mean("theta", self.family.theta(self.state.params))

    @cached_property
    def centring(self) -> Centring:
        return find_centring(self.record.modes, self.state, self.model_theta)

    def problem(self) -> Problem:
        return self.record.problem(self.data)

    def labels(self, mode: int) -> np.ndarray:
        return self.col_labels if mode else self.row_labels

    def class_sizes(self, mode: int) -> np.ndarray:
        return np.bincount(self.labels(mode), minlength=self.n_classes[mode])

    def require_posterior(self) -> None:
        if not self.family.bayesian:
            raise ValueError("a fit with prior=None has point estimates and no posterior for theta: refit with a prior")

    def _mean(self, site: str, otherwise: Tensor) -> Tensor:
        draws = self.record.outcome.draws
        return torch.tensor(draws[site].mean((0, 1))) if site in draws else otherwise

    def _centred(self, theta: np.ndarray) -> np.ndarray:
        return self.centring.theta(torch.tensor(theta)).numpy()

    def _levels(self, mode: int) -> np.ndarray | None:
        phi, q = self.state.members[mode]
        if q is None:
            return None
        in_class = margins_of(self.record.modes)[mode][0].moments(q)[0]
        return _array((phi * self.centring.margins(mode, in_class, torch.arange(len(phi))[:, None])).sum(0))

    def _line_table(self, mode: int, phi: np.ndarray) -> pd.DataFrame:
        names = self.record.index(mode).to_flat_index()
        return pd.DataFrame({"name": names, "class": self.labels(mode), "probability": phi.max(1)})


def _array(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.numpy(), order="C")
