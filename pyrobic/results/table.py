"""The estimates of one table, as NumPy arrays and pandas tables."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.base import BaseFamily
from pyrobic.families.estimators import tails
from pyrobic.families.ordinal import Ordinal
from pyrobic.model.building import MARGINS
from pyrobic.model.centring import Centring, find_centring
from pyrobic.model.dataset import standardised
from pyrobic.model.state import Blocks
from pyrobic.model.table import axis_site
from pyrobic.results.coefficients import coefficient_table
from pyrobic.results.groups import Groups
from pyrobic.results.partition import as_array
from pyrobic.results.record import Record


class TableEstimates(Groups):
    def __init__(self, record: Record, data: tuple[Data, ...] | None, number: int) -> None:
        super().__init__(record, data)
        self.model, self.axis = record.tables[number], number + 1

    @property
    def name(self) -> str:
        """The table's name."""
        return self.model.name

    @cached_property
    def phi2(self) -> np.ndarray:
        """The probability of each column class for each column, (m2, J2)."""
        if not self.model.each:
            return as_array(self.state.axes[self.axis].phi.T)
        n = self.shape[COLS]  # the identity, as a read-only view of a single vector
        return np.lib.stride_tricks.sliding_window_view(np.eye(1, 2 * n - 1, n - 1)[0], n)[::-1]

    @cached_property
    def col_labels(self) -> np.ndarray:
        """Each column's most probable class."""
        return np.arange(self.shape[COLS]) if self.model.each else self.phi2.argmax(1)

    @cached_property
    def theta(self) -> np.ndarray:
        """The blocks' parameters, (J1, J2) or (J1, J2, components): posterior means under a prior.

        With margins it holds the pattern alone: each class's level is in its members' margins. Where standardised
        columns share a class, it is in their standard units.
        """
        return as_array(self.shown(self.model_theta))

    @cached_property
    def pi2(self) -> np.ndarray:
        """The proportions of the column classes."""
        return np.full(self.shape[COLS], 1 / self.shape[COLS]) if self.model.each else self.proportions(self.axis)

    @property
    def row_margins(self) -> np.ndarray | None:
        """Each row's factor or offset, if the table has row margins."""
        return self.line_margins(ROWS)

    @property
    def col_margins(self) -> np.ndarray | None:
        """Each column's factor or offset, if the table has column margins."""
        return self.line_margins(COLS)

    @property
    def batch_effects(self) -> pd.DataFrame | None:
        """With ``row_batches``, the factor or offset by which each batch's column margins differ from the overall."""
        if (batches := self.model.batches) is None:
            return None
        effects = self.model.held_margins[COLS].prior.as_seen(batches.effects)
        return pd.DataFrame(as_array(effects), batches.names, self.index(COLS))

    @property
    def cutpoints(self) -> np.ndarray | None:
        """Of the ordinal family: where each level ends and the next begins, on the scale of the blocks' locations."""
        return np.array(cutpoints) if (cutpoints := getattr(self.family, "cutpoints", None)) else None

    @property
    def col_coefficients(self) -> pd.DataFrame | None:
        """With ``col_covariates``, their coefficients, laid out as ``row_coefficients``."""
        return coefficient_table(self.record, self.axis)

    @property
    def units(self) -> pd.DataFrame | None:
        """If the columns were standardised, each one's ``origin`` and ``unit``."""
        return None if self.model.units is None else pd.DataFrame(self.model.units._asdict(), self.index(COLS))

    @property
    def n_classes(self) -> tuple[int, int]:
        """The numbers of row and column classes."""
        return self.blocks.stats.shape[ROWS], self.blocks.stats.shape[COLS]

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the table."""
        return self.record.axes[ROWS].size, self.record.axes[self.axis].size

    @property
    def family(self) -> BaseFamily:
        """The family, with its ``name`` and its prior's hyperparameters in ``hyper``."""
        return self.model.family

    @property
    def levels(self) -> list[Any] | None:
        """The levels of ordinal data from the lowest, or of categorical data in the order of theta's last dimension."""
        return self.family.levels

    @property
    def margins(self) -> str | None:
        """The ``margins`` argument, as it applied to this table."""
        return next(name for name, sides in MARGINS.items() if sides == list(self.model.held_margins))

    @property
    def data(self) -> Data:
        """The cells that were fitted."""
        return self.all_data[self.model.number]

    def theta_interval(self, mass: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a central posterior interval for each entry of ``theta``."""
        self.require_posterior()
        if (site := self.model.site("theta")) in self.own_draws:
            low, high = np.quantile(self.own_draws[site], tails(mass), (0, 1))
            return low, high
        low, high = (self.shown(torch.tensor(end)) for end in self.family.posterior.interval(self.blocks.params, mass))
        return low.numpy(), high.numpy()

    def block_table(self, mass: float = 0.9) -> pd.DataFrame:
        """One line for each parameter of each block, with its ``estimate`` and, under a prior, its interval."""
        names = self.family.parameter_names
        row_class, col_class, component = np.indices((*self.n_classes, len(names))).reshape(3, -1)
        table = {
            "row_class": row_class,
            "col_class": col_class,
            **({"column": self.index(COLS).to_flat_index()[col_class]} if self.model.each else {}),
            "n_rows": self.class_sizes(ROWS)[row_class],
            "n_cols": self.class_sizes(COLS)[col_class],
            "parameter": np.array(names, object)[component],
            "estimate": self.theta.ravel(),
        }
        if self.has_prior:
            table["lower"], table["upper"] = (end.ravel() for end in self.theta_interval(mass))
        return pd.DataFrame(table)

    @property
    def names(self) -> tuple[pd.Index | None, pd.Index | None]:
        return self.record.layout.row_names, self.record.layout.col_names[self.model.number]

    @property
    def col_certainty(self) -> np.ndarray:
        return np.ones(self.shape[COLS]) if self.model.each else self.phi2.max(1)

    @property
    def parts(self) -> list[Any]:
        return [self]

    @property
    def blocks(self) -> Blocks:
        return self.state.blocks[self.model.number]

    @cached_property
    def cells(self) -> Data:
        """The data in the units in which they were fitted."""
        return standardised(self.data, self.family, self.model.units)

    @cached_property
    def valued_cells(self) -> Data:
        """``cells``, with each ordinal level as a number: itself if it is one, and otherwise its rank from 1."""
        family = self.family
        if not isinstance(family, Ordinal) or family.values == family.level_codes:
            return self.cells
        values = np.array(family.values, np.float64)
        cells = self.cells.cells.recode(lambda y: np.where(np.isnan(y), np.nan, values[family.observations(y)]))
        return self.cells.replace(cells=cells, levels=None)

    def on_values(self, margins: np.ndarray) -> np.ndarray:
        """What these margins do to the value of a typical cell."""
        return self.family.on_values(torch.tensor(margins)).numpy()

    @property
    def in_standard_units(self) -> bool:
        """Whether theta is."""
        return self.model.units is not None and not (self.family.discrete or self.model.each)

    @property
    def model_theta(self) -> Tensor:
        """Theta as the Pyro model has it, which goes with the margins of ``state``."""
        return self.mean_draw(self.model.site("theta"), self.model.estimator.theta(self.blocks.params))

    @cached_property
    def centring(self) -> Centring:
        return find_centring(self.model, self.state, self.model_theta)

    def shown(self, theta: Tensor) -> Tensor:
        """Values of the model's theta as users see them."""
        return self.in_own_units(self.centring.theta(theta))

    def in_own_units(self, theta: Tensor) -> Tensor:
        """A standardised column that is its own class has a theta in its own units."""
        if self.model.units is None or self.family.discrete or self.in_standard_units:
            return theta
        origin, unit = map(torch.tensor, self.model.units)
        return self.family.with_margin(theta * unit[:, None], None, origin)[0]

    @cached_property
    def own_draws(self) -> dict[str, np.ndarray]:
        """The draws of theta and of the margins, as users see them."""
        draws, theta = self.record.outcome.draws, self.model.site("theta")
        own = {theta: self.shown(torch.tensor(draws[theta])).numpy()} if theta in draws else {}
        for side in self.model.fitted_margins:
            sites = self.model.margin_site(side), axis_site(self.record.tables, self.model.axes[side], "z")
            if sites[0] in draws:
                own[sites[0]] = self.centring.margins(side, *(torch.tensor(draws[site]) for site in sites)).numpy()
        return own

    def margin_moments(self, side: int) -> tuple[Tensor, Tensor]:
        """The mean and the variance (J, lines) of each line's margin, were it in each class."""
        return self.model.held_margins[side].prior.moments(self.model.lines(self.state.members, side)[1])

    def line_margins(self, side: int) -> np.ndarray | None:
        if side not in self.model.held_margins:
            return None
        phi, in_class = self.state.axes[self.model.axes[side]].phi, self.margin_moments(side)[0]
        return as_array((phi * self.centring.margins(side, in_class, torch.arange(len(phi))[:, None])).sum(0))
