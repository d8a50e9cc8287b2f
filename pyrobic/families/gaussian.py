"""Real cells. Theta is (mean, standard deviation), with a normal-gamma prior.

Statistics and posteriors are in standard units, ``(y - centre) / scale``; theta is in the data's own. The centre
and the scale are those of the bulk of the cells, so that a column in other units does not set them for the rest.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.data.data import Data
from pyrobic.data.powers import Powers
from pyrobic.data.storage import Backend, Products, Statistics
from pyrobic.families.base import EMPTY, ConjugateFamily, Level, tails
from pyrobic.families.margins import Margins
from pyrobic.families.offsets import Offsets
from pyrobic.families.poisson import gamma_divergence
from pyrobic.families.probability import recorded_step
from pyrobic.families.spread import SAMPLE, find_bulk, grid_of, has_constant_line, noise_variance, resolution

LEAST_SD, VERY_LEAST_SD = 1e-4, 1e-6
"""The least standard deviation of a block, in standard units. Sums of squares still resolve it in float64.

It falls towards the second value if the noise is that small. For an outlying block the unit is its own mean.
"""

LEAST_SHARE = 0.01
"""Where a line is constant, the least variance of a block as a share of the noise.

A constant block's variance would fall with its size, and that gain would outweigh any class that divides it.
"""

OUTLYING = 1e-4
"""The prior probability that a block's mean is an outlier, on data that have such cells."""

CLIPS = (12.0, 50.0)
"""Standard units at which outliers are clipped in the first stages of a search.

At the first they hide no classes. At the second they get classes of their own, while they still spoil no block.
"""

LARGEST_OFFSET = 1e5
"""In standard units. Rounding would swamp the noise beside a larger offset, so theta holds what lies beyond."""


class Clipped(NamedTuple):
    """The powers, with every cell beyond ``reach`` at its upper end: on both, a wide line would be loud noise."""

    powers: Powers
    neutral: float
    reach: float

    def statistics(self, y: Tensor) -> list[Tensor]:
        return self.powers.statistics(torch.where((y - self.neutral).abs() > self.reach, self.neutral + self.reach, y))


class Gaussian(ConjugateFamily):
    name = "gaussian"
    margin = Offsets
    discrete = False
    centre: float = 0.0
    scale: float = 1.0
    floor: float = 0.0
    """The least variance of a block, in standard units."""
    outlying_kappa: float = 0.0
    """With outliers, the weak prior is a mixture. This is kappa in its wide component, or 0 for none."""
    clip: float | None = None
    """In a copy that serves only as a start: the standard units at which cells are clipped."""

    def bind(self, data: Data, prior: Mapping[str, Any] | None) -> tuple[Self, Data]:
        family, data = super().bind(data, prior)
        if "kappa" in (prior or {}):
            family.outlying_kappa = 0.0
        return family, data

    def adapt(self, data: Data) -> dict[str, Any]:
        sample, grid, whole = data.sample(SAMPLE).y, grid_of(data), data.profile().variance
        bulk = find_bulk(data, sample, grid)
        self.scale = max(math.sqrt(bulk.variance), 1e-100 * math.sqrt(whole)) or abs(bulk.mean) or 1.0
        # A centre that float32 holds exactly can be subtracted from float32 cells without error.
        with np.errstate(over="ignore"):
            rounded = float(np.float32(bulk.mean))
        self.centre = rounded if abs(rounded - bulk.mean) <= self.scale else bulk.mean
        noise = min((measured := noise_variance(grid, bulk, self.scale)) or 1.0, 1.0)
        least = max(noise * LEAST_SHARE, VERY_LEAST_SD**2)
        if not (measured and has_constant_line(grid)):
            least = min(least, LEAST_SD**2)
        # At this floor the density times the resolution is at most 1: no cell can be more than certain.
        step = resolution(sample[(sample >= bulk.low) & (sample <= bulk.high)]) or float(not data.profile().not_counts)
        self.floor = max(least, (step / self.scale) ** 2 / (2 * math.pi))
        noise = 2.0 ** round(math.log2(max(noise, self.floor)))  # rounded, so that the choice of lines hardly matters
        self.has_outliers = whole > bulk.variance
        self.outlying_kappa = noise / 4 * min(OUTLYING, self.scale**2 / whole) if self.has_outliers else 0.0
        rate = max(noise / 2, self.floor) * self.scale**2
        return {"mean": bulk.mean, "kappa": noise / 4, "shape": 1.0, "rate": rate}

    def prepare(
        self, data: Data, backend: Backend, find_margins: Callable[[Products], Margins]
    ) -> tuple[Self, Products, Margins]:
        if not self.has_outliers:
            return super().prepare(data, backend, find_margins)
        clipped = cache(partial(self._clipped(LARGEST_OFFSET).products, data, backend, {}))  # made only for margins
        return self, self.products(data, backend, {}), find_margins(lambda mode, w: clipped()(mode, w))

    def stages(self) -> list[Self]:
        return [self._clipped(clip) for clip in CLIPS if self.has_outliers]

    def _clipped(self, clip: float) -> Self:
        family = copy.copy(self)
        family.clip, family.has_outliers, family.outlying_kappa = clip, False, 0.0
        family.floor = max(self.floor, self.prior_params()[3])  # clipping makes lines constant
        return family

    def prior_params(self) -> tuple[float, float, float, float]:
        hyper = self.hyper
        return (hyper["mean"] - self.centre) / self.scale, hyper["kappa"], hyper["shape"], hyper["rate"] / self.scale**2

    @property
    def _outlying_price(self) -> float:
        """How much lower the log density of the prior's wide component is than the usual one's, at their centre."""
        return math.log(1 / OUTLYING - 1) + math.log(self.hyper["kappa"] / self.outlying_kappa) / 2

    @property
    def neutral(self) -> float:
        return self.centre

    @property
    def statistics(self) -> Statistics:
        powers = Powers(2, self.centre, self.scale)
        return powers if self.clip is None else Clipped(powers, self.centre, self.clip * self.scale)

    def constant(self, data: Data) -> float:
        return -data.n_observed * (math.log(self.scale) + math.log(2 * math.pi) / 2)

    def as_probability(self, data: Data, eta: Tensor) -> tuple[Tensor, float]:
        # By Jensen's inequality a whole number is at least as probable as its mean log density within 0.5 of it.
        tied = 2 * math.pi * self.floor * self.scale**2 > 0.999
        if tied and data.n_observed and recorded_step(data.sample(SAMPLE).y) == 1:
            eta = torch.cat([eta[..., :1] + eta[..., 2:] / (12 * self.scale**2), eta[..., 1:]], -1)
        return eta, self.constant(data)

    def estimate(self, stats: Tensor) -> Tensor:
        n, total, squares = stats.unbind(-1)
        n = n.clamp_min(0.0) + EMPTY
        mean = total / n
        variance = ((squares + EMPTY) / n - mean * mean).abs()  # if rounding makes it negative, it is that uncertain
        return torch.stack([self.centre + self.scale * mean, self.scale * variance.sqrt()], -1)

    def conjugate(self, stats: Tensor) -> Tensor:
        """(mean, kappa, shape, rate). Under a mixture, that of the component with the higher evidence."""
        usual = self._conjugate(stats, self.hyper["kappa"])
        if not self.outlying_kappa:
            return usual
        wide = self._conjugate(stats, self.outlying_kappa)
        ratio = (wide / usual).log()
        evidence = -ratio[..., 1] / 2 - usual[..., 2] * ratio[..., 3]
        return torch.where((evidence > self._outlying_price)[..., None], wide, usual)

    def _conjugate(self, stats: Tensor, kappa0: float) -> Tensor:
        mean0, _, shape0, rate0 = self.prior_params()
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
            floor = self._floor(params[..., :1], min(self.floor, rate0 / shape0))  # the prior itself is always allowed
            return torch.cat([params[..., :3], torch.maximum(params[..., 3:], params[..., 2:3] * floor)], -1)
        floor = self._floor((params[..., :1] - self.centre) / self.scale, self.floor)
        return torch.cat([params[..., :1], params[..., 1:].clamp_min(self.scale * floor**0.5)], -1)

    def _floor(self, mean: Tensor, usual: float) -> Any:
        """The least variance of blocks with these means. Far from the centre, rounding hides a smaller one."""
        return (VERY_LEAST_SD * mean.detach()).square().clamp_min(usual) if self.has_outliers else usual

    def natural(self, theta: Tensor) -> Tensor:
        mean, precision = (theta[..., 0] - self.centre) / self.scale, (self.scale / theta[..., 1]) ** 2
        return _coefficients(mean, precision, precision.log())

    def expected_natural(self, params: Tensor) -> Tensor:
        mean, kappa, shape, rate = params.unbind(-1)
        return _coefficients(mean, shape / rate, shape.digamma() - rate.log() - 1 / kappa)

    def divergence(self, params: Tensor) -> Tensor:
        """Under a mixture, an upper bound that is tight unless both components suit a block."""
        usual = self._divergence(params, self.hyper["kappa"])
        if not self.outlying_kappa:
            return usual
        wide = self._divergence(params, self.outlying_kappa)
        return torch.minimum(usual - math.log1p(-OUTLYING), wide - math.log(OUTLYING))

    def _divergence(self, params: Tensor, kappa0: float) -> Tensor:
        mean0, _, shape0, rate0 = self.prior_params()
        mean, kappa, shape, rate = params.unbind(-1)
        ratio = kappa0 / kappa
        of_mean = (ratio - 1 - ratio.log() + kappa0 * shape / rate * (mean - mean0) ** 2) / 2
        return of_mean + gamma_divergence(shape, rate, shape0, rate0)

    def level_prior(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """``(u, v)`` such that lowering a mean by d standard units adds ``v d - u d**2 / 2`` to its log prior."""
        precision, distance = (self.scale / theta[..., 1]) ** 2, (theta[..., 0] - self.hyper["mean"]) / self.scale
        pull = self.hyper["kappa"] * self.bayesian * precision
        if self.outlying_kappa:
            pull = torch.where(pull * distance**2 / 2 > self._outlying_price, self.outlying_kappa * precision, pull)
        return pull, pull * distance

    def level_weights(self, theta: Tensor) -> Tensor | float:
        if not self.has_outliers:
            return 1.0
        size = torch.hypot(theta[..., 0] - self.centre, theta[..., 1]) / (CLIPS[0] * self.scale)
        return size.clamp(1.0, 1e20) ** -4

    @property
    def concentration_direction(self) -> list[float]:
        return [0.0, 0.0, 1.0, 1.0]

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

    def prior(self, device: Any = None) -> Any:
        from pyrobic.families.distributions import Contaminated

        usual = super().prior(device)
        if not self.outlying_kappa:
            return usual
        mean, _, shape, rate = self.prior_params()
        wide = self.posterior(usual.loc.new_tensor([mean, self.outlying_kappa, shape, rate]))
        return Contaminated(usual, wide, OUTLYING)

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
