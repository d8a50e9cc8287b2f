"""Margins that add to the mean of real cells."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrobic.families.margins import ROUNDS, Margin


class Offsets(Margin):
    """An offset on the mean, with a normal prior of mean 0. ``q`` holds mean and variance, in standard units."""

    mixing: ClassVar = [
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[0, 0, 0], [-1, 0, 0], [0, -2, 0]],
        [[0, 0, 0], [0, 0, 0], [1, 0, 0]],
    ]
    neutral = 0.0
    constraint = constraints.cat([constraints.real, constraints.positive], -3, [1, 1])

    @staticmethod
    def rough_levels(totals: Tensor, others: Tensor, overall: float) -> Tensor:
        return (totals[1] - overall * totals[0] - others) / totals[0].clamp_min(1.0) * (totals[0] > 0.5)

    @staticmethod
    def cost(levels: Tensor) -> Tensor:
        return levels**2 / 2

    def start(self, others: Tensor) -> Tensor:
        levels = self.rough_levels(self.totals, others, self.overall)
        # Nearly certain: the noise is not yet known, and a guess at it would be added to every block's variance.
        return torch.stack([levels, 1e-8 / (self.totals[0] + self.precision)])[:, None]

    def coefficients(self, q: Tensor) -> Tensor:
        mean, variance = q.unbind(-3)
        square = torch.addcmul(variance, mean, mean) if self.family.bayesian else mean * mean
        return torch.stack([torch.ones_like(mean), mean, square], -3)

    def update(self, gains: Tensor) -> Tensor:
        variance = 1 / (self.precision - 2 * gains[..., 2, :, :].clamp_max(0.0))
        return torch.stack([gains[..., 1, :, :] * variance, variance], -3)

    def bonus(self, q: Tensor) -> Tensor:
        mean, variance = q.unbind(-3)
        if self.family.bayesian:
            return (1 + (self.precision * variance).log() - self.precision * (mean * mean + variance)) / 2
        return (math.log(self.precision / (2 * math.pi * self.unit**2)) - self.precision * mean * mean) / 2

    def best_move(self, size: Tensor, total: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return torch.where(size > 1e-3, (v - self.precision * total) / (self.precision * size + u), 0.0)

    def random_move(self, size: Tensor, total: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return self.best_move(size, total, u, v) + (size > 0) * torch.randn_like(u) / (self.precision * size + u).sqrt()

    def levelling_move(self, stats: Tensor, target: Tensor, size: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        excess = stats[..., 1] - stats[..., 0] * target[..., 1] / target[..., 0].clamp_min(1e-9)
        shift = excess.sum(-1) / stats[..., 0].sum(-1).clamp_min(1e-9)
        return shift, -self.precision * shift * (total + size * shift / 2)

    def moved(self, q: Tensor, move: Tensor) -> Tensor:
        return q + self.certain(move[..., None])

    def moments(self, q: Tensor) -> tuple[Tensor, Tensor]:
        return q[..., 0, :, :] * self.unit, q[..., 1, :, :] * (self.unit**2 * self.family.bayesian)

    def prior(self) -> Any:
        return self.posterior(self._scalar(0.0), self._scalar(self.unit**2 / self.precision))

    def posterior(self, mean: Tensor, variance: Tensor) -> Any:
        import pyro.distributions as dist

        return dist.Normal(mean, variance.sqrt())

    @staticmethod
    def apply(theta: Tensor, exposure: Tensor | None, level: Tensor) -> tuple[Tensor, Tensor | None]:
        return theta + torch.stack([level, torch.zeros_like(level)], -1), exposure

    @staticmethod
    def combined(first: Tensor, second: Tensor) -> Tensor:
        return first + second

    @staticmethod
    def inverse(level: Tensor) -> Tensor:
        return -level

    @staticmethod
    def class_levels(weights: Tensor, means: Tensor, modes: list[int]) -> list[Tensor]:
        weights, levels = weights.clamp_min(1e-100), [means.new_zeros(n) for n in means.shape]
        for mode in modes * ROUNDS:
            levels[mode] = (weights * (means - levels[1 - mode].unsqueeze(mode))).sum(1 - mode) / weights.sum(1 - mode)
        return levels

    def certain(self, level: Tensor) -> Tensor:
        return torch.stack([level, torch.zeros_like(level)], -3)

    @property
    def unit(self) -> float:
        return self.family.scale

    @staticmethod
    def level_only(stats: Tensor) -> tuple[Tensor, Tensor]:
        n = stats[..., 0].clamp_min(1e-9)
        pooled = stats[..., 1] / n - stats[..., 1].sum(0) / n.sum(0)
        own, other = Offsets.class_levels(n, pooled, [0, 1])
        return (n * pooled**2).sum(), (n * (pooled - own[:, None] - other) ** 2).sum()
