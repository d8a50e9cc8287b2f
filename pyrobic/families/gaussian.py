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
from pyrobic.families.offsets import Offsets
from pyrobic.families.poisson import gamma_divergence

SAMPLE = 4096
"""Cells from which the data's resolution is judged."""

NEIGHBOURS, LEAST_OVERLAP = 96, 6
"""Lines on each side from which the noise is judged, and the cells that two of them must share to be compared."""

LEAST_SD, VERY_LEAST_SD = 1e-4, 1e-6
"""The least standard deviation of a block, in standard units. Sums of squares still resolve it in float64.

It falls towards the second value if the noise itself is that small, as it is beside one wild cell.
"""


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
        noise = min(self._noise(data) or 1.0, 1.0)
        least = min(max(noise / 100, VERY_LEAST_SD**2), LEAST_SD**2)
        # At this floor the density times the resolution is at most 1: no cell can be more than certain.
        self.floor = max(least, (resolution(values, counts) / self.scale) ** 2 / (2 * math.pi))
        noise = 2.0 ** round(math.log2(max(noise, self.floor)))  # rounded, so that the choice of lines hardly matters
        rate = max(noise / 2, self.floor) * self.scale**2
        return {"mean": profile.mean, "kappa": noise / 4, "shape": 1.0, "rate": rate}

    def _noise(self, data: Data) -> float:
        """The variance within blocks in standard units, from how lines differ from those most like them; or 0."""
        lines = [np.unique(np.linspace(0, size - 1, NEIGHBOURS).astype(int)) for size in data.shape]
        z = (data.cells.at(*np.ix_(*lines)) - self.centre) / self.scale
        return max(nearest_variance(z), nearest_variance(z.T))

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


def nearest_variance(z: np.ndarray) -> float:
    """Half the variance of the difference between a row and its nearest other row, at the median; or 0."""
    seen, z = (~np.isnan(z)).astype(float), np.nan_to_num(z)
    # In torch: after a product NumPy's threads go on spinning, and would slow the fit that follows.
    pairs = ((seen, seen), (z, seen), (z * z, seen), (z, z))
    n, sums, squares, cross = ((torch.from_numpy(a) @ torch.from_numpy(b).T).numpy() for a, b in pairs)
    usable = (n >= max(LEAST_OVERLAP, np.median(n))) & ~np.eye(len(z), dtype=bool)
    n = n.clip(2)
    variances = (squares + squares.T - 2 * cross - (sums - sums.T) ** 2 / n) / (2 * (n - 1))
    # The nearest of many is near partly by chance: about two standard deviations of a chi-squared's cube root.
    luck = 2 / (9 * (n.clip(LEAST_OVERLAP) - 1))
    nearest = (variances / (1 - luck - 2 * np.sqrt(luck)) ** 3).min(1, where=usable, initial=np.inf)[usable.any(1)]
    typical = float(np.median(nearest)) if len(nearest) else 0.0
    return typical if typical > 1e-14 else 0.0
