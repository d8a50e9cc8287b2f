"""The classes of lines that were not in a fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.storage import LINES
from pyrobic.errors import spell
from pyrobic.inference.classify import Classified, NewCells, classify
from pyrobic.model.axes import ClassPrior
from pyrobic.model.options import in_table
from pyrobic.model.state import State
from pyrobic.model.table import axis_site

if TYPE_CHECKING:
    from pyrobic.results.prediction import TablePredictor


class Beside(NamedTuple):
    """What is known of new lines beside their cells."""

    batches: Any = None
    covariates: Any = None
    model: Any = None


def classify_lines(new: Sequence[tuple[TablePredictor, Data]], side: int, beside: Beside) -> Classified:
    """From their cells in these tables."""
    (first, data), axis = new[0], new[0][0].model.axes[side]
    record, outcome = first.record, first.record.outcome
    design = _design(first, axis, data, side, beside)
    parts = []
    for table, own in new:
        with in_table(table.name, [one.name for one in record.tables]):
            parts.append(table.new_cells(side, own, beside.batches))
    changed = {"class_probabilities", "cell_likelihood", "forward"} & set(outcome.overrides)
    if changed and beside.model is None:
        raise ValueError(
            f"the model overrides {min(changed)}, which knows only the fitted lines: "
            f"pass one that knows the new {LINES[side]}s, as in model=partial(MyModel, x=their_covariates)"
        )
    if beside.model is not None:
        if not outcome.parameters:
            raise ValueError("model is for a fit of an extended model: leave it out")
        from pyrobic.inference.extended.classify import classify_extended

        # The model is made as in the fit, and not with the point estimates that stand in for its draws.
        parts = [
            part._replace(model=replace(part.model, estimator=record.tables[part.model.number].estimator))
            for part in parts
        ]
        return classify_extended(parts, record.axes, outcome, side, design, beside.model)
    if record.recipe.method == "gibbs":
        return _averaged_classes(parts, first.some_draws(), side, axis)
    if design is not None and (fitted := first.state.axes[axis].regression) is not None:
        coefficients = first.mean_draw(axis_site(record.tables, axis, "beta"), fitted[:, :-1])
        log_pi = (coefficients @ design.T).log_softmax(0)
    elif outcome.draws:
        log_pi = ClassPrior().expected_log(torch.tensor(first.proportions(axis)))
    else:
        log_pi = record.axes[axis].prior.expected_log(first.state.axes[axis].pi)
    return classify(parts, first.state.members, side, log_pi)


def _design(fit: TablePredictor, axis: int, data: Data, side: int, beside: Beside) -> Tensor | None:
    """The design matrix of the new lines' covariates. Raises if what is given does not suit the fit."""
    regression, argument = fit.record.axes[axis].regression, ("row_covariates", "col_covariates")[side]
    if beside.batches is not None and not any(table.batches for table in fit.record.tables):
        raise ValueError(f"{spell('batches')} is for a fit with {spell('row_batches')}: leave it out")
    if regression is None:
        if beside.covariates is not None:
            raise ValueError(f"{spell('covariates')} is for a fit with {spell(argument)}: leave it out")
        return None
    if beside.covariates is None:
        raise ValueError(
            f"{spell('covariates')} is needed for the new {LINES[side]}s, because the fit had {spell(argument)}"
        )
    return torch.tensor(regression.encoding.design(beside.covariates, data, side, "covariates"))


def _averaged_classes(parts: Sequence[NewCells], draws: Iterator[State], side: int, axis: int) -> Classified:
    found = []
    for state in draws:
        drawn = [
            part._replace(
                model=replace(part.model, estimator=part.model.family.point),
                params=state.blocks[part.model.number].params,
            )
            for part in parts
        ]
        found.append(classify(drawn, state.members, side, ClassPrior().expected_log(state.axes[axis].pi)))
    return Classified(torch.stack([one.phi for one in found]).mean(0), float(np.mean([one.bound for one in found])))
