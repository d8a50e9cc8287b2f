"""What a whole fit says of cells and lines, seen or not: it asks the tables that they lie in."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyrobic.data.containers import as_array
from pyrobic.data.storage import COLS, ROWS
from pyrobic.inference.classify import Classified
from pyrobic.model.dataset import part_of
from pyrobic.model.options import in_table, where_suited
from pyrobic.results.estimates import Estimates
from pyrobic.results.new_lines import Beside, classify_lines
from pyrobic.results.prediction import TablePredictor
from pyrobic.results.queries import CellFinder, as_lines, split_like


class Predictor(Estimates):
    """The predictions of a ``Fit``."""

    def predict(self, rows: Any, cols: Any, *, exposure: Any = None, by: str | None = None) -> np.ndarray:
        """The posterior mean of these cells. For categorical data, the probability of each level.

        With several tables each cell gets one value, so a categorical cell gets its most probable level.

        Parameters
        ----------
        rows, cols
            Names or positions. They broadcast together, as NumPy's indices do.
        exposure
            One for each cell. By default it is the fit's own, which must then be known for these cells.
        by
            Whether whole numbers in ``rows`` and ``cols`` are each a ``"name"`` or a ``"position"``. It is needed only
            where the fit's names are whole numbers too, and the two readings may differ.
        """
        if not self.several:
            return self.parts[0].predict(rows, cols, exposure=exposure, by=by)

        def one_value(part: TablePredictor, i: np.ndarray, j: np.ndarray, t: Any, _: Any) -> np.ndarray:
            predicted = part.predict(i, j, exposure=t, by="position")
            return predicted if part.levels is None else pd.Series(part.levels).to_numpy()[predicted.argmax(-1)]

        return self._gathered(one_value, rows, cols, exposure, by, np.zeros(()))

    def log_predictive(
        self, rows: Any, cols: Any, values: Any, *, exposure: Any = None, by: str | None = None
    ) -> np.ndarray:
        """The log posterior predictive probability, or density, of each value in its cell. A missing one gives NaN.

        The other arguments are those of ``predict``.
        """
        if not self.several:
            return self.parts[0].log_predictive(rows, cols, values, exposure=exposure, by=by)
        return self._gathered(
            lambda part, i, j, t, y: part.log_score(i, j, y, t, "position"),
            rows,
            cols,
            exposure,
            by,
            as_array(values, "values"),
        )

    def impute(self, *, exposure: Any = None) -> Any:
        """The data with each missing cell set to its posterior mean, or to its most probable level.

        It is a data frame, or a dict of them if the data were a dict.
        """
        layout, names = self.record.layout, list(self.tables)
        exposures = where_suited(exposure, names, "exposure", [part.family.takes_exposure for part in self.parts])
        frames = {}
        for key, numbers in layout.groups().items():
            columns = np.concatenate([layout.columns[number] for number in numbers])
            parts = []
            for number in numbers:
                own, at = exposures[number], layout.columns[number] - columns.min()
                with in_table(names[number], names):
                    own = part_of(own, at, (self.shape[ROWS], len(columns))) if len(numbers) > 1 else own
                    parts.append(self.parts[number].impute(exposure=own))
            frames[key] = pd.concat(parts, axis=1).iloc[:, columns.argsort()] if len(parts) > 1 else parts[0]
        return frames.get(None, frames)

    def classify_rows(
        self,
        new: Any,
        *,
        exposure: Any = None,
        unlisted: Any = None,
        batches: Any = None,
        covariates: Any = None,
        model: Any = None,
    ) -> np.ndarray:
        """The memberships (rows, J1) of rows that were not in the fit. ``new`` is laid out as the fitted data were.

        Where both have names, columns are matched by name. Columns and tables that ``new`` lacks count as missing.
        The rows of a dict come in the order in which they first appear.

        If the fit had ``row_batches`` or ``row_covariates``, the new rows need their ``batches`` or ``covariates``. An
        extended model that knows only the fitted rows needs a ``model`` for the new ones, made as for ``fit``.
        """
        return self.classified(new, exposure, unlisted, Beside(batches, covariates, model)).phi.T.contiguous().numpy()

    def classify_cols(
        self, new: Any, *, exposure: Any = None, unlisted: str | None = None, covariates: Any = None, model: Any = None
    ) -> np.ndarray:
        """The memberships (columns, J2) of new columns. ``new`` has the fit's rows, and one column for each."""
        if self.several:
            raise ValueError(
                f"say which table the new columns belong to: fit.tables[name].classify_cols, of {list(self.tables)}"
            )
        return self.parts[0].classify_cols(
            new, exposure=exposure, unlisted=unlisted, covariates=covariates, model=model
        )

    def score_rows(
        self,
        new: Any,
        *,
        exposure: Any = None,
        unlisted: Any = None,
        batches: Any = None,
        covariates: Any = None,
        model: Any = None,
    ) -> float:
        """A lower bound on the log predictive probability of all cells of new rows, with their classes summed out.

        It is fair between fits of the same data, because no parameter is fitted to ``new``.
        """
        return self.classified(new, exposure, unlisted, Beside(batches, covariates, model)).bound

    def classified(self, new: Any, exposure: Any, unlisted: Any, beside: Beside) -> Classified:
        tables = split_like(self.record, as_lines(new, ROWS), exposure, unlisted)
        return classify_lines([(self.parts[number], data) for number, data in tables.items()], ROWS, beside)

    @cached_property
    def _finder(self) -> CellFinder:
        return CellFinder(self.index(ROWS), self.index(COLS))

    def _gathered(
        self, ask: Callable[..., np.ndarray], rows: Any, cols: Any, exposure: Any, by: str | None, values: np.ndarray
    ) -> np.ndarray:
        """Each table's answers for those of the cells that lie in it. An exposure serves the cells that take one."""
        shape, i, j, t = self._finder.find(rows, cols, exposure, by, values.shape)
        layout, values, answers = self.record.layout, np.broadcast_to(values, shape).ravel(), np.empty(len(i))
        counts = any(part.family.takes_exposure for part in self.parts)
        for number in np.unique(layout.table_of[j]):
            part, at = self.parts[number], np.flatnonzero(layout.table_of[j] == number)
            own = None if t is None or (counts and not part.family.takes_exposure) else t[at]
            with in_table(part.name, list(self.tables)):
                found = ask(part, i[at], layout.place_of[j[at]], own, values[at])
            answers = answers.astype(object, copy=False) if found.dtype == object else answers
            answers[at] = found
        return answers.reshape(shape)
