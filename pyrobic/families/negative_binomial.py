"""Overdispersed counts, by the general route.

A cell has mean ``m = exposure * mean`` and variance ``m + dispersion * m**2``.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.data.data import Data
from pyrobic.families.general import Family
from pyrobic.families.poisson import check_counts

LEAST_DISPERSION = 1e-7
"""Nearer to the Poisson than this, the log-gamma terms cancel to rounding noise."""


class NegativeBinomial(Family):
    name = "negative_binomial"
    parameters: ClassVar[Mapping[str, Any]] = {"mean": constraints.positive, "dispersion": constraints.positive}
    takes_exposure = True

    def distribution(self, mean: Tensor, dispersion: Tensor, exposure: Tensor) -> Distribution:
        import pyro.distributions as dist

        dispersion = dispersion.clamp_min(LEAST_DISPERSION)
        return dist.NegativeBinomial(1 / dispersion, logits=(mean * dispersion * exposure).log(), validate_args=False)

    def check_support(self, data: Data) -> None:
        check_counts(data, self.name)
