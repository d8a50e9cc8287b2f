"""The optimiser of ``method="svi"``: Adam, with a step size for each coordinate, and averaging."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor

from pyrobic.ppl.guide import MeanFieldGuide

DRIFT, GROWTH, LEAST_RATE = 1.4, 2.0, 1e-4
"""A coordinate drifts if the sum of a round's steps exceeds ``DRIFT`` times the root of their summed squares.

Its step size is multiplied by that ratio, by at most ``GROWTH`` either way, and stays above this share of the largest.
"""

MOMENTUM, MEMORY, EPSILON = 0.7, 0.95, 1e-16
"""Adam's constants. The memory is short and epsilon tiny, since a logit's gradient changes by orders of magnitude."""


class Coordinates:
    """Adam on one parameter. Each entry is a coordinate, or those along the last dimension share a ``direction``."""

    def __init__(self, parameter: Tensor, rate: float, direction: Tensor | None = None) -> None:
        self.parameter, self.most_rate, self.direction = parameter, rate, 1.0 if direction is None else direction
        self.rate = torch.full_like(parameter if direction is None else parameter[..., :1], rate)
        self.mean, self.square, self.moved, self.spread = (torch.zeros_like(self.rate) for _ in range(4))
        self.count = 0

    def step(self) -> None:
        if self.parameter.grad is None:
            return
        gradient, self.count = (self.parameter.grad * self.direction).sum_to_size(self.rate.shape), self.count + 1
        mean = self.mean.lerp_(gradient, 1 - MOMENTUM) / (1 - MOMENTUM**self.count)
        square = self.square.lerp_(gradient * gradient, 1 - MEMORY) / (1 - MEMORY**self.count)
        step = mean.div_(square.sqrt_().add_(EPSILON))
        self.moved += step
        self.spread.addcmul_(step, step)
        self.parameter.sub_(step.mul_(self.rate) * self.direction)

    def adapt(self) -> None:
        factor = (self.moved.abs() / (DRIFT * self.spread.sqrt())).nan_to_num(1.0).clamp(1 / GROWTH, GROWTH)
        self.rate = (self.rate * factor).clamp(LEAST_RATE * self.most_rate, self.most_rate)
        self.moved.zero_()
        self.spread.zero_()


class GuideAdam(PyroOptim):
    """The memberships' logits get a first step size of their own, and are kept from saturating."""

    def __init__(
        self, guide: MeanFieldGuide, rate: float, logit_rate: float, least_logit: float, depths: list[Tensor]
    ) -> None:
        """``depths`` lower the bound on each logit of each mode."""
        super().__init__(torch.optim.Adam, {})  # Pyro's SVI asks only for the type
        self.logits, self.least_logit = [guide.logits1_unconstrained, guide.logits2_unconstrained], least_logit
        self.sums = {p: torch.zeros_like(p) for p in (*guide.model.parameters(), *guide.parameters())}
        self.guide, self.depths, self.n_steps = guide, depths, 0
        self.coordinates = [Coordinates(p, logit_rate if p in set(self.logits) else rate) for p in self.sums]
        self.coordinates += [Coordinates(p, rate, p.new_tensor(direction)) for p, direction in _concentrations(guide)]

    @torch.no_grad()
    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        for param in params:  # a draw from a very vague posterior can underflow, and then says nothing
            if param.grad is not None:
                param.grad.nan_to_num_(0.0, 0.0, 0.0)
        for one in self.coordinates:
            one.step()
        self.bound_logits(self.least_logit)
        for parameter, total in self.sums.items():
            total += parameter
        self.n_steps += 1

    @torch.no_grad()
    def end_round(self) -> None:
        """Set the parameters to their mean over the round's steps, which has less noise, and adapt the step sizes."""
        for parameter, total in self.sums.items():
            parameter.copy_(total / self.n_steps)
            total.zero_()
        for one in self.coordinates:
            one.adapt()
        self.n_steps = 0

    def slow_down(self, factor: float) -> None:
        """Lower the largest step size, so that a coordinate whose gradient is all noise cannot wander off."""
        for one in self.coordinates:
            one.most_rate *= factor

    @torch.no_grad()
    def move_level(self, mode: int, move: Tensor) -> None:
        """Move each class's level (J,), in unconstrained units, from its blocks to its margins."""
        model, guide = self.guide.model, self.guide
        theta = guide.theta_posterior_unconstrained if model.family.bayesian else model.theta_unconstrained
        getattr(guide, f"margin{mode + 1}_unconstrained")[0] += move[:, None]
        theta.view(*model.n_classes, -1)[..., 0] += model.family.level_direction * move.unsqueeze(1 - mode)

    @torch.no_grad()
    def bound_logits(self, least: float) -> None:
        for logits, depth in zip(self.logits, self.depths, strict=True):
            logits.sub_(logits.amax(-1, keepdim=True)).clamp_min_(least - depth)


def _concentrations(guide: Any) -> list[tuple[Tensor, list[float]]]:
    """The directions that narrow a posterior and keep its mean. They lie in a ravine, which Adam cannot follow."""
    family = guide.model.family
    if guide.auto is not None or not (family.bayesian and family.conjugate_prior):
        return []
    pis = [(pi, [1.0]) for pi in (guide.pi1_posterior_unconstrained, guide.pi2_posterior_unconstrained)]
    return [(guide.theta_posterior_unconstrained, family.concentration_direction), *pis]
