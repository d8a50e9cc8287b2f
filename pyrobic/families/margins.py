"""Margins: a factor or an offset for each row or column, which takes out its overall level.

A line's margin has one variational factor for each class that the line might be in, ``q(margin | z)``. The update of
phi can then integrate the margin out, so a line changes class without first having to change its level.

A margin acts linearly on the statistics of its line's cells: ``T' = sum_p coefficients[p] * mixing[p] @ T``. That is
all that the sweep needs. ``q`` has shape (..., Q, classes, lines), with the mean first.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrobic.data.storage import Products

MARGIN_SITES = ("row_margin", "col_margin")

MEAN_COST, WORST_COST = 0.25, 3.0
"""The prior is the narrowest that costs the average line, and the most extreme one, at most this many nats.

That is wide enough that splitting lines by level alone gains nothing, yet it shrinks a barely observed line.
"""

MAX_PRECISION = 1e6
"""Reached when all levels are equal, where the margins then stay."""

ROUNDS = 30
"""The most alternations between rows and columns in the first estimate of the levels."""


class Margin(ABC):
    """The margins of one mode. ``totals`` (S, lines) holds each line's summed statistics."""

    mixing: ClassVar[list[list[list[float]]]]
    neutral: ClassVar[float]
    fitted: ClassVar[bool] = True  # whether the sweep updates them
    constraint: ClassVar[constraints.Constraint] = constraints.positive

    def __init__(self, family: Any, totals: Tensor, precision: float, overall: float) -> None:
        self.family, self.totals = family, totals
        self.precision = precision  # of the prior
        self.overall = overall  # the level of a cell whose margins are neutral

    def for_lines(self, totals: Tensor) -> Margin:
        """The same prior, for other lines."""
        return type(self)(self.family, totals, self.precision, self.overall)

    @classmethod
    def estimate(cls, family: Any, ones: list[Tensor], modes: list[int], products: Products) -> Margins:
        """The margins of ``modes``, estimated in the model with a single block."""
        totals = [products(mode, ones[1 - mode][None])[0] for mode in (0, 1)]
        overall = float(totals[0][1].sum() / totals[0][0].sum())
        levels, others = [one * cls.neutral for one in ones], list(ones)
        for _ in range(ROUNDS if len(modes) > 1 else 1):
            before = levels[modes[-1]]
            for mode in modes:
                others[mode] = products(mode, levels[1 - mode][None])[0, 0]
                levels[mode] = cls.rough_levels(totals[mode], others[mode], overall)
            if torch.allclose(before, levels[modes[-1]], rtol=1e-2, atol=1e-3):
                break
        found = {}
        for mode in modes:
            costs = cls.cost(levels[mode][totals[mode][0] > 0])
            precision = 1 / max(float(costs.mean()) / MEAN_COST, float(costs.max()) / WORST_COST, 1 / MAX_PRECISION)
            margin = cls(family, totals[mode], precision, overall)
            found[mode] = (margin, margin.start(others[mode]))
        return found

    @staticmethod
    @abstractmethod
    def rough_levels(totals: Tensor, others: Tensor, overall: float) -> Tensor:
        """Lightly shrunk levels, given each line's weighted sum of the other mode's levels."""

    @staticmethod
    @abstractmethod
    def cost(levels: Tensor) -> Tensor:
        """What a prior of unit precision charges for each level."""

    @abstractmethod
    def start(self, others: Tensor) -> Tensor:
        """``q`` under a single block, given each line's weighted sum of the other mode's levels."""

    @abstractmethod
    def coefficients(self, q: Tensor) -> Tensor:
        """(..., P, classes, lines)."""

    @abstractmethod
    def update(self, gains: Tensor) -> Tensor:
        """The best ``q``, where the expected log-likelihood is ``sum_p coefficients[p] * gains[p]``."""

    @abstractmethod
    def bonus(self, q: Tensor) -> Tensor:
        """The rest of a line's ELBO in each class: its prior, its entropy, and likelihood outside the blocks."""

    @abstractmethod
    def best_move(self, size: Tensor, total: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """How much level to move from each class's blocks to its margins, which leaves the likelihood as it is.

        Only the priors care, so coordinate ascent would take thousands of sweeps along this ridge. The arguments
        are each class's size, the sum of its margins, and the family's ``level_prior`` summed over its blocks.
        """

    @abstractmethod
    def random_move(self, size: Tensor, total: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """A move along the same ridge that leaves the posterior as it is."""

    @abstractmethod
    def moved(self, q: Tensor, move: Tensor) -> Tensor: ...

    @abstractmethod
    def moments(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance in the data's units, (..., classes, lines)."""

    @abstractmethod
    def prior(self) -> Any:
        """The Pyro distribution of one line's margin."""

    @abstractmethod
    def posterior(self, mean: Tensor, variance: Tensor) -> Any: ...

    @staticmethod
    @abstractmethod
    def apply(theta: Tensor, exposure: Tensor | None, level: Tensor) -> tuple[Tensor, Tensor | None]:
        """A cell's theta and exposure once a margin acts on it."""

    @abstractmethod
    def certain(self, level: Tensor) -> Tensor:
        """The ``q`` of margins that are known to be ``level`` (..., J, lines), in standard units."""

    @property
    def unit(self) -> float:
        """One standard unit, in the data's units."""
        return 1.0

    def outside_blocks(self, level: Tensor, totals: Tensor) -> Tensor:
        """The log-likelihood that such margins add outside the blocks."""
        return torch.zeros_like(level)

    @staticmethod
    @abstractmethod
    def level_only(stats: Tensor) -> tuple[Tensor, Tensor]:
        """How much blocks (classes, other classes, S) differ between classes: in all, and beyond their level."""

    def _scalar(self, value: float) -> Tensor:
        return self.totals.new_tensor(value)


Margins = dict[int, tuple[Margin, Tensor]]
"""For each mode that has margins, those margins and their ``q`` under a single block."""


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

    def certain(self, level: Tensor) -> Tensor:
        return level.unsqueeze(-3)

    def outside_blocks(self, level: Tensor, totals: Tensor) -> Tensor:
        return totals[1] * level.log()

    @staticmethod
    def level_only(stats: Tensor) -> tuple[Tensor, Tensor]:
        exposure, count = (stats.clamp_min(0.0) + 1e-9).unbind(-1)
        pooled = exposure * count.sum(0) / exposure.sum(0)
        scaled = pooled
        for _ in range(ROUNDS):
            scaled = scaled * count.sum(1, keepdim=True) / scaled.sum(1, keepdim=True)
            scaled = scaled * count.sum(0) / scaled.sum(0)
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

    def certain(self, level: Tensor) -> Tensor:
        return torch.stack([level, torch.zeros_like(level)], -3)

    @property
    def unit(self) -> float:
        return self.family.scale

    @staticmethod
    def level_only(stats: Tensor) -> tuple[Tensor, Tensor]:
        n = stats[..., 0].clamp_min(1e-9)
        pooled = residual = stats[..., 1] / n - stats[..., 1].sum(0) / n.sum(0)
        for _ in range(ROUNDS):
            residual = residual - (n * residual).sum(1, keepdim=True) / n.sum(1, keepdim=True)
            residual = residual - (n * residual).sum(0) / n.sum(0)
        return (n * pooled**2).sum(), (n * residual**2).sum()
