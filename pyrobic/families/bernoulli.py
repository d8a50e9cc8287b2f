"""Cells that are 0 or 1. Theta is the probability of 1, with a Beta prior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.data.data import Data
from pyrobic.families.base import EDGE, Level
from pyrobic.families.levels import LevelsFamily, against_first


class Bernoulli(LevelsFamily):
    name = "bernoulli"
    words: ClassVar[Mapping[str, float]] = {
        **dict.fromkeys(["yes", "y", "true", "t"], 1.0),
        **dict.fromkeys(["no", "n", "false", "f"], 0.0),
    }

    def check_support(self, data: Data) -> None:
        profile = data.profile()
        if profile.not_counts or profile.above_one:
            data.require(lambda y: (y != 0) & (y != 1) & (y == y), "the bernoulli family needs 0 or 1")

    def adapt(self, data: Data) -> dict[str, Any]:
        return {"a": 1.0, "b": 1.0}

    def prior_params(self) -> list[float]:
        return [self.hyper["b"], self.hyper["a"]]

    def from_probabilities(self, probabilities: Tensor) -> Tensor:
        return probabilities[..., 1]

    def natural(self, theta: Tensor) -> Tensor:
        return against_first(torch.stack([(-theta).log1p(), theta.log()], -1))

    def clamp(self, params: Tensor) -> Tensor:
        return params if self.bayesian else params.clamp(EDGE / 2, 1 - EDGE / 2)

    @property
    def parameter_names(self) -> list[str]:
        return ["probability"]

    def predictive(self, params: Tensor, exposure: Tensor | None, levels: Sequence[Level]) -> Distribution:
        return torch.distributions.Bernoulli(self.theta(params))

    def likelihood(self, theta: Tensor, exposure: Tensor | None = None) -> Distribution:
        import pyro.distributions as dist

        return dist.Bernoulli(theta)

    def posterior(self, params: Tensor) -> Any:
        import pyro.distributions as dist

        return dist.Beta(params[..., 1], params[..., 0])

    @property
    def theta_constraint(self) -> constraints.Constraint:
        return constraints.unit_interval
