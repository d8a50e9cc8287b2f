"""The algebra of a block for a general family: its step 3 is Newton's method."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.families import newton
from pyrobic.families.estimators import Estimator, Moments, PointEstimate, Posterior
from pyrobic.families.levels import against_first, level_counts

if TYPE_CHECKING:
    from pyrobic.families.general import General

REACH = 16.0
"""A constrained parameter stays this near the single block's on its log or logit scale, so that it stays finite."""

TOLERANCE, COLD_TOLERANCE, WARM_TOLERANCE = 1e-7, 0.05, 1.0
"""Nats that Newton's last step may promise: in a fit; in a search; and there, when the next sweep will go on."""

LEAST_WEIGHT, ROUGH_LEAST_WEIGHT = 1e-10, 1e-5
"""Terms of less weight than this are left out of step 3: in a fit, and in a search."""


class Terms(NamedTuple):
    """Weighted cells, each assigned to a block by its number."""

    block: Tensor
    y: Tensor
    t: Tensor
    weight: Tensor


@dataclass(frozen=True)
class Numerical(Estimator["General"]):
    family: General
    rough: bool = False

    @abstractmethod
    def maximum(self, params: Tensor) -> Tensor:
        """The theta at which the objective is largest."""

    @abstractmethod
    def _unconstrained(self, params: Tensor) -> Tensor: ...

    @abstractmethod
    def _params(self, unconstrained: Tensor, curvature: Tensor) -> Tensor: ...

    def _log_prior(self, unconstrained: Tensor) -> list[Tensor]:
        return []

    def for_search(self) -> Self:
        return replace(self, rough=True)

    def eta(self, params: Tensor) -> Tensor:
        theta, family = self.maximum(params), self.family
        y, t = self._coded(theta)
        return against_first(
            family.log_likelihood(theta.unsqueeze(-1 - len(family.event_shape)), y, t).clamp_min(-1e100)
        )

    def update(self, stats: Tensor, previous: Tensor | None = None) -> Tensor:
        counts = level_counts(stats).reshape(-1, stats.shape[-1])
        rounding = 1e-13 * counts.sum(-1, keepdim=True)
        block, code = (counts > (ROUGH_LEAST_WEIGHT if self.rough else LEAST_WEIGHT) + rounding).nonzero().unbind(-1)
        y, t = self._coded(stats)
        terms = [Terms(block, y[code], t[code], counts[block, code])]
        return self.maximise(lambda: terms, stats.shape[:-1], previous, stats.device)

    def maximise(
        self,
        terms: Callable[[], Iterable[Terms]],
        shape: Sequence[int],
        previous: Tensor | None = None,
        device: Any = None,
    ) -> Tensor:
        """The best params of blocks of this shape, for these weighted cells."""
        family, transform = self.family, self.family.transform
        origin, units = torch.tensor([family.origin, family.units], dtype=torch.float64, device=device)

        def objective(point: Tensor, active: Tensor) -> Iterator[Tensor]:
            yield from self._log_prior(origin + units * point)
            for part in terms():
                kept = active[part.block].nonzero()[:, 0]
                block, y, t, weight = (values.index_select(0, kept) for values in part)
                theta = transform(origin + units * point).index_select(0, block).view(len(block), *family.event_shape)
                yield point.new_zeros(len(point)).index_add(0, block, weight * family.log_likelihood(theta, y, t))

        start = origin.new_zeros(*shape, family.n_free)
        if previous is not None:
            start = start + (self._unconstrained(previous) - origin) / units
        limit = origin.new_tensor([np.inf if real else REACH for real in family.unbounded])
        tolerance = TOLERANCE if not self.rough else COLD_TOLERANCE if previous is None else WARM_TOLERANCE
        point, curvature = newton.maximise(
            objective, start.reshape(-1, family.n_free).clamp(-limit, limit), limit, tolerance
        )
        return self._params((origin + units * point).reshape(start.shape), curvature)

    def _coded(self, like: Tensor) -> Tensor:
        """The value and the exposure of each statistic, (2, S)."""
        return like.new_tensor([self.family.coding["values"], self.family.coding["exposures"]])


class NumericalEstimate(Numerical, PointEstimate["General"]):
    def maximum(self, params: Tensor) -> Tensor:
        return params

    def _unconstrained(self, params: Tensor) -> Tensor:
        return self.family.transform.inv(self.family.as_vector(params))

    def _params(self, unconstrained: Tensor, curvature: Tensor) -> Tensor:
        return self.family.constrain(unconstrained)

    def contrasts(self, stats: Tensor, dim: int) -> Tensor:
        """In place of the many indicators, the score of each parameter under a single block."""
        origin, steps = stats.new_tensor(self.family.origin), 0.01 * stats.new_tensor(self.family.units).diag()
        scores = self.eta(self.family.constrain(origin + steps)) - self.eta(self.family.constrain(origin - steps))
        weight = torch.zeros_like(scores[:1]).index_fill_(1, torch.tensor(0, device=stats.device), 1.0)
        return torch.tensordot(torch.cat([weight, scores]), stats, ([1], [dim])).movedim(0, dim)

    def baseline_stats(self, stats: Tensor) -> Tensor:
        return level_counts(stats) @ self._coded(stats).flip(0).T

    @property
    def constraint(self) -> constraints.Constraint:
        from pyrobic.families.distributions import Parameters

        return Parameters(list(self.family.definition.parameters.values()), self.family.origin, self.family.units)


class LaplacePosterior(Numerical, Posterior["General"]):
    """(P, 1 + P), unconstrained: the mode, then the covariance's Cholesky factor."""

    @property
    def prior_params(self) -> list[list[float]]:
        return np.column_stack([self.family.hyper["mean"], np.diag(self.family.hyper["sd"])]).tolist()

    def maximum(self, params: Tensor) -> Tensor:
        return self.family.constrain(params[..., 0])

    def _unconstrained(self, params: Tensor) -> Tensor:
        return params[..., 0]

    def _log_prior(self, unconstrained: Tensor) -> list[Tensor]:
        mean, sd = unconstrained.new_tensor([self.family.hyper["mean"], self.family.hyper["sd"]])
        return [-((unconstrained - mean) / sd).square().sum(-1) / 2]

    def _params(self, unconstrained: Tensor, curvature: Tensor) -> Tensor:
        # Measured in prior standard deviations, the posterior is at least as narrow as the prior.
        sd, units = curvature.new_tensor([self.family.hyper["sd"], self.family.units])
        sizes, axes = torch.linalg.eigh(curvature * (sd / units) * (sd / units)[:, None])
        root = torch.linalg.qr((axes / sizes.clamp_min(1.0).sqrt()[:, None]).mT).R.mT
        root = sd[:, None] * root * root.diagonal(dim1=-2, dim2=-1).sign()[:, None]
        return torch.cat([unconstrained[..., None], root.reshape(*unconstrained.shape, -1)], -1)

    def divergence(self, params: Tensor) -> Tensor:
        """With the log-likelihood taken at the mode, this makes a block's value Laplace's estimate of its evidence."""
        narrowing = params.new_tensor(self.family.hyper["sd"]) / params[..., 1:].diagonal(dim1=-2, dim2=-1)
        return narrowing.log().sum(-1) - self._log_prior(params[..., 0])[0]

    def _at(self, params: Tensor, z: float) -> Tensor:
        """Theta with each parameter ``z`` posterior standard deviations from its mode."""
        return self.family.constrain(params[..., 0] + z * params[..., 1:].norm(dim=-1))

    def theta(self, params: Tensor) -> Tensor:
        points, weights = np.polynomial.hermite_e.hermegauss(21)
        return torch.stack([self._at(params, z) for z in points], -1) @ params.new_tensor(weights / weights.sum())

    def quantile(self, params: Tensor, probability: float) -> np.ndarray:
        return self._at(params, NormalDist().inv_cdf(probability)).numpy()

    def predictive(self, params: Tensor, exposure: Tensor | None, margins: Sequence[Moments]) -> Distribution:
        return self.family.point.predictive(self.maximum(params), exposure, margins)

    def distribution(self, params: Tensor) -> Any:
        from pyrobic.families.distributions import Laplace

        return Laplace(params[..., 0], params[..., 1:], self.family.point.constraint)

    @property
    def constraint(self) -> constraints.Constraint:
        from pyrobic.families.distributions import ModeAndRoot

        return ModeAndRoot(self.family.origin, self.family.units)
