"""A fit's estimates over all its tables, as NumPy arrays and pandas tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyrobic.data.storage import ROWS
from pyrobic.inference.bridge import SHOWN
from pyrobic.model.table import inferred_axes
from pyrobic.results.coefficients import coefficient_table
from pyrobic.results.groups import Groups
from pyrobic.results.prediction import TablePredictor


class Estimates(Groups):
    """The attributes and tables of a ``Fit``. With several tables, what belongs to one of them comes as a dict."""

    table_type: type[TablePredictor] = TablePredictor

    @cached_property
    def tables(self) -> dict[str, Any]:
        """Each table's part of the fit, by its name."""
        return {table.name: self.table_type(self.record, self._data, table.number) for table in self.record.tables}

    @cached_property
    def phi2(self) -> np.ndarray:
        """The probability of each column class for each column, (m2, J2). It is 0 outside the column's table."""
        if len(self.parts) == 1:
            return self.parts[0].phi2
        phi = np.zeros((self.shape[1], self.n_classes[1]))
        for part, columns, first in zip(self.parts, self.record.layout.columns, self.first_classes, strict=True):
            phi[columns, first : first + part.n_classes[1]] = part.phi2
        return phi

    @cached_property
    def col_labels(self) -> np.ndarray:
        """Each column's most probable class. The classes are numbered through the tables, in their order."""
        return self.by_column(
            [part.col_labels + first for part, first in zip(self.parts, self.first_classes, strict=True)]
        )

    @property
    def theta(self) -> Any:
        """The blocks' parameters, (J1, J2) or (J1, J2, components): posterior means under a prior.

        With margins it holds the pattern alone: each class's level is in its members' margins.
        """
        return self.by_table(lambda part: part.theta)

    @cached_property
    def pi2(self) -> np.ndarray:
        """The proportions of the column classes."""
        return np.concatenate([part.pi2 * (part.shape[1] / self.shape[1]) for part in self.parts])

    @property
    def row_margins(self) -> Any:
        """Each row's factor or offset, if the fit has row margins."""
        return self.by_table(lambda part: part.row_margins)

    @property
    def col_margins(self) -> Any:
        """Each column's factor or offset, if the fit has column margins."""
        return self.by_table(lambda part: part.col_margins)

    @property
    def batch_effects(self) -> Any:
        """With ``row_batches``, the factor or offset by which each batch's column margins differ from the overall."""
        return self.by_table(lambda part: part.batch_effects)

    @property
    def cutpoints(self) -> Any:
        """Of the ordinal family: where each level ends and the next begins, on the scale of the blocks' locations."""
        return self.by_table(lambda part: part.cutpoints)

    @property
    def row_coefficients(self) -> pd.DataFrame | None:
        """With ``row_covariates``, one line for each ``class`` and ``covariate``.

        Its ``estimate`` is the change in the log-odds of that class against class 0, for one unit of the covariate.
        Under a prior, ``lower`` and ``upper`` bound a 90% interval.
        """
        return coefficient_table(self.record, ROWS)

    @property
    def col_coefficients(self) -> Any:
        """The same for ``col_covariates``. With several tables, each numbers its own classes from 0."""
        return self.by_table(lambda part: part.col_coefficients)

    @property
    def n_classes(self) -> tuple[int, int]:
        """The numbers of row classes, and of column classes in all tables together."""
        return self.state.counts[ROWS], sum(part.n_classes[1] for part in self.parts)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the data."""
        return self.record.layout.shape

    @property
    def family(self) -> Any:
        """The family, with its ``name`` and its prior's hyperparameters in ``hyper``."""
        return self.by_table(lambda part: part.family)

    @property
    def levels(self) -> Any:
        """The levels of ordinal data from the lowest, or of categorical data in the order of theta's last dimension."""
        return self.by_table(lambda part: part.levels)

    @property
    def margins(self) -> Any:
        """The ``margins`` argument of the fit."""
        return self.by_table(lambda part: part.margins)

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
        """Whether the method met its stopping rule. For Gibbs: whether the chains pass on R-hat and effective size."""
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
        return self.record.outcome.draws | {site: own for part in self.parts for site, own in part.own_draws.items()}

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The fitted value of each ``PyroParam`` that an extended model adds."""
        found = self.record.outcome.parameters.items()
        return {name.removeprefix(SHOWN): value.copy() for name, value in found if name.startswith(SHOWN)}

    @cached_property
    def selection(self) -> pd.DataFrame:
        """The chosen class counts and their neighbours, best first, with the criterion of a converged fit at each.

        The counts are chosen by CAVI, so the values are CAVI's whatever the method.
        """
        name, seen, tables = self.record.recipe.criterion, self.record.outcome.seen, self.record.tables
        if len(seen) < 2:
            seen = {self.state.counts: self.icl if name == "icl" else self.elbo}
        counts = np.array(list(seen))
        cols = [part.n_classes[1] if part.model.each else counts[:, part.axis] for part in self.parts]
        table: dict[str, Any] = {"n_row_classes": counts[:, ROWS], "n_col_classes": sum(cols)}
        table |= {tables[axis - 1].site("n_col_classes"): counts[:, axis] for axis in inferred_axes(tables)[1:]}
        table |= {name: list(seen.values()), "chosen": (counts == self.state.counts).all(1)}
        return pd.DataFrame(table).sort_values(["chosen", name], ascending=False, ignore_index=True)

    @property
    def data(self) -> Any:
        """The data that were fitted."""
        return self.by_table(lambda part: part.data)

    def theta_interval(self, mass: float = 0.9) -> Any:
        """The lower and upper ends of a central posterior interval for each entry of ``theta``."""
        return self.by_table(lambda part: part.theta_interval(mass))

    def col_table(self, k: int | None = None) -> pd.DataFrame:
        """One line for each column, as in ``row_table``. With several tables it also names the column's ``table``."""
        table = super().col_table(k)
        return (
            table.assign(table=np.array(list(self.tables), object)[self.record.layout.table_of])
            if self.several
            else table
        )

    def block_table(self, mass: float = 0.9) -> pd.DataFrame:
        """One line for each parameter of each block, with its ``estimate`` and, under a prior, its interval."""
        tables = [part.block_table(mass) for part in self.parts]
        for part, table, first in zip(self.parts, tables, self.first_classes, strict=True) if self.several else ():
            table["col_class"] += first
            table.insert(0, "table", part.name)
        return pd.concat(tables, ignore_index=True)[list(max(tables, key=lambda table: table.shape[1]))]

    @property
    def names(self) -> tuple[pd.Index | None, pd.Index | None]:
        return self.record.layout.names

    @property
    def col_certainty(self) -> np.ndarray:
        return self.by_column([part.col_certainty for part in self.parts])

    @property
    def parts(self) -> list[TablePredictor]:
        return list(self.tables.values())

    @property
    def several(self) -> bool:
        return len(self.record.tables) > 1

    @property
    def n_observed(self) -> int:
        return sum(table.n_observed for table in self.record.tables)

    def by_table(self, value: Callable[[TablePredictor], Any]) -> Any:
        """The one table's value; or a dict for those of several that have one, and None if none has."""
        values = {name: own for name, part in self.tables.items() if (own := value(part)) is not None}
        return (values or None) if self.several else values.get(self.parts[0].name)

    def by_column(self, values: list[np.ndarray]) -> np.ndarray:
        """Each table's values for its columns, in the order of all columns."""
        return np.concatenate(values)[self.record.layout.order]
