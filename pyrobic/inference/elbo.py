"""The ELBO, with every constant, and the ICL."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pyrobic.families import dirichlet
from pyrobic.families.problem import Problem
from pyrobic.inference.state import State, log_proportions


def entropy(phi: Tensor) -> Tensor:
    """Each class's part of the entropy of the memberships."""
    return -torch.linalg.vecdot(phi, phi.clamp_min(1e-300).log_())


def elbo(problem: Problem, state: State) -> Tensor:
    """The ELBO at any memberships, theta and pi."""
    family = problem.family
    total = family.value(state.stats, state.params, state.eta).sum((-2, -1)) + (problem.constant + state.residual)
    for mode, side in zip(problem.modes, state.sides, strict=True):
        labels = side.phi.sum(-1) * log_proportions(side.pi, family.bayesian) + entropy(side.phi)
        total = total + (labels + mode.bonus(*side.members)).sum(-1)
        if family.bayesian:
            total = total - dirichlet.divergence(side.pi, side.prior)
    return total


def icl(problem: Problem, state: State) -> Tensor:
    """The asymptotic ICL: the expected complete log-likelihood at its maximum, less BIC's price for theta and pi."""
    total = problem.family.as_point().best_value(state.stats).sum((-2, -1)) + (problem.constant + state.residual)
    counts = [side.present.sum(-1, dtype=torch.float64) for side in state.sides]
    for mode, side, count in zip(problem.modes, state.sides, counts, strict=True):
        sizes = side.phi.sum(-1)
        total = total + (torch.xlogy(sizes, sizes / mode.size) + mode.bonus(*side.members)).sum(-1)
        total = total - (count - 1) * math.log(mode.size) / 2
    return total - counts[0] * counts[1] * icl_block_price(problem)


def icl_block_price(problem: Problem) -> float:
    return problem.family.n_free * math.log(problem.data.n_observed) / 2
