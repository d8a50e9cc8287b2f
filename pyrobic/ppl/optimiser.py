"""The optimiser of ``method="svi"``: Adam, with a step size for each coordinate, and averaging."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor

from pyrobic.ppl.guide import MeanFieldGuide

DRIFT, GROWTH, LEAST_RATE = 0.6, 2.0, 1e-4
"""Over n steps, noise alone moves a coordinate about sqrt(n) step sizes. The step size is multiplied by the distance
moved over ``DRIFT`` times that, but by at most ``GROWTH`` either way, and stays above this share of the first."""


class Coordinates:
    """Directions in which a parameter moves. Adam sees only ``step``, and takes it at unit step size."""

    def __init__(self, parameter: Tensor, rate: float, direction: Tensor | None = None) -> None:
        """Each entry is a coordinate, unless those along the last dimension move together in a ``direction``."""
        self.parameter, self.first_rate, self.direction = parameter, rate, 1.0 if direction is None else direction
        self.step = torch.zeros_like(parameter if direction is None else parameter[..., :1])
        self.moved, self.rate = torch.zeros_like(self.step), torch.full_like(self.step, rate)

    def project(self) -> None:
        gradient = self.parameter.grad
        self.step.grad = None if gradient is None else (gradient * self.direction).sum_to_size(self.step.shape)

    def move(self) -> None:
        self.parameter.add_(self.step * self.rate * self.direction)
        self.moved += self.step
        self.step.zero_()

    def adapt(self, n_steps: int) -> None:
        factor = (self.moved.abs() / (DRIFT * n_steps**0.5)).clamp(1 / GROWTH, GROWTH)
        self.rate = (self.rate * factor).clamp(LEAST_RATE * self.first_rate, self.first_rate)
        self.moved.zero_()


class GuideAdam(PyroOptim):
    """The memberships' logits get a first step size of their own, and are kept from saturating."""

    def __init__(self, guide: MeanFieldGuide, rate: float, logit_rate: float, least_logit: float) -> None:
        # A short memory and no epsilon to speak of: the gradient of a logit changes by orders of magnitude.
        settings: dict[str, Any] = {"lr": 1.0, "betas": (0.7, 0.95), "eps": 1e-16}
        super().__init__(torch.optim.Adam, settings)
        self.logits, self.least_logit = [guide.logits1_unconstrained, guide.logits2_unconstrained], least_logit
        self.sums = {p: torch.zeros_like(p) for p in (*guide.model.parameters(), *guide.parameters())}
        self.guide, self.n_steps = guide, 0
        self.coordinates = [Coordinates(p, logit_rate if p in set(self.logits) else rate) for p in self.sums]
        self.coordinates += [Coordinates(p, rate, p.new_tensor(direction)) for p, direction in _concentrations(guide)]
        self.adam = torch.optim.Adam([one.step for one in self.coordinates], foreach=True, **settings)

    @torch.no_grad()
    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        for param in params:  # a draw from a very vague posterior can underflow, and then says nothing
            if param.grad is not None:
                param.grad.nan_to_num_(0.0, 0.0, 0.0)
        for one in self.coordinates:
            one.project()
        self.adam.step()
        for one in self.coordinates:
            one.move()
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
            one.adapt(self.n_steps)
        self.n_steps = 0

    @torch.no_grad()
    def move_level(self, mode: int, move: Tensor) -> None:
        """Move each class's level (J,), in unconstrained units, from its blocks to its margins."""
        model, guide = self.guide.model, self.guide
        theta = guide.theta_posterior_unconstrained if model.family.bayesian else model.theta_unconstrained
        getattr(guide, f"margin{mode + 1}_unconstrained")[0] += move[:, None]
        theta.view(*model.n_classes, -1)[..., 0] += model.family.level_direction * move.unsqueeze(1 - mode)

    @torch.no_grad()
    def bound_logits(self, least: float) -> None:
        for logits in self.logits:
            logits.sub_(logits.amax(-1, keepdim=True)).clamp_min_(least)


def _concentrations(guide: Any) -> list[tuple[Tensor, list[float]]]:
    """The directions that narrow a posterior and keep its mean. They lie in a ravine, which Adam cannot follow."""
    family = guide.model.family
    if guide.auto is not None or not (family.bayesian and family.conjugate_prior):
        return []
    pis = [(pi, [1.0]) for pi in (guide.pi1_posterior_unconstrained, guide.pi2_posterior_unconstrained)]
    return [(guide.theta_posterior_unconstrained, family.concentration_direction), *pis]
