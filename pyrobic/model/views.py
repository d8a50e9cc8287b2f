"""A table as the lines of one side see it, while the other side is held still. They are then an ordinary mixture."""

from __future__ import annotations

import copy
from typing import Any, Self

import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS, Products
from pyrobic.model.margins import Margins
from pyrobic.model.state import Blocks, facing


class View:
    """``reduced`` (..., L, S, lines) holds each line's statistics, summed within each class of the other side."""

    def __init__(self, side: int, margins: Margins, reduced: Any) -> None:
        self.side, self.margins, self.reduced = side, margins, reduced

    def scores(self, blocks: Blocks) -> tuple[Tensor, Tensor | None]:
        """Each line's expected log-likelihood in each class, (..., J, lines), and its best margins."""
        return self.scores_at(facing(self.side, blocks.eta))

    def scores_at(self, eta: Tensor) -> tuple[Tensor, Tensor | None]:
        """The same for coefficients (..., J, L, S) that have this side's classes first."""
        return self.margins.scores(eta, self.dot)

    def block_stats(self, phi: Tensor, margins: Tensor | None) -> Tensor:
        """(..., J, L, S), with this side's classes first."""
        return self.margins.block_stats(phi, margins, self.sums)

    def dot(self, eta: Tensor) -> Tensor:
        """The sum over l and s of ``eta[k, l, s] * reduced[l, s, i]``."""
        return eta.flatten(-2) @ self.reduced.flatten(-3, -2)

    def sums(self, weights: Tensor) -> Tensor:
        """The sum over i of ``weights[k, i] * reduced[l, s, i]``."""
        return (weights @ self.reduced.flatten(-3, -2).mT).unflatten(-1, self.reduced.shape[-3:-1])

    def line_weights(self) -> Tensor:
        """The weight of each line's observed cells."""
        return self.reduced[:, 0].sum(0)

    def take(self, lines: Tensor) -> View:
        return View(self.side, self.margins.take(lines), self.reduced[..., lines])


class UnreducedView(View):
    """The rows' view where each of many columns is its own class. ``reduced`` would be the whole matrix, made dense."""

    def __init__(self, margins: Margins, products: Products, shape: tuple[int, int], like: Tensor) -> None:
        super().__init__(ROWS, margins, None)
        self.products, self.shape, self.like = products, shape, like
        self.lines: Any = slice(None)

    def dot(self, eta: Tensor) -> Tensor:
        by_statistic = eta.reshape(-1, *eta.shape[-2:]).unbind(-1)
        parts = [self.products(ROWS, weights.contiguous())[:, s, self.lines] for s, weights in enumerate(by_statistic)]
        return torch.stack(parts).sum(0).view(*eta.shape[:-2], -1)

    def sums(self, weights: Tensor) -> Tensor:
        whole = weights.new_zeros(weights.shape[:-1].numel(), self.shape[ROWS])
        whole[:, self.lines] = weights.flatten(0, -2)
        return self.products(COLS, whole).mT.unflatten(0, weights.shape[:-1])

    def line_weights(self) -> Tensor:
        return self.products(ROWS, self.like.new_ones(1, self.shape[COLS]))[0, 0, self.lines]

    def take(self, lines: Tensor) -> Self:
        view = copy.copy(self)
        view.margins, view.lines = self.margins.take(lines), lines
        return view
