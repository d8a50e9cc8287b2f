"""Memberships for lines that were not in the fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.storage import COLS, Backend, Products
from pyrobic.inference import cavi
from pyrobic.meter import Meter
from pyrobic.model.cellwise import on_cells
from pyrobic.model.margins import Margins, make_margins
from pyrobic.model.problem import assemble
from pyrobic.model.state import Blocks, Members, replaced
from pyrobic.model.table import Table, TableModel


class NewCells(NamedTuple):
    """New lines in one table, and what the fit knows of that table."""

    model: TableModel  # with the units of the new cells' columns
    params: Tensor
    data: Data
    shared: np.ndarray  # the fit's number for each line of the other side


class Classified(NamedTuple):
    phi: Tensor  # (J, new lines)
    bound: float  # on the log probability of the new lines, while all that was fitted is held fixed


def classify(parts: Sequence[NewCells], members: Sequence[Members], side: int, log_pi: Tensor) -> Classified:
    """Step 1 or 2 for new lines of ``side``, given the fit's ``members`` of each axis."""
    logits = scored = log_pi[:, None]
    tables, bound = [_new_table(part, side) for part in parts], 0.0
    for table, (_, params, _, shared) in zip(tables, parts, strict=True):
        other = table.axes[1 - side]
        held = replaced(tuple(members), other, members[other].take(shared))
        params = params[:, shared] if table.each else params
        view, eta = table.view(side, held), table.estimator.eta(params)
        bounding, constant = table.family.as_probability(table.data, eta)
        scores = view.scores(Blocks(params, eta, eta))[0]
        logits = logits + scores
        scored = scored + (scores if bounding is eta else view.scores(Blocks(params, bounding, eta))[0])
        bound += constant + table.log_jacobian + _outside_blocks(table, 1 - side, held)
    phi = cavi.memberships(logits)
    bound += sum(table.margins[side].unscored_value(phi) for table in tables)
    return Classified(phi, bound + float(scored.logsumexp(0).sum()))


def _new_table(part: NewCells, side: int) -> Table:
    """The new lines get margins of their own, under the fit's prior. The shared lines keep theirs."""
    model, _, data, shared = part

    def find(products: Products, ones: list[Tensor]) -> tuple[Margins, Margins]:
        new, other = Margins(), model.margins[1 - side].take(torch.from_numpy(shared))
        if fitted := model.held_margins.get(side):
            one = ones[1 - side][None]
            prior, first = fitted.prior.for_lines(products(side, one)[0]), other.start(one)
            new = make_margins(
                prior, prior.start(products(side, one * prior.neutral if first is None else first[0])[0, 0])
            )
        return (other, new) if side == COLS else (new, other)

    return on_cells(
        assemble(model, data if data.n_observed else data.replace(exposure=None), Backend(), Meter(), 1, find)
    )


def _outside_blocks(table: Table, side: int, members: Sequence[Members]) -> float:
    """The log-likelihood that the fitted lines' margins give the new cells, whatever the new lines' classes."""
    phi, margins = table.lines(members, side)
    ones = torch.ones(1, table.data.shape[1 - side], dtype=torch.float64)
    means = None if margins is None else margins[0]
    return float(table.margins[side].outside_blocks(phi, means, lambda: table.products(side, ones)[0]))
