"""The Dirichlet algebra that the class proportions and the families with levels share."""

from __future__ import annotations

import torch
from torch import Tensor


def expected_log(concentration: Tensor) -> Tensor:
    """E log p, along the last dimension."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()


def log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def divergence(concentration: Tensor, prior: Tensor) -> Tensor:
    """KL(Dirichlet(concentration) || Dirichlet(prior))."""
    shift = torch.linalg.vecdot(concentration - prior, expected_log(concentration))
    return shift + log_beta(prior) - log_beta(concentration)


def normalise(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True)
