"""When a stochastic method should take smaller steps, and when it should stop."""

from __future__ import annotations

import math

STALLS = 6
"""A run has converged once the ELBO has stalled this many times, each time at a smaller step size."""


class Schedule:
    """Steps stay large while the ELBO rises. Once their noise hides the rise, they must shrink."""

    def __init__(self, least_gain: float) -> None:
        self.least_gain, self.stalls = least_gain, 0
        self._recent = [-math.inf, -math.inf]

    @property
    def converged(self) -> bool:
        return self.stalls >= STALLS

    def stalled(self, elbo: float) -> bool:
        """Note the latest ELBO. It has stalled if it beats neither of the two before it."""
        if not math.isfinite(elbo):
            raise FloatingPointError("the ELBO is no longer a number: try a smaller step_size")
        stalled = self.least_gain > 0 and elbo < min(self._recent) + self.least_gain
        self._recent = [elbo, -math.inf] if stalled else [elbo, self._recent[0]]
        self.stalls += stalled
        return stalled
