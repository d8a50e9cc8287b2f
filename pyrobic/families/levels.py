"""What the Bernoulli and categorical families share: counts of levels under a Dirichlet prior."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from pyrobic.families import dirichlet
from pyrobic.families.base import EDGE, EMPTY, ConjugateFamily, on_device, tails


class LevelsFamily(ConjugateFamily):
    """The statistics are the indicators of all levels but the first, whose count is what the weight leaves."""

    @abstractmethod
    def from_probabilities(self, probabilities: Tensor) -> Tensor:
        """Theta, given the probabilities of all levels."""

    def estimate(self, stats: Tensor) -> Tensor:
        shares = dirichlet.normalise(level_counts(stats) + EMPTY)
        return self.from_probabilities(dirichlet.normalise(shares.clamp_min(EDGE)))

    def conjugate(self, stats: Tensor) -> Tensor:
        return level_counts(stats).add_(on_device(tuple(self.prior_params()), stats.device))

    def expected_natural(self, params: Tensor) -> Tensor:
        return against_first(dirichlet.expected_log(params))

    def divergence(self, params: Tensor) -> Tensor:
        return dirichlet.divergence(params, on_device(tuple(self.prior_params()), params.device))

    def posterior_mean(self, params: Tensor) -> Tensor:
        return self.from_probabilities(dirichlet.normalise(params))

    def interval(self, params: Tensor, mass: float) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import betaincinv

        others = (params.sum(-1, keepdim=True) - params).clamp_min(EDGE)
        low, high = (torch.from_numpy(betaincinv(params.numpy(), others.numpy(), q)) for q in tails(mass))
        return self.from_probabilities(low).numpy(), self.from_probabilities(high).numpy()


def level_counts(stats: Tensor) -> Tensor:
    """The count of every level, the first included."""
    counts = stats.clone()
    counts[..., 0].sub_(stats[..., 1:].sum(-1))
    return counts.clamp_min_(0.0)


def against_first(log_probabilities: Tensor) -> Tensor:
    """The coefficients of the weight and of the indicators."""
    first = log_probabilities[..., :1]
    return torch.cat([first, log_probabilities[..., 1:] - first], -1)
