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
from pyrobic.families.poisson import Poisson, check_counts

LEAST_DISPERSION = 1e-7
"""Nearer to the Poisson than this, the log-gamma terms cancel to rounding noise."""


class NegativeBinomial(Family):
    name = "negative_binomial"
    parameters: ClassVar[Mapping[str, Any]] = {"mean": constraints.positive, "dispersion": constraints.positive}
    takes_exposure = True
    relative = Poisson

    def distribution(self, mean: Tensor, dispersion: Tensor, exposure: Tensor) -> Distribution:
        import pyro.distributions as dist

        dispersion = dispersion.clamp_min(LEAST_DISPERSION)
        return dist.NegativeBinomial(1 / dispersion, logits=(mean * dispersion * exposure).log(), validate_args=False)

    def adapt(self, data: Data) -> dict[str, Any]:
        # A single block's dispersion includes the differences between blocks, so each block's own is smaller. With
        # as wide a prior as the mean's, a block of zeros would be put down to dispersion and not to a small mean.
        weak = super().adapt(data)
        return {"mean": [weak["mean"][0], weak["mean"][1] - 2.0], "sd": [weak["sd"][0], 1.5]}

    def check_support(self, data: Data) -> None:
        check_counts(data, self.name)
