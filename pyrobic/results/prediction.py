"""What one table of a fit says of cells and lines, seen or not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrobic.data.containers import as_array
from pyrobic.data.data import Data, as_data, as_new_data
from pyrobic.data.dense import DenseStorage
from pyrobic.data.exposure import align_exposure
from pyrobic.data.storage import COLS, LINES, ROWS
from pyrobic.data.units import Units, measure, two_values
from pyrobic.families.estimators import Estimator
from pyrobic.families.predictive import expected_cell
from pyrobic.inference.classify import NewCells
from pyrobic.inference.gibbs import evenly, keeps_labels, state_at
from pyrobic.model.batches import for_new_lines
from pyrobic.model.dataset import as_numbers, standardised
from pyrobic.model.state import State
from pyrobic.model.table import axis_site
from pyrobic.results.new_lines import Beside, classify_lines
from pyrobic.results.queries import CellFinder, as_lines, shared_lines
from pyrobic.results.table import TableEstimates

CHUNK = 1 << 19
"""Pairs of a cell and a block that are evaluated at once."""

MODEL_DRAWS = 64
"""Draws over which the likelihood of an extended model is averaged."""

MIXED_DRAWS = 32
"""Draws of a Gibbs fit that are averaged where each costs as much as a whole prediction of another fit."""

MAX_IMPUTED = 500_000_000
"""The most cells of a matrix that ``impute`` makes dense."""


Score = Callable[[Any, Tensor, Any], Tensor]
"""The log probability of values under a distribution, given the step in which they were recorded, or None."""


def density(cell: Any, y: Tensor, step: Any) -> Tensor:
    return cell.log_prob(y)


class TablePredictor(TableEstimates):
    def predict(self, rows: Any, cols: Any, *, exposure: Any = None, by: str | None = None) -> np.ndarray:
        """The posterior mean of these cells, as in ``Fit.predict``. For categorical data, each level's probability."""
        shape, i, j, t = self._finder.find(rows, cols, exposure, by)

        def mean(cell: Any, span: slice, phi1: Tensor, phi2: Tensor) -> Tensor:
            means = expected_cell(cell)
            if means.ndim == 2 + (self.levels is not None):  # the same for every cell of a block
                return torch.einsum("nl...,nl->n...", torch.tensordot(phi1, means, 1), phi2)
            return torch.einsum("nkl...,nk,nl->n...", means, phi1, phi2)

        values = self._averaged(i, j, self._exposure(i, j, t), mean).mean(0).numpy()
        if units := self.model.units:
            values = units.origin[j] + units.unit[j] * values
        return values.reshape(shape + values.shape[1:])

    def log_predictive(
        self, rows: Any, cols: Any, values: Any, *, exposure: Any = None, by: str | None = None
    ) -> np.ndarray:
        """The log posterior predictive probability, or density, of each value, as in ``Fit.log_predictive``."""
        return self.log_score(rows, cols, values, exposure, by)

    def log_score(
        self, rows: Any, cols: Any, values: Any, exposure: Any, by: str | None, score: Score = density, step: Any = None
    ) -> np.ndarray:
        """``log_predictive`` under another ``score``, for values that were recorded in steps."""
        values = as_array(values, "values")
        shape, i, j, t = self._finder.find(rows, cols, exposure, by, values.shape)
        t, units = self._exposure(i, j, t), self.model.units and self.model.units.take(j[:, None])
        if not len(i):
            return np.empty(shape)
        try:
            data = Data(np.broadcast_to(values, shape).reshape(-1, 1), exposure=None if t is None else t[:, None])
            stored = self.checked(data, units).cells.at(np.arange(len(i)), np.zeros(1, int))
        except ValueError as error:
            raise ValueError(str(error).replace("data", "values", 1).replace(", column 0", "")) from error
        y = self.family.observations(stored)[:, None, None]
        unit = torch.ones_like(y) if units is None or self.family.discrete else torch.tensor(units.unit)[..., None]

        def log_probability(cell: Any, span: slice, phi1: Tensor, phi2: Tensor) -> Tensor:
            terms = (
                score(cell, y[span], None) - unit[span].log()
                if step is None
                else score(cell, y[span], step / unit[span])
            )
            return (terms + phi1.log()[:, :, None] + phi2.log()[:, None, :]).flatten(1).logsumexp(1)

        by_draw = self._averaged(i, j, t, log_probability)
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
        if self.record.layout.by_column and self.family.name == "bernoulli":  # answers, like those of other columns
            low, unit = (part[cols] for part in self.model.units) if self.model.units else (0.0, 1.0)
            predicted = low + unit * ((predicted - low) / unit > 0.5)
        if self.levels is None:
            y[rows, cols] = predicted
        else:
            codes = self.family.observations(y).numpy()
            codes[rows, cols] = predicted.argmax(-1)
            y = pd.Series(self.levels).to_numpy()[codes]
        frame = pd.DataFrame(y, self.index(ROWS), self.index(COLS))
        for at, name in enumerate(frame.columns if self.data.spellings else ()):
            words = self.data.spellings[name]
            frame.isetitem(at, pd.Series([words.get(value, value) for value in y[:, at]]).array)
        return frame

    def classify_rows(
        self,
        new: Any,
        *,
        exposure: Any = None,
        unlisted: str | None = None,
        batches: Any = None,
        covariates: Any = None,
        model: Any = None,
    ) -> np.ndarray:
        """The memberships (rows, J1) of new rows, from their cells in this table alone. See ``Fit.classify_rows``."""
        data = as_new_data(as_lines(new, ROWS), exposure, unlisted, self.model.unlisted)
        return classify_lines([(self, data)], ROWS, Beside(batches, covariates, model)).phi.T.contiguous().numpy()

    def classify_cols(
        self, new: Any, *, exposure: Any = None, unlisted: str | None = None, covariates: Any = None, model: Any = None
    ) -> np.ndarray:
        """The memberships (columns, J2) of new columns. ``new`` has the fit's rows, and one column for each."""
        if self.model.each:
            raise ValueError("each column is a class of its own here, so there is no class for a new column")
        data = as_new_data(as_lines(new, COLS), exposure, unlisted, self.model.unlisted)
        return classify_lines([(self, data)], COLS, Beside(None, covariates, model)).phi.T.contiguous().numpy()

    def checked(self, data: Data, units: Units | None) -> Data:
        """New cells, whose columns have these units, as the family stores them."""
        return self.family.check(standardised(data, self.family, units))

    def new_cells(self, side: int, data: Data, batches: Any) -> NewCells:
        shared = shared_lines(self.names[1 - side], self.shape[1 - side], data, 1 - side)
        if self.model.had_exposure and data.exposure is None:
            known = self.model.exposure
            if not (
                isinstance(known, DenseStorage) and known.array.strides[1 - side] and not known.array.strides[side]
            ):
                raise ValueError(f"exposure is needed for the new {LINES[side]}s, because the fit had one")
            data = as_data(data, np.expand_dims(np.moveaxis(known.array, side, 0)[0, shared], side))
        if (units := self.model.units) and side == COLS:  # a new column brings units of its own
            data = as_numbers(data, self.family)
            units = two_values(data) if self.family.discrete else measure(data)
        elif units:
            units = units.take(shared)
        estimator, params = self.predictor
        model = replace(self.model, estimator=estimator, units=units)
        if model.batches is not None:
            neutral = model.held_margins[COLS].prior.neutral
            model = replace(model, batches=for_new_lines(model.batches, side, data, shared, batches, neutral))
        return NewCells(model, params, self.checked(data, units), shared)

    @cached_property
    def predictor(self) -> tuple[Estimator[Any], Tensor]:
        """An estimator and ``params`` that go with the fit's memberships and margins."""
        if not self.record.outcome.draws or self.record.recipe.method == "gibbs":
            return self.model.estimator, self.blocks.params
        return self.family.point, self.model_theta

    @cached_property
    def _finder(self) -> CellFinder:
        return CellFinder(self.index(ROWS), self.index(COLS))

    def _exposure(self, i: np.ndarray, j: np.ndarray, given: np.ndarray | None) -> np.ndarray | None:
        if given is not None and not self.family.takes_exposure:
            raise ValueError(f"exposure does not apply to the {self.family.name} family")
        if given is not None or not self.model.had_exposure:
            return given
        known = self.model.exposure
        t = np.full(len(i), np.nan) if known is None else known.at(i, j)
        if (unknown := np.isnan(t) | ((t == 0) & bool(known and known.unlisted_zeros))).any():
            raise ValueError(f"exposure is needed: the fit has none for row {i[unknown][0]}, column {j[unknown][0]}")
        return t

    @torch.no_grad()
    def _averaged(self, i: np.ndarray, j: np.ndarray, t: np.ndarray | None, mix: Callable[..., Tensor]) -> Tensor:
        """``mix`` of each chunk of cells' distributions and memberships, as (draws, cells, ...)."""
        if keeps_labels(self.record.tables, self.record.outcome.draws):
            return self._over_draws(i, j, t, mix)[None]

        def chunks(state: State, params: Tensor, predictive: Callable[..., Any]) -> Iterator[Tensor]:
            phi1, phi2 = (state.axes[axis].phi.T for axis in self.model.axes)
            moments = {
                side: [part.T for part in own.prior.moments(self.model.lines(state.members, side)[1])]
                for side, own in self.model.held_margins.items()
            }
            for span, lines, exposure in _chunks(i, j, t, phi1.shape[1] * phi2.shape[1]):
                margins = [tuple(part[lines[side]].unsqueeze(2 - side) for part in moments[side]) for side in moments]
                margins += self._batch_effects(lines)
                own = params.transpose(0, 1)[lines[COLS]].unsqueeze(2) if self.model.each else params
                yield mix(predictive(own, exposure, margins, lines), span, phi1[lines[ROWS]], phi2[lines[COLS]])

        return torch.stack([torch.cat(list(chunks(*one))) for one in self._predictives()])

    def _over_draws(self, i: np.ndarray, j: np.ndarray, t: np.ndarray | None, mix: Callable[..., Tensor]) -> Tensor:
        """Each Gibbs draw gives a cell one distribution. ``mix`` takes them for so many equally likely row classes."""
        table, found = self.model, []

        def drawn(site: str, lines: Any = slice(None)) -> Tensor:
            return torch.from_numpy(np.array(self.record.outcome.draws[site][:, :, lines])).flatten(0, 1)

        thetas = drawn(table.site("theta"))
        for span, lines, exposure in _chunks(i, j, t, len(thetas)):
            z1, z2 = (
                at[:, None] if axis and table.each else drawn(axis_site(self.record.tables, axis, "z"), at.numpy()).T
                for axis, at in zip(table.axes, lines, strict=True)
            )
            margins = [
                drawn(table.margin_site(side), lines[side].numpy()).T[..., None].double() for side in table.held_margins
            ]
            theta = thetas[torch.arange(len(thetas)), z1.long(), z2.long()].unsqueeze(2)
            certain = [(one, torch.zeros(())) for one in margins]
            cell = self.family.point.predictive(theta, exposure, certain + self._batch_effects(lines))
            found.append(mix(cell, span, thetas.new_full(z1.shape, 1 / len(thetas)), thetas.new_ones(len(z1), 1)))
        return torch.cat(found)

    def _batch_effects(self, lines: tuple[Tensor, Tensor]) -> list[Any]:
        return [(one[:, None, None], torch.zeros(())) for one in self.model.batch_effects(*lines)]

    def some_draws(self) -> Iterator[State]:
        """Evenly spaced draws of a Gibbs fit."""
        draws = self.record.outcome.draws
        for at in zip(*np.divmod(evenly(MIXED_DRAWS, draws["pi1"][..., 0].size), draws["pi1"].shape[1]), strict=True):
            yield state_at(self.record.tables, self.state, {site: torch.tensor(own[at]) for site, own in draws.items()})

    def _predictives(self) -> Iterator[tuple[State, Tensor, Callable[..., Any]]]:
        """The lines, the blocks' params, and what turns those into distributions: once, or for each of some draws."""
        if "cell_likelihood" not in self.record.outcome.overrides:
            sampled = self.record.recipe.method == "gibbs"
            estimator = self.family.point if sampled else self.predictor[0]
            for state in self.some_draws() if sampled else [self.state]:
                params = state.blocks[self.model.number].params if sampled else self.predictor[1]
                yield state, params, lambda own, exposure, margins, _: estimator.predictive(own, exposure, margins)
            return
        (model, _), draws = self.to_pyro(), self.record.outcome.draws
        counts = [self.state.counts[axis] for axis in self.model.axes]

        def predictive(theta: Tensor, exposure: Tensor | None, margins: list[Any], lines: list[Tensor]) -> Any:
            rows, cols = (line[:, None, None] for line in lines)
            theta, means = theta if self.model.each else theta[None], [mean for mean, _ in margins]
            means = means[: len(self.model.held_margins)]  # the model adds any batch effects itself
            return model.cell_distribution(self.model, theta, rows, cols, exposure, means).expand((len(rows), *counts))

        for draw in range(MODEL_DRAWS):
            with model.given({site: torch.tensor(values[0, draw]) for site, values in draws.items()}) as given:
                yield self.state, given.theta[self.model.number], predictive


def _chunks(
    i: np.ndarray, j: np.ndarray, t: np.ndarray | None, width: int
) -> Iterator[tuple[slice, tuple[Tensor, Tensor], Tensor | None]]:
    """Runs of cells that have ``width`` distributions each, with their rows and columns, and their exposures."""
    for start in range(0, max(len(i), 1), step := max(1, CHUNK // width)):
        span = slice(start, start + step)
        exposure = None if t is None else torch.from_numpy(t[span])[:, None, None]
        yield span, (torch.from_numpy(i[span]), torch.from_numpy(j[span])), exposure
