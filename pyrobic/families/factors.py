"""Margins that multiply the rate of counts."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from pyrobic.families.margins import ROUNDS, Margin


class Factors(Margin):
    """A factor on the exposure, with a Gamma prior of mean 1. ``q`` holds the mean; the shape follows from the data."""

    mixing: ClassVar = [[[0, 0], [0, 1]], [[1, 0], [0, 0]]]
    neutral = 1.0

    def __init__(self, family: Any, totals: Tensor, precision: float, overall: float) -> None:
        super().__init__(family, totals, precision, overall)
        self.shape = totals[1] + precision
        self.constant: Tensor | float = precision * math.log(precision) - math.lgamma(precision)
        if family.bayesian:
            self.constant = self.constant + self.shape.lgamma() + self.shape * (1 - self.shape.log())

    @staticmethod
    def rough_levels(totals: Tensor, others: Tensor, overall: float) -> Tensor:
        levels = (totals[1] + 1) / (overall * others + 1)
        return levels / levels[totals[0] > 0].mean()

    @staticmethod
    def cost(levels: Tensor) -> Tensor:
        return levels - 1 - levels.log()

    def start(self, others: Tensor) -> Tensor:
        return (self.shape / (self.precision + self.overall * others.clamp_min(0.0)))[None, None]

    def coefficients(self, q: Tensor) -> Tensor:
        return torch.cat([torch.ones_like(q), q], -3)

    def update(self, gains: Tensor) -> Tensor:
        return self.shape / (self.precision - gains[..., 1:, :, :].clamp_max(0.0))

    def bonus(self, q: Tensor) -> Tensor:
        mean = q[..., 0, :, :]
        return self.shape * mean.log() - self.precision * mean + self.constant

    def best_move(self, size: Tensor, total: Tensor, u: Tensor, v: Tensor) -> Tensor:
        a, b = self.precision * total, self.precision * size - u
        return torch.where(size > 1e-3, (b + (b * b + 4 * a * v).sqrt()) / (2 * a), 1.0)

    def random_move(self, size: Tensor, total: Tensor, u: Tensor, v: Tensor) -> Tensor:
        # Drawn as if theta had no prior, then accepted by that prior.
        shape, rate = self.precision * size.clamp_min(1.0), (self.precision * total).clamp_min(1e-100)
        factor = torch.distributions.Gamma(shape, rate).sample()
        accepted = torch.rand_like(factor).log() < v - u * factor.log() - v / factor
        return torch.where(accepted & (size > 0), factor, 1.0)

    def levelling_move(self, stats: Tensor, target: Tensor, size: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        count = stats[..., 1].sum(-1).clamp_min(0.0)
        expected = (stats[..., 0] * target[..., 1] / target[..., 0].clamp_min(1e-100)).sum(-1).clamp_min(0.0)
        factor = (count + 1) / (expected + 1)
        return factor, (count + self.precision * size) * factor.log() - self.precision * total * (factor - 1)

    def moved(self, q: Tensor, move: Tensor) -> Tensor:
        return q * self.certain(move[..., None])

    def moments(self, q: Tensor) -> tuple[Tensor, Tensor]:
        mean = q[..., 0, :, :]
        return mean, mean**2 / self.shape * self.family.bayesian

    def prior(self) -> Any:
        import pyro.distributions as dist

        # A point estimate is a mode, so there it is the mode of the prior that must be 1.
        return dist.Gamma(self._scalar(self.precision + (not self.family.bayesian)), self._scalar(self.precision))

    def posterior(self, mean: Tensor, variance: Tensor) -> Any:
        import pyro.distributions as dist

        return dist.Gamma(mean**2 / variance, mean / variance)

    @staticmethod
    def apply(theta: Tensor, exposure: Tensor | None, level: Tensor) -> tuple[Tensor, Tensor | None]:
        return theta * level, exposure

    @staticmethod
    def combined(first: Tensor, second: Tensor) -> Tensor:
        return first * second

    @staticmethod
    def inverse(level: Tensor) -> Tensor:
        return level.reciprocal()

    @staticmethod
    def unconstrained(level: Tensor) -> Tensor:
        return level.log()

    @staticmethod
    def class_levels(weights: Tensor, means: Tensor, modes: list[int]) -> list[Tensor]:
        weights = weights.clamp_min(1e-100)
        counts, levels = weights * means, [means.new_ones(n) for n in means.shape]
        for mode in modes * ROUNDS:
            levels[mode] = counts.sum(1 - mode) / (weights * levels[1 - mode].unsqueeze(mode)).sum(1 - mode)
        return levels

    def certain(self, level: Tensor) -> Tensor:
        return level.unsqueeze(-3)

    def outside_blocks(self, level: Tensor, totals: Tensor) -> Tensor:
        return totals[1] * level.log()

    @staticmethod
    def level_only(stats: Tensor) -> tuple[Tensor, Tensor]:
        exposure, count = (stats.clamp_min(0.0) + 1e-9).unbind(-1)
        pooled = exposure * count.sum(0) / exposure.sum(0)
        scaled = exposure * torch.outer(*Factors.class_levels(exposure, count / exposure, [0, 1]))
        return (count * (count / pooled).log()).sum(), (count * (count / scaled).log()).sum()


class FixedFactors(Factors):
    """Factors that keep their first estimate, as size factors do. The family counts them into the exposure."""

    fitted = False
    STEP = 0.05
    """Factors are rounded to this step in their logarithm, so that few distinct exposures remain."""

    def start(self, others: Tensor) -> Tensor:
        return ((super().start(others).log() / self.STEP).round() * self.STEP).exp()

    def bonus(self, q: Tensor) -> Tensor:
        return super().bonus(q) - self.totals[1] * q[..., 0, :, :].log()

    @staticmethod
    def apply(theta: Tensor, exposure: Tensor | None, level: Tensor) -> tuple[Tensor, Tensor | None]:
        return theta, level if exposure is None else exposure * level
