"""The work that a fit does: passes over the data, seconds, and the ELBO along the way."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, SupportsFloat


class Reading(NamedTuple):
    seconds: float
    passes: float
    elbo: float


class Meter:
    """A pass is one product with the whole matrix. ``listener`` hears of all work, to show progress."""

    def __init__(self) -> None:
        self.listener: Callable[[float], object] | None = None
        self.reset()

    def reset(self) -> None:
        self.passes = 0.0
        self.readings: list[Reading] = []
        self._started = time.perf_counter()

    def count(self, passes: float) -> None:
        self.passes += passes
        if self.listener is not None:
            self.listener(passes)

    def observe(self, elbo: Callable[[], SupportsFloat]) -> float:
        """Evaluate and note the ELBO. The work that this takes is left out of all readings."""
        paused, passes = time.perf_counter(), self.passes
        value = float(elbo())
        self.readings.append(Reading(paused - self._started, passes, value))
        self.passes = passes
        self._started += time.perf_counter() - paused
        return value
