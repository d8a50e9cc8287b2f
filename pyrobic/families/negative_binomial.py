"""Overdispersed counts, by the general route.

A cell has mean ``m = exposure * mean`` and variance ``m + dispersion * m**2``.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.data.data import Data
from pyrobic.families.general import Family, General
from pyrobic.families.poisson import Poisson, as_counts

LEAST_DISPERSION = 1e-7
"""Nearer to the Poisson than this, the log-gamma terms cancel to rounding noise."""


class MeanAndDispersion(Family):
    parameters: ClassVar[Mapping[str, Any]] = {"mean": constraints.positive, "dispersion": constraints.positive}
    takes_exposure = True

    def distribution(self, mean: Tensor, dispersion: Tensor, exposure: Tensor) -> Distribution:
        import pyro.distributions as dist

        dispersion = dispersion.clamp_min(LEAST_DISPERSION)
        return dist.NegativeBinomial(1 / dispersion, logits=(mean * dispersion * exposure).log(), validate_args=False)


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(General):
    name = "negative_binomial"
    discrete = True
    relative = Poisson
    definition: Family = field(default_factory=MeanAndDispersion, compare=False)

    def encode(self, data: Data) -> Data:
        return as_counts(data, self.name)

    def adapt(self, data: Data) -> Self:
        # A single block's dispersion includes the differences between blocks, so each block's own is smaller. With
        # as wide a prior as the mean's, a block of zeros would be put down to dispersion and not to a small mean.
        family = super().adapt(data)
        mean, sd = family.hyper["mean"], family.hyper["sd"]
        return family.with_prior({"mean": [mean[0], mean[1] - 2.0], "sd": [sd[0], 1.5]})
