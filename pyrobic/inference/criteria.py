"""What the search maximises, both for whole runs and split into each class's part, for predicting a move's gain."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pyrobic.families.problem import Problem
from pyrobic.inference.elbo import elbo, icl, icl_block_price
from pyrobic.inference.state import State


class Criterion:
    """The ELBO."""

    name = "elbo"
    entropy_weight = 1.0

    def __init__(self, problem: Problem) -> None:
        self.problem, self.family = problem, problem.family

    def score(self, state: State, bound: Tensor | None = None) -> Tensor:
        """``bound`` is the state's ELBO, if that is known."""
        return elbo(self.problem, state) if bound is None else bound

    def of_class(self, mode: int, stats: Tensor, sizes: Tensor) -> Tensor:
        """The part that belongs to each class with these blocks (..., L, S) and this size, but for its entropy."""
        blocks = self.family.best_value(stats).sum(-1)
        if self.family.bayesian:
            return blocks + (sizes + self.problem.pi_prior).lgamma() - math.lgamma(self.problem.pi_prior)
        return blocks + torch.xlogy(sizes, sizes / self.problem.modes[mode].size)

    def price(self, mode: int, count: int, other_count: int) -> float:
        """What going from ``count`` classes to one more costs, beyond ``of_class``."""
        if not self.family.bayesian:
            return 0.0
        size, prior = self.problem.modes[mode].size, self.problem.pi_prior
        fewer, more = (math.lgamma(n * prior + size) - math.lgamma(n * prior) for n in (count, count + 1))
        return more - fewer

    def chance(self, other_count: int) -> float:
        """What a split may gain by chance alone: nothing, if its parameters are paid for."""
        return 0.0 if self.family.bayesian else other_count * icl_block_price(self.problem)


class IclCriterion(Criterion):
    name = "icl"
    entropy_weight = 0.0

    def __init__(self, problem: Problem) -> None:
        self.problem, self.family = problem, problem.family.as_point()

    def score(self, state: State, bound: Tensor | None = None) -> Tensor:
        return icl(self.problem, state)

    def price(self, mode: int, count: int, other_count: int) -> float:
        return math.log(self.problem.modes[mode].size) / 2 + other_count * icl_block_price(self.problem)

    def chance(self, other_count: int) -> float:
        return 0.0


CRITERIA = {criterion.name: criterion for criterion in (Criterion, IclCriterion)}
