"""A table as the lines of one side see it, while the other side is held still. They are then an ordinary mixture."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS, Products
from pyrobic.families.estimators import PointEstimate
from pyrobic.model.margins import Margins
from pyrobic.model.state import Blocks, facing, line_dot

KEPT_COLUMNS, KEPT_CELLS = 512, 1 << 22
"""Where each column is its own class, the statistics of all cells are kept up to these sizes."""


class View:
    """``reduced`` (..., L, S, lines) holds each line's statistics, summed within each class of the other side."""

    def __init__(self, side: int, margins: Margins, reduced: Any) -> None:
        self.side, self.margins, self.reduced = side, margins, reduced

    def scores(self, blocks: Blocks) -> tuple[Tensor, Tensor | None]:
        """Each line's expected log-likelihood in each class, (..., J, lines), and its best margins."""
        return self.margins.scores(facing(self.side, blocks.eta), self.dot)

    def held_scores(self, eta: Tensor, margins: Any) -> Tensor:
        """The part that depends on coefficients (..., J, L, S), with the margins held as they are."""
        return self.margins.held_scores(eta, margins, self.dot)

    def block_stats(self, phi: Tensor, margins: Tensor | None) -> Tensor:
        """(..., J, L, S), with this side's classes first."""
        return self.margins.block_stats(phi, margins, self.sums)

    def dot(self, eta: Tensor) -> Tensor:
        """The sum over l and s of ``eta[k, l, s] * reduced[l, s, i]``."""
        return eta.flatten(-2) @ self.reduced.flatten(-3, -2)

    def sums(self, weights: Tensor) -> Tensor:
        """The sum over i of ``weights[k, i] * reduced[l, s, i]``."""
        return (weights @ self.reduced.flatten(-3, -2).mT).unflatten(-1, self.reduced.shape[-3:-1])

    def own_stats(self, phi: Tensor, margins: Any) -> Tensor:
        """``reduced`` once each line's own margin has been taken out too."""
        return self.margins.own_stats(phi, margins, self.reduced)

    def contrasts(self, phi: Tensor, margins: Any, point: PointEstimate[Any]) -> Tensor | None:
        """(L, contrasts, lines): the ``contrasts`` of ``own_stats``, unless that would be the whole matrix."""
        return point.contrasts(self.own_stats(phi, margins), 1)

    def limited(self) -> View:
        """The view in which a line's margin is judged by these cells alone, if the other side's weights omit some."""
        return View(self.side, self.margins.limited_to(self.reduced), self.reduced)

    def line_weights(self) -> Tensor:
        """The weight of each line's observed cells."""
        return self.reduced[:, 0].sum(0)


class FactorView(View):
    """Counts with factors on both sides and no missing cell. All lines have the same weight in each class.

    This is ``View`` without the work on those equal weights, which is most of a sweep of sparse counts.
    """

    margins: Any

    def __init__(self, side: int, margins: Margins, counts: Tensor, weights: Tensor) -> None:
        self.side, self.margins, self.counts, self.weights = side, margins, counts, weights  # (..., L, lines), (..., L)

    @cached_property
    def reduced(self) -> Tensor:
        return torch.stack([self.weights[..., None].expand_as(self.counts), self.counts], -2)

    def held_scores(self, eta: Tensor, margins: Any) -> Tensor:
        return (eta[..., 1].contiguous() @ self.counts).addcmul_(
            eta[..., 0] @ self.weights[..., None], margins[..., 0, :, :]
        )

    def scores(self, blocks: Blocks) -> tuple[Tensor, Tensor]:
        prior, eta = self.margins.prior, facing(self.side, blocks.eta)
        rate = prior.precision - (eta[..., 0] @ self.weights[..., None]).clamp_max(0.0)
        scores = (eta[..., 1].contiguous() @ self.counts).addcmul_(rate.log(), prior.shape, value=-1)
        return scores.add_(prior.shape * (prior.shape.log() - 1) + prior.constant), (prior.shape / rate).unsqueeze(-3)

    def block_stats(self, phi: Tensor, margins: Any) -> Tensor:
        sizes = line_dot(phi, margins[..., 0, :, :])
        return torch.stack([sizes[..., None] * self.weights[..., None, :], phi @ self.counts.mT], -1)

    def own_stats(self, phi: Tensor, margins: Any) -> Tensor:
        return torch.stack([torch.outer(self.weights, (margins[0] * phi).sum(0)), self.counts], 1)

    def line_weights(self) -> Tensor:
        return self.weights.sum().expand(self.counts.shape[-1])


class UnreducedView(View):
    """The rows' view where each of many columns is its own class. ``reduced`` would be the whole matrix, made dense."""

    def __init__(self, margins: Margins, products: Products, shape: tuple[int, int], like: Tensor) -> None:
        super().__init__(ROWS, margins, None)
        self.products, self.shape, self.like = products, shape, like

    def dot(self, eta: Tensor) -> Tensor:
        by_statistic = eta.reshape(-1, *eta.shape[-2:]).unbind(-1)
        parts = [self.products(ROWS, weights.contiguous())[:, s] for s, weights in enumerate(by_statistic)]
        return torch.stack(parts).sum(0).view(*eta.shape[:-2], -1)

    def sums(self, weights: Tensor) -> Tensor:
        return self.products(COLS, weights.flatten(0, -2)).mT.unflatten(0, weights.shape[:-1])

    def contrasts(self, phi: Tensor, margins: Any, point: PointEstimate[Any]) -> None:
        return None

    def line_weights(self) -> Tensor:
        return self.products(ROWS, self.like.new_ones(1, self.shape[COLS]))[0, 0]


def columnwise(margins: Margins, products: Products, shape: tuple[int, int], device: torch.device) -> View:
    """The rows' view where each column is its own class."""
    one = torch.ones(1, dtype=torch.float64, device=device)
    n_statistics = products(ROWS, one.expand(1, shape[COLS])).shape[1]
    if shape[COLS] > KEPT_COLUMNS or math.prod(shape) * math.sqrt(n_statistics) > KEPT_CELLS:
        return UnreducedView(margins, products, shape, one)
    return View(ROWS, margins, products(ROWS, one.expand(shape[COLS]).diag()))
