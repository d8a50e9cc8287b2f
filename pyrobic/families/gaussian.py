"""Real cells. Theta is (mean, standard deviation), with a normal-gamma prior.

Statistics and posteriors are in standard units, ``(y - centre) / scale``; theta is in the data's own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.data.data import Data
from pyrobic.data.powers import Powers
from pyrobic.families.base import EMPTY, ConjugateFamily, Level, tails
from pyrobic.families.margins import Offsets
from pyrobic.families.poisson import gamma_divergence

SAMPLE = 4096
"""Cells from which the data's resolution and noise are judged."""

LEAST_SD = 1e-4
"""The least standard deviation of a block, in standard units. Sums of squares still resolve it in float64."""


class Gaussian(ConjugateFamily):
    name = "gaussian"
    margin = Offsets
    discrete = False
    centre: float = 0.0
    scale: float = 1.0
    floor: float = 0.0
    """The least variance of a block, in standard units."""

    def adapt(self, data: Data) -> dict[str, Any]:
        profile = data.profile()
        self.scale = math.sqrt(profile.variance) or abs(profile.mean) or 1.0
        # A centre that float32 holds exactly can be subtracted from float32 cells without error.
        with np.errstate(over="ignore"):
            rounded = float(np.float32(profile.mean))
        self.centre = rounded if abs(rounded - profile.mean) <= self.scale else profile.mean
        values, counts = np.unique(data.sample(SAMPLE).y, return_counts=True)
        # At this floor the density times the resolution is at most 1: no cell can be more than certain.
        self.floor = max(LEAST_SD**2, (resolution(values, counts) / self.scale) ** 2 / (2 * math.pi))
        return {"mean": profile.mean, "shape": 1.0, **self.weak_prior(spread(values) / self.scale)}

    def weak_prior(self, noise: float) -> dict[str, float]:
        """A few hundredths of a cell, for blocks whose standard deviation is about ``noise`` standard units."""
        variance = 4.0 ** round(math.log(min(max(noise**2, self.floor), 1.0), 4))  # coarse: the sample barely matters
        return {"kappa": 0.02 * variance, "rate": max(0.05 * variance, self.floor) * self.scale**2}

    def refit_prior(self, stats: Tensor) -> dict[str, Any]:
        weak = self.weak_prior(float(self.estimate(stats)[1]) / self.scale)
        return {key: min(value, self.hyper[key]) for key, value in weak.items()}

    def prior_params(self) -> tuple[float, float, float, float]:
        hyper = self.hyper
        return (hyper["mean"] - self.centre) / self.scale, hyper["kappa"], hyper["shape"], hyper["rate"] / self.scale**2

    @property
    def neutral(self) -> float:
        return self.centre

    @property
    def statistics(self) -> Powers:
        return Powers(2, self.centre, self.scale)

    def constant(self, data: Data) -> float:
        return -data.n_observed * (math.log(self.scale) + math.log(2 * math.pi) / 2)

    def estimate(self, stats: Tensor) -> Tensor:
        n, total, squares = stats.unbind(-1)
        n = n.clamp_min(0.0) + EMPTY
        mean = total / n
        variance = ((squares + EMPTY) / n - mean * mean).clamp_min(0.0)
        return torch.stack([self.centre + self.scale * mean, self.scale * variance.sqrt()], -1)

    def conjugate(self, stats: Tensor) -> Tensor:
        """(mean, kappa, shape, rate)."""
        mean0, kappa0, shape0, rate0 = self.prior_params()
        n, total, squares = stats.unbind(-1)
        n = n.clamp_min(0.0)
        kappa, total = n + kappa0, total + kappa0 * mean0
        mean = total / kappa
        residual = (squares + kappa0 * mean0**2 - total * mean).clamp_min(0.0)
        return torch.stack([mean, kappa, n / 2 + shape0, residual / 2 + rate0], -1)

    def clamp(self, params: Tensor) -> Tensor:
        # Under a prior the floor bounds the expected precision; raising the rate is the exact constrained update.
        if self.bayesian:
            _, _, shape0, rate0 = self.prior_params()
            least = params[..., 2:3] * min(self.floor, rate0 / shape0)  # the prior itself is always allowed
            return torch.cat([params[..., :3], torch.maximum(params[..., 3:], least)], -1)
        return torch.cat([params[..., :1], params[..., 1:].clamp_min(self.scale * math.sqrt(self.floor))], -1)

    def natural(self, theta: Tensor) -> Tensor:
        mean, precision = (theta[..., 0] - self.centre) / self.scale, (self.scale / theta[..., 1]) ** 2
        return _coefficients(mean, precision, precision.log())

    def expected_natural(self, params: Tensor) -> Tensor:
        mean, kappa, shape, rate = params.unbind(-1)
        return _coefficients(mean, shape / rate, shape.digamma() - rate.log() - 1 / kappa)

    def divergence(self, params: Tensor) -> Tensor:
        mean0, kappa0, shape0, rate0 = self.prior_params()
        mean, kappa, shape, rate = params.unbind(-1)
        ratio = kappa0 / kappa
        of_mean = (ratio - 1 - ratio.log() + kappa0 * shape / rate * (mean - mean0) ** 2) / 2
        return of_mean + gamma_divergence(shape, rate, shape0, rate0)

    def level_prior(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """``(u, v)`` such that lowering a mean by d standard units adds ``v d - u d**2 / 2`` to its log prior."""
        pull = self.hyper["kappa"] * self.bayesian * (self.scale / theta[..., 1]) ** 2
        return pull, pull * (theta[..., 0] - self.hyper["mean"]) / self.scale

    @property
    def parameter_names(self) -> list[str]:
        return ["mean", "sd"]

    def posterior_mean(self, params: Tensor) -> Tensor:
        mean, _, shape, rate = params.unbind(-1)
        sd = rate.sqrt() * ((shape - 0.5).clamp_min(1e-3).lgamma() - shape.lgamma()).exp()
        return torch.stack([self.centre + self.scale * mean, self.scale * sd], -1)

    def interval(self, params: Tensor, mass: float) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import gammaincinv, stdtrit

        mean, kappa, shape, rate = np.moveaxis(params.numpy(), -1, 0)

        def quantile(q: float) -> np.ndarray:
            location = mean + stdtrit(2 * shape, q) * np.sqrt(rate / (shape * kappa))
            sd = np.sqrt(rate / gammaincinv(shape, 1 - q))
            return np.stack([self.centre + self.scale * location, self.scale * sd], -1)

        low, high = map(quantile, tails(mass))
        return low, high

    def predictive(self, params: Tensor, exposure: Tensor | None, levels: Sequence[Level]) -> Distribution:
        shift = sum(level for level, _ in levels)
        if not self.bayesian:
            return torch.distributions.Normal(params[..., 0] + shift, params[..., 1])
        mean, kappa, shape, rate = params.unbind(-1)
        variance = self.scale**2 * rate / shape * (1 + 1 / kappa) + sum(variance for _, variance in levels)
        return torch.distributions.StudentT(2 * shape, self.centre + self.scale * mean + shift, variance.sqrt())

    def expected_cell(self, predictive: Any) -> Tensor:
        return predictive.loc

    def likelihood(self, theta: Tensor, exposure: Tensor | None = None) -> Distribution:
        import pyro.distributions as dist

        return dist.Normal(theta[..., 0], theta[..., 1])

    def posterior(self, params: Tensor) -> Any:
        from pyrobic.families.distributions import NormalGamma

        mean, kappa, shape, rate = params.unbind(-1)
        return NormalGamma(self.centre + self.scale * mean, kappa, shape, rate * self.scale**2, self.theta_constraint)

    @property
    def theta_constraint(self) -> constraints.Constraint:
        from pyrobic.families.distributions import MeanAndSd

        return MeanAndSd(self.centre, self.scale)

    @property
    def posterior_constraint(self) -> constraints.Constraint:
        return constraints.cat([constraints.real, constraints.positive], -1, [1, 3])


def _coefficients(mean: Tensor, precision: Tensor, log_precision: Tensor) -> Tensor:
    slope = precision * mean
    return torch.stack([(log_precision - slope * mean) / 2, slope, precision / -2], -1)


def resolution(values: np.ndarray, counts: np.ndarray) -> float:
    """The step between the values of tied data such as ratings, or 0.

    Rare values, such as imputed means, are passed over. So is the weight of the commonest value, often a zero.
    """
    order = np.argsort(-counts, kind="stable")
    others = np.cumsum(counts[order[1:]])
    if not len(others):
        return 0.0
    common = order[: 2 + np.searchsorted(others, 0.9 * others[-1])]
    return float(np.diff(np.sort(values[common])).min()) if counts[common].min() > 1 else 0.0


def spread(values: np.ndarray) -> float:
    """A third of the range that sorted distinct values really occupy, leaving out the gaps between clusters."""
    step = max(1, len(values) // 128)
    if len(values) < 16:
        return math.inf
    return float(np.median(values[step:] - values[:-step])) * len(values) / step / 3
