"""An axis: a set of lines, rows or columns, that fall into classes. Axis 0 holds the rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pyrobic.families import dirichlet
from pyrobic.model.state import ABSENT, AxisState, Members


@dataclass(frozen=True)
class ClassPrior:
    """The class proportions as a point estimate: ``pi`` holds them, and ``concentration`` is not used."""

    concentration: float = 1.0

    def update(self, phi: Tensor, prior: Tensor | float) -> Tensor:
        """Step 3 for pi."""
        return phi.mean(-1)

    def expected_log(self, pi: Tensor) -> Tensor:
        return pi.log().clamp_min(-1 / ABSENT)

    def divergence(self, pi: Tensor, prior: Tensor) -> Tensor | float:
        return 0.0

    def of_class(self, sizes: Tensor, n_lines: int) -> Tensor:
        """The part of the ELBO, after step 3, that belongs to each class of this size."""
        return torch.xlogy(sizes, sizes / n_lines)

    def price(self, count: int, n_lines: int) -> float:
        """What going from ``count`` classes to one more costs, beyond ``of_class``."""
        return 0.0


class DirichletPrior(ClassPrior):
    """``pi`` holds the concentration of the posterior."""

    def update(self, phi: Tensor, prior: Tensor | float) -> Tensor:
        return phi.sum(-1) + prior

    def expected_log(self, pi: Tensor) -> Tensor:
        return dirichlet.expected_log(pi)

    def divergence(self, pi: Tensor, prior: Tensor) -> Tensor:
        return dirichlet.divergence(pi, prior)

    def of_class(self, sizes: Tensor, n_lines: int) -> Tensor:
        return (sizes + self.concentration).lgamma() - math.lgamma(self.concentration)

    def price(self, count: int, n_lines: int) -> float:
        totals = (n * self.concentration for n in (count, count + 1))
        fewer, more = (math.lgamma(total + n_lines) - math.lgamma(total) for total in totals)
        return more - fewer


@dataclass(frozen=True)
class Axis:
    size: int
    prior: ClassPrior
    known: Tensor | None = None  # each line's given class, or -1

    def take(self, lines: Tensor) -> Self:
        return replace(self, size=len(lines), known=None if self.known is None else self.known[lines])

    def cpu(self) -> Self:
        return replace(self, known=None if self.known is None else self.known.cpu())

    def pin(self, logits: Tensor) -> Tensor:
        """Rule out every class but the given one, where one is given."""
        if self.known is None:
            return logits
        given = torch.arange(logits.shape[-2], device=logits.device)[:, None] == self.known
        return torch.where(self.known < 0, logits, torch.where(given, 0.0, -torch.inf))

    def state(self, members: Members, prior: Tensor | None = None) -> AxisState:
        """The members with their class proportions. ``prior`` marks the classes that only pad a batch."""
        pi = self.prior.update(members.phi, self.prior.concentration if prior is None else prior)
        return AxisState(members, pi, torch.full_like(pi, self.prior.concentration) if prior is None else prior)
