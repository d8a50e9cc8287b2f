"""Counts with mean ``exposure * theta``. Theta has a Gamma prior."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.data.data import Data
from pyrobic.data.storage import Piece
from pyrobic.families.base import EDGE, EMPTY, ConjugateFamily, Level, on_device, tails
from pyrobic.families.factors import Factors


def check_counts(data: Data, family: str) -> None:
    profile = data.profile(log_factorials=True)
    if profile.not_counts or not np.isfinite(profile.squares):
        rule = f"the {family} family needs finite counts (0, 1, 2, ...)"
        data.require(lambda y: (y < 0) | (np.floor(y) < y) | (y.astype(np.float64) > 1e150), rule)


class Poisson(ConjugateFamily):
    name = "poisson"
    takes_exposure = True
    margin = Factors
    scale: float = 1.0

    def check_support(self, data: Data) -> None:
        check_counts(data, self.name)

    def adapt(self, data: Data) -> dict[str, Any]:
        # The size of a typical count among those that occur. Unlike the mean, it does not vanish on sparse data,
        # where a prior at the mean would outweigh a small dense block.
        profile = data.profile()
        self.scale = profile.mean + profile.variance / profile.mean if profile.mean > 0 else 1.0
        if data.exposure is not None:
            total = data.total_exposure()
            if not total > 0:
                raise ValueError("exposure is zero for every observed cell, so nothing was observed")
            self.scale /= total / data.n_observed
        return {"shape": 1.0, "rate": 1 / self.scale}

    def refit_prior(self, stats: Tensor) -> dict[str, Any]:
        # Factors average 1, so theta must lie near the overall rate, or its prior would push them all one way.
        return {"rate": float(stats[0] / (stats[1] + 1))}

    def prior_params(self) -> list[float]:
        return [self.hyper["rate"], self.hyper["shape"]]

    def constant(self, data: Data) -> float:
        def counted_log_exposure(piece: Piece) -> float:
            return float(np.nansum(piece.y * np.log(np.where(piece.beside > 0, piece.beside, 1.0))))

        exposures = [] if data.exposure is None else data.cells.map_with(data.exposure, counted_log_exposure)
        return sum(exposures) - data.profile(log_factorials=True).log_factorials

    def estimate(self, stats: Tensor) -> Tensor:
        exposure, count = stats.clamp_min(0.0).unbind(-1)
        return (count + EMPTY * self.scale) / (exposure + EMPTY)

    def clamp(self, params: Tensor) -> Tensor:
        return params if self.bayesian else params.clamp_min(EDGE * self.scale)

    def natural(self, theta: Tensor) -> Tensor:
        return torch.stack([-theta, theta.log()], -1)

    def conjugate(self, stats: Tensor) -> Tensor:
        """(rate, shape), in the order of the statistics."""
        return stats.clamp_min(0.0).add_(on_device(tuple(self.prior_params()), stats.device))

    def expected_natural(self, params: Tensor) -> Tensor:
        rate, shape = params.unbind(-1)
        return torch.stack([-shape / rate, shape.digamma() - rate.log()], -1)

    def divergence(self, params: Tensor) -> Tensor:
        rate, shape = params.unbind(-1)
        return gamma_divergence(shape, rate, self.hyper["shape"], self.hyper["rate"])

    def level_prior(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """``(u, v)`` such that dividing a block's theta by c adds ``-u log c - v / c`` to its log prior."""
        return torch.full_like(theta, self.hyper["shape"] * self.bayesian), theta * (self.hyper["rate"] * self.bayesian)

    @property
    def level_direction(self) -> float:
        return 1.0 if self.bayesian else -1.0  # a posterior's first parameter is its rate

    @property
    def parameter_names(self) -> list[str]:
        return ["rate"]

    def allows(self, theta: Tensor) -> Tensor:
        return theta >= 0

    def posterior_mean(self, params: Tensor) -> Tensor:
        return params[..., 1] / params[..., 0]

    def interval(self, params: Tensor, mass: float) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import gammaincinv

        rate, shape = np.moveaxis(params.numpy(), -1, 0)
        low, high = (gammaincinv(shape, q) / rate for q in tails(mass))
        return low, high

    def predictive(self, params: Tensor, exposure: Tensor | None, levels: Sequence[Level]) -> Distribution:
        mean = self.theta(params) * (1.0 if exposure is None else exposure)
        for level, _ in levels:
            mean = mean * level
        if not self.bayesian:
            return torch.distributions.Poisson(mean)
        # Exact without margins. With them, the Gamma that has the mean and variance of the product stands in.
        log_spread = (1 / params[..., 1]).log1p() + sum((variance / level**2).log1p() for level, variance in levels)
        shape = 1 / log_spread.expm1()
        return torch.distributions.NegativeBinomial(shape, logits=(mean / shape).clamp_min(EMPTY).log())

    def likelihood(self, theta: Tensor, exposure: Tensor | None = None) -> Distribution:
        import pyro.distributions as dist

        return dist.Poisson(theta if exposure is None else theta * exposure)

    def posterior(self, params: Tensor) -> Any:
        import pyro.distributions as dist

        return dist.Gamma(params[..., 1], params[..., 0])

    @property
    def theta_constraint(self) -> constraints.Constraint:
        return constraints.positive


def gamma_divergence(shape: Tensor, rate: Tensor, shape0: float, rate0: float) -> Tensor:
    """KL(Gamma(shape, rate) || Gamma(shape0, rate0))."""
    shapes = (shape - shape0) * shape.digamma() - shape.lgamma() + math.lgamma(shape0)
    return shapes + shape0 * (rate / rate0).log() + shape * (rate0 / rate - 1)
