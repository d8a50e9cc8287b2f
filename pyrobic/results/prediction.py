"""What a fit says of cells and lines, seen or not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrobic.data.containers import as_array, as_floats
from pyrobic.data.convert import unpack_matrix
from pyrobic.data.data import Data, as_data, as_new_data
from pyrobic.data.dense import DenseStorage
from pyrobic.data.exposure import align_exposure, refuse_vector_on_square
from pyrobic.data.lookup import Lookup
from pyrobic.data.names import by_name, match_names
from pyrobic.data.storage import COLS, LINES, ROWS
from pyrobic.families.modes import margins_of
from pyrobic.inference.classify import Classified, classify
from pyrobic.results.estimates import Estimates

CHUNK = 1 << 19
"""Pairs of a cell and a block that are evaluated at once."""

MODEL_DRAWS = 64
"""Draws over which the likelihood of an extended model is averaged."""

MAX_IMPUTED = 500_000_000
"""The most cells of a matrix that ``impute`` makes dense."""


class Predictor(Estimates):
    """The predictions of a ``Fit``."""

    def predict(self, rows: Any, cols: Any, *, exposure: Any = None, by: str | None = None) -> np.ndarray:
        """The posterior mean of these cells. For categorical data, the probability of each level.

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
        shape, i, j, t = self._cells(rows, cols, exposure, by=by)

        def mean(cell: Any, span: slice, phi1: Tensor, phi2: Tensor) -> Tensor:
            means = self.family.expected_cell(cell)
            if means.ndim == 2 + (self.levels is not None):  # the same for every cell of a block
                return torch.einsum("nl...,nl->n...", torch.tensordot(phi1, means, 1), phi2)
            return torch.einsum("nkl...,nk,nl->n...", means, phi1, phi2)

        values = self._mixed(i, j, t, mean).mean(0)
        return values.numpy().reshape(shape + values.shape[1:])

    def log_predictive(
        self, rows: Any, cols: Any, values: Any, *, exposure: Any = None, by: str | None = None
    ) -> np.ndarray:
        """The log posterior predictive probability, or density, of each value in its cell. A missing one gives NaN.

        The other arguments are those of ``predict``.
        """
        return self.log_score(lambda cell, y: cell.log_prob(y), rows, cols, values, exposure, by)

    def log_score(
        self, score: Callable[[Any, Tensor], Tensor], rows: Any, cols: Any, values: Any, exposure: Any, by: str | None
    ) -> np.ndarray:
        """``log_predictive``, where ``score`` gives the log probability of values under one block's distribution."""
        values = as_array(values, "values")
        shape, i, j, t = self._cells(rows, cols, exposure, values.shape, by)
        if not len(i):
            return np.empty(shape)
        try:
            data = Data(np.broadcast_to(values, shape).reshape(-1, 1), exposure=None if t is None else t[:, None])
            stored = self.family.check(data).cells.at(np.arange(len(i)), np.zeros(1, int))
        except ValueError as error:
            raise ValueError(str(error).replace("data", "values", 1).replace(", column 0", "")) from error
        y = self.family.observations(stored)

        def log_probability(cell: Any, span: slice, phi1: Tensor, phi2: Tensor) -> Tensor:
            terms = score(cell, y[span, None, None]) + phi1.log()[:, :, None] + phi2.log()[:, None, :]
            return terms.flatten(1).logsumexp(1)

        by_draw = self._mixed(i, j, t, log_probability)
        result = (by_draw.logsumexp(0) - math.log(len(by_draw))).numpy()
        return np.where(np.isnan(stored), np.nan, result).reshape(shape)

    def impute(self, *, exposure: Any = None) -> pd.DataFrame:
        """The data with each missing cell set to its posterior mean, or to its most probable level."""
        if self.data.cells.size > MAX_IMPUTED:
            raise ValueError(f"data has more than {MAX_IMPUTED:,} cells to make dense: call predict for those you need")
        y = self.data.cells.at(*self.data.grid())
        rows, cols = np.nonzero(np.isnan(y))
        t = None if exposure is None else align_exposure(exposure, self.data).at(rows, cols)
        predicted = self.predict(rows, cols, exposure=t, by="position")
        if self.levels is None:
            y[rows, cols] = predicted
        else:
            codes = self.family.observations(y).numpy()
            codes[rows, cols] = predicted.argmax(-1)
            y = pd.Series(self.levels).to_numpy()[codes]
        return pd.DataFrame(y, self.record.index(ROWS), self.record.index(COLS))

    def classify_rows(self, new: Any, *, exposure: Any = None, unlisted: str | None = None) -> np.ndarray:
        """The memberships (rows, J1) of rows that were not in the fit.

        Where both have names, columns are matched by name, and those that ``new`` lacks count as missing.
        """
        return self._classify(ROWS, new, exposure, unlisted).phi.T.contiguous().numpy()

    def classify_cols(self, new: Any, *, exposure: Any = None, unlisted: str | None = None) -> np.ndarray:
        """The memberships (columns, J2) of new columns. ``new`` has the fit's rows, and one column for each."""
        return self._classify(COLS, new, exposure, unlisted).phi.T.contiguous().numpy()

    def score_rows(self, new: Any, *, exposure: Any = None, unlisted: str | None = None) -> float:
        """A lower bound on the log predictive probability of all cells of new rows, with their classes summed out.

        It is fair between fits of the same data, because no parameter is fitted to ``new``.
        """
        return self._classify(ROWS, new, exposure, unlisted).bound

    def _classify(self, mode: int, new: Any, exposure: Any, unlisted: str | None) -> Classified:
        if changed := {"class_probabilities", "cell_likelihood", "forward"} & set(self.record.outcome.overrides):
            raise ValueError(f"the model overrides {min(changed)}, which knows only the fitted lines")
        if not isinstance(new, Data):
            new = unpack_matrix(new, "new")
            new = new.as_line(mode) if len(new.shape) == 1 else new
        data = as_new_data(new, exposure, unlisted, self.record.unlisted)
        shared = self._shared_lines(1 - mode, data)
        if self.record.had_exposure and data.exposure is None:
            known = self.record.exposure
            if not (
                isinstance(known, DenseStorage) and known.array.strides[1 - mode] and not known.array.strides[mode]
            ):
                raise ValueError(f"exposure is needed for the new {LINES[mode]}s, because the fit had one")
            data = as_data(data, np.expand_dims(np.moveaxis(known.array, mode, 0)[0, shared], mode))
        family, params = self.predictive_family
        state = self.state._replace(params=params)
        if not family.bayesian:
            state = state.with_side(mode, state.sides[mode]._replace(pi=torch.tensor(self.pi2 if mode else self.pi1)))
        return classify(family, self.record.modes, state, mode, family.check(data), shared)

    def _shared_lines(self, mode: int, data: Data) -> np.ndarray:
        """The fit's number for each line of ``mode`` in new data."""
        ours, theirs, line = self.record.names[mode], data.names[mode], LINES[mode]
        if ours is None or theirs is None or not by_name(ours, theirs):
            if data.shape[mode] != self.shape[mode]:
                raise ValueError(f"new has {data.shape[mode]} {line}s, but the fit has {self.shape[mode]}")
            return np.arange(self.shape[mode])
        shared = match_names(ours, theirs, f"the {line}s of new")
        if (shared < 0).any():
            raise ValueError(f"new has a {line} named {str(theirs[shared < 0][0])!r}, which the fit does not")
        return shared

    @cached_property
    def predictive_family(self) -> tuple[Any, Tensor]:
        """The family and ``params`` that predictions use. Where draws describe theta, that is their mean.

        Under Gibbs, theta's draws rise as the margins' fall, so the product of their means would be too large. There
        the posterior of theta given the mean margins stands in.
        """
        if not self.record.outcome.draws or (self.method == "gibbs" and self.margins):
            return self.family, self.state.params
        return self.family.as_point(), self.model_theta

    @cached_property
    def _lookups(self) -> list[Lookup]:
        absent = "{argument}: the fit has no {line} named {name}"
        return [Lookup(self.record.index(mode), mode, absent) for mode in (ROWS, COLS)]

    def _cells(
        self, rows: Any, cols: Any, exposure: Any, shape: tuple[int, ...] = (), by: str | None = None
    ) -> tuple[Any, ...]:
        """The broadcast shape, then flat positions and exposures."""
        i, j = self._lookups[ROWS].positions(rows, by, "rows"), self._lookups[COLS].positions(cols, by, "cols")
        exposure = None if exposure is None else as_floats(exposure, "exposure")
        try:
            shape = np.broadcast_shapes(i.shape, j.shape, shape, np.shape(exposure))
        except ValueError as error:
            raise ValueError(f"rows, cols, values and exposure must have shapes that broadcast: {error}") from error
        refuse_vector_on_square(np.shape(exposure), np.broadcast_shapes(i.shape, j.shape))
        i, j = np.broadcast_to(i, shape).flatten(), np.broadcast_to(j, shape).flatten()
        t, known = None, self.record.exposure
        if exposure is not None:
            if not self.family.takes_exposure:
                raise ValueError(f"exposure does not apply to the {self.family.name} family")
            t = np.broadcast_to(exposure, shape).flatten()
            if not (valid := (t >= 0) & (t < np.inf)).all():
                raise ValueError(f"exposure must be finite and not negative, not {t[~valid][0]}")
        elif self.record.had_exposure:
            t = np.full(len(i), np.nan) if known is None else known.at(i, j)
            if (unknown := np.isnan(t) | ((t == 0) & bool(known and known.unlisted_zeros))).any():
                raise ValueError(
                    f"exposure is needed: the fit has none for row {i[unknown][0]}, column {j[unknown][0]}"
                )
        return shape, i, j, t

    @torch.no_grad()
    def _mixed(self, i: np.ndarray, j: np.ndarray, t: np.ndarray | None, mix: Callable[..., Tensor]) -> Tensor:
        """``mix`` of each chunk of cells' distributions and memberships, as (draws, cells, ...)."""
        phi1, phi2 = (side.phi.T.contiguous() for side in self.state.sides)
        moments = {
            mode: [part.T for part in margin.moments(self.state.members[mode].q)]  # type: ignore[arg-type]
            for mode, (margin, _) in margins_of(self.record.modes).items()
        }
        step = max(1, CHUNK // math.prod(self.n_classes))

        def chunks(predictive: Callable[..., Any]) -> Iterator[Tensor]:
            for start in range(0, max(len(i), 1), step):
                span = slice(start, start + step)
                lines = torch.from_numpy(i[span]), torch.from_numpy(j[span])
                levels = [tuple(part[lines[mode]].unsqueeze(2 - mode) for part in moments[mode]) for mode in moments]
                exposure = None if t is None else torch.from_numpy(t[span])[:, None, None]
                yield mix(predictive(lines, exposure, levels), span, phi1[lines[ROWS]], phi2[lines[COLS]])

        return torch.stack([torch.cat(list(chunks(predictive))) for predictive in self._predictives()])

    def _predictives(self) -> Iterator[Callable[..., Any]]:
        if "cell_likelihood" not in self.record.outcome.overrides:
            family, params = self.predictive_family
            yield lambda lines, exposure, levels: family.predictive(params, exposure, levels)
            return
        (model, _), draws = self.to_pyro(), self.record.outcome.draws
        for draw in range(MODEL_DRAWS):
            with model.given({site: torch.tensor(values[0, draw]) for site, values in draws.items()}) as (
                theta,
                _,
            ):
                yield lambda lines, exposure, levels, theta=theta: model.cell_distribution(
                    theta[None], *(line[:, None, None] for line in lines), exposure, [mean for mean, _ in levels]
                ).expand((len(lines[ROWS]), *self.n_classes))
