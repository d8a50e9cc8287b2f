"""The number of events in a window of length ``exposure``, from a Poisson process of intensity theta.

The likelihood is the density of the event times, ``n log(theta) - t theta``. It differs from that of a Poisson count
by a constant, so the two families give the same fit and different ELBOs.
"""

from __future__ import annotations

from torch import Tensor
from torch.distributions import Distribution

from pyrobic.data.data import Data
from pyrobic.families.poisson import Poisson


class PoissonProcess(Poisson):
    name = "poisson_process"

    def constant(self, data: Data) -> float:
        return 0.0

    def as_probability(self, data: Data, eta: Tensor) -> tuple[Tensor, float]:
        return eta, super().constant(data)

    @property
    def parameter_names(self) -> list[str]:
        return ["intensity"]

    def recorded(self, counts: Distribution, exposure: Tensor | None) -> Distribution:
        from pyrobic.families.distributions import EventTimes

        return EventTimes(counts, exposure)
