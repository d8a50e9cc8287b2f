"""The state of a run. Any leading dimension holds a batch of runs, which then advance together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyrobic.families import dirichlet
from pyrobic.families.problem import Problem

ABSENT = 1e-300
"""The prior concentration of a class that only pads a run to the size of its batch.

Its log-probability is then about -1e300, so it gains no member and adds nothing to the ELBO.
"""


class Members(NamedTuple):
    """What is believed of each line of one mode."""

    phi: Tensor  # (..., J, lines)
    q: Tensor | None = None  # (..., Q, J, lines), the margins

    def select(self, classes: Any) -> Members:
        return Members(self.phi[..., classes, :], None if self.q is None else self.q[..., classes, :])

    def take(self, lines: Any) -> Members:
        return Members(self.phi[..., lines], None if self.q is None else self.q[..., lines])

    def to(self, device: torch.device) -> Members:
        return Members(self.phi.to(device), None if self.q is None else self.q.to(device))


class Side(NamedTuple):
    """One mode's members and class proportions."""

    members: Members
    pi: Tensor  # (..., J): the proportions, or under a prior their Dirichlet concentration
    prior: Tensor  # (..., J): the prior's concentration

    @property
    def phi(self) -> Tensor:
        return self.members.phi

    @property
    def present(self) -> Tensor:
        return self.prior > ABSENT


class State(NamedTuple):
    sides: tuple[Side, Side]
    params: Tensor  # (..., J1, J2, ...): theta, or its posterior
    eta: Tensor  # (..., J1, J2, S)
    stats: Tensor  # (..., J1, J2, S)
    residual: float = 0.0  # the log-likelihood that the statistics miss, where a family's are not exact

    @property
    def members(self) -> tuple[Members, Members]:
        return self.sides[0].members, self.sides[1].members

    @property
    def n_classes(self) -> tuple[int, int]:
        return self.stats.shape[-3], self.stats.shape[-2]

    def with_side(self, mode: int, side: Side) -> State:
        return self._replace(sides=(self.sides[0], side) if mode else (side, self.sides[1]))

    def map(self, function: Callable[[Tensor], Tensor]) -> State:
        """Apply ``function`` to every array."""
        rows, cols = (
            Side(Members(function(phi), None if q is None else function(q)), function(pi), function(prior))
            for (phi, q), pi, prior in self.sides
        )
        return State((rows, cols), function(self.params), function(self.eta), function(self.stats), self.residual)

    def select(self, rows: Tensor, cols: Tensor) -> State:
        """A single run's state with these classes, in this order."""
        first, second = (
            Side(side.members.select(classes), side.pi[classes], side.prior[classes])
            for side, classes in zip(self.sides, (rows, cols), strict=True)
        )
        params, eta, stats = (blocks[rows][:, cols] for blocks in (self.params, self.eta, self.stats))
        return State((first, second), params, eta, stats, self.residual)

    def run(self, index: int) -> State:
        """One run of a batch, without its padding."""
        state = self.map(lambda array: array[index])
        return state.select(*(side.present.nonzero()[:, 0] for side in state.sides))


def facing(mode: int, blocks: Tensor) -> Tensor:
    """Turn (..., J1, J2, S) so that the classes of ``mode`` come first, or turn it back."""
    return blocks.transpose(-3, -2) if mode else blocks


def make_side(problem: Problem, members: Members, prior: Tensor | None = None) -> Side:
    """Step 3 for pi."""
    pi = problem.proportions(members.phi, prior)
    return Side(members, pi, torch.full_like(pi, problem.pi_prior) if prior is None else prior)


def log_proportions(pi: Tensor, bayesian: bool) -> Tensor:
    """E log pi."""
    return dirichlet.expected_log(pi) if bayesian else pi.log().clamp_min(-1 / ABSENT)


def stack_sides(problem: Problem, runs: Sequence[Members]) -> Side:
    """One mode of several runs as a batch, padded to the largest class count."""
    counts = [len(members.phi) for members in runs]
    most = max(counts)
    phi = torch.stack([pad(members.phi, (0, 0, 0, most - len(members.phi))) for members in runs])
    margins = [m.q[:, [*range(len(m.phi))] + [0] * (most - len(m.phi))] for m in runs if m.q is not None]
    prior = phi.new_tensor([[problem.pi_prior] * count + [ABSENT] * (most - count) for count in counts])
    return make_side(problem, Members(phi, torch.stack(margins) if margins else None), prior)
