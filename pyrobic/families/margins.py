"""Margins: a factor or an offset for each row or column, which takes out its overall level.

A line's margin has one variational factor for each class that the line might be in, ``q(margin | z)``. The update of
phi can then integrate the margin out, so a line changes class without first having to change its level.

A margin acts linearly on the statistics of its line's cells: ``T' = sum_p coefficients[p] * mixing[p] @ T``. That is
all that the sweep needs. ``q`` has shape (..., Q, classes, lines), with the mean first.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrobic.data.storage import Products

MARGIN_SITES = ("row_margin", "col_margin")

MEAN_COST, WORST_COST = 0.25, 3.0
"""The prior is the narrowest that costs the average line, and the most extreme one, at most this many nats.

That is wide enough that splitting lines by level alone gains nothing, yet it shrinks a barely observed line.
"""

MAX_PRECISION = 1e6
"""Reached when all levels are equal, where the margins then stay."""

ROUNDS = 30
"""The most alternations between rows and columns in the first estimate of the levels."""


class Margin(ABC):
    """The margins of one mode. ``totals`` (S, lines) holds each line's summed statistics."""

    mixing: ClassVar[list[list[list[float]]]]
    neutral: ClassVar[float]
    fitted: ClassVar[bool] = True  # whether the sweep updates them
    constraint: ClassVar[constraints.Constraint] = constraints.positive

    def __init__(self, family: Any, totals: Tensor, precision: float, overall: float) -> None:
        self.family, self.totals = family, totals
        self.precision = precision  # of the prior
        self.overall = overall  # the level of a cell whose margins are neutral

    def for_lines(self, totals: Tensor) -> Margin:
        """The same prior, for other lines."""
        return type(self)(self.family, totals, self.precision, self.overall)

    @classmethod
    def estimate(cls, family: Any, ones: list[Tensor], modes: list[int], products: Products) -> Margins:
        """The margins of ``modes``, estimated in the model with a single block."""
        totals = [products(mode, ones[1 - mode][None])[0] for mode in (0, 1)]
        overall = float(totals[0][1].sum() / totals[0][0].sum())
        levels, others = [one * cls.neutral for one in ones], list(ones)
        for _ in range(ROUNDS if len(modes) > 1 else 1):
            before = levels[modes[-1]]
            for mode in modes:
                others[mode] = products(mode, levels[1 - mode][None])[0, 0]
                levels[mode] = cls.rough_levels(totals[mode], others[mode], overall)
            if torch.allclose(before, levels[modes[-1]], rtol=1e-2, atol=1e-3):
                break
        found = {}
        for mode in modes:
            costs = cls.cost(levels[mode][totals[mode][0] > 0])
            precision = 1 / max(float(costs.mean()) / MEAN_COST, float(costs.max()) / WORST_COST, 1 / MAX_PRECISION)
            margin = cls(family, totals[mode], precision, overall)
            found[mode] = (margin, margin.start(others[mode]))
        return found

    @staticmethod
    @abstractmethod
    def rough_levels(totals: Tensor, others: Tensor, overall: float) -> Tensor:
        """Lightly shrunk levels, given each line's weighted sum of the other mode's levels."""

    @staticmethod
    @abstractmethod
    def cost(levels: Tensor) -> Tensor:
        """What a prior of unit precision charges for each level."""

    @abstractmethod
    def start(self, others: Tensor) -> Tensor:
        """``q`` under a single block, given each line's weighted sum of the other mode's levels."""

    @abstractmethod
    def coefficients(self, q: Tensor) -> Tensor:
        """(..., P, classes, lines)."""

    @abstractmethod
    def update(self, gains: Tensor) -> Tensor:
        """The best ``q``, where the expected log-likelihood is ``sum_p coefficients[p] * gains[p]``."""

    @abstractmethod
    def bonus(self, q: Tensor) -> Tensor:
        """The rest of a line's ELBO in each class: its prior, its entropy, and likelihood outside the blocks."""

    @abstractmethod
    def best_move(self, size: Tensor, total: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """How much level to move from each class's blocks to its margins, which leaves the likelihood as it is.

        Only the priors care, so coordinate ascent would take thousands of sweeps along this ridge. The arguments
        are each class's size, the sum of its margins, and the family's ``level_prior`` summed over its blocks.
        """

    @abstractmethod
    def random_move(self, size: Tensor, total: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """A move along the same ridge that leaves the posterior as it is."""

    @abstractmethod
    def levelling_move(self, stats: Tensor, target: Tensor, size: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        """The move that brings each class's blocks (J, L, S) to the level of ``target``, and its gain in ``bonus``."""

    @abstractmethod
    def moved(self, q: Tensor, move: Tensor) -> Tensor: ...

    @abstractmethod
    def moments(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance in the data's units, (..., classes, lines)."""

    @abstractmethod
    def prior(self) -> Any:
        """The Pyro distribution of one line's margin."""

    @abstractmethod
    def posterior(self, mean: Tensor, variance: Tensor) -> Any: ...

    @staticmethod
    @abstractmethod
    def apply(theta: Tensor, exposure: Tensor | None, level: Tensor) -> tuple[Tensor, Tensor | None]:
        """A cell's theta and exposure once a margin acts on it."""

    def without(self, theta: Tensor, level: Tensor) -> Tensor:
        """Theta once it has given up ``level`` to margins that are fitted."""
        return self.apply(theta, None, self.inverse(level))[0]

    @staticmethod
    @abstractmethod
    def combined(first: Tensor, second: Tensor) -> Tensor:
        """The one margin that acts as these two do together."""

    @staticmethod
    @abstractmethod
    def inverse(level: Tensor) -> Tensor:
        """The margin that undoes this one."""

    @staticmethod
    @abstractmethod
    def class_levels(weights: Tensor, means: Tensor, modes: list[int]) -> list[Tensor]:
        """The level of each class on both sides that best explains a table of means. Only ``modes`` have one."""

    @abstractmethod
    def certain(self, level: Tensor) -> Tensor:
        """The ``q`` of margins that are known to be ``level`` (..., J, lines), in standard units."""

    @staticmethod
    def unconstrained(level: Tensor) -> Tensor:
        """A margin on the scale on which margins add up."""
        return level

    @property
    def unit(self) -> float:
        """One standard unit, in the data's units."""
        return 1.0

    def outside_blocks(self, level: Tensor, totals: Tensor) -> Tensor:
        """The log-likelihood that such margins add outside the blocks."""
        return torch.zeros_like(level)

    @staticmethod
    @abstractmethod
    def level_only(stats: Tensor) -> tuple[Tensor, Tensor]:
        """How much blocks (classes, other classes, S) differ between classes: in all, and beyond their level."""

    def _scalar(self, value: float) -> Tensor:
        return self.totals.new_tensor(value)


Margins = dict[int, tuple[Margin, Tensor]]
"""For each mode that has margins, those margins and their ``q`` under a single block."""
