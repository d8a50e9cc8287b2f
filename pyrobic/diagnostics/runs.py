"""Independent runs of a fit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pyrobic.families.categorical import FEW_LEVELS
from pyrobic.families.problem import Problem
from pyrobic.inference import driver
from pyrobic.inference.alignment import aligned
from pyrobic.results.estimates import Estimates
from pyrobic.results.record import make_record

CELLS_PER_MEMBERSHIP = 40
"""In a sweep, one line's membership of one class costs about as much as this many cells."""

CLASSES_PER_PASS = 8
"""A product with this many classes costs about twice what reading the cells does."""

MOST_LISTED = 2_000_000
"""The most cells in new runs of a family whose products list every cell, at about 150 bytes each."""

SETTLING_SWEEPS = 8
"""Sweeps that carry a fit's memberships to the optimum of a part of its data."""


def rerun(fit: Estimates, problem: Problem, number: int, **changes: Any) -> Estimates:
    """The fit's recipe, with ``changes``, from a start of its own and with its classes numbered as the fit's."""
    recipe = driver.independent(fit.record.recipe, number, fit.state)
    # A given start would only repeat the fit. An extension's sites cannot be renumbered afterwards, so its start
    # must already tell the classes apart.
    if not isinstance(recipe.init, str) or fit.draws:
        recipe = replace(recipe, init="search", start="search")
    recipe = replace(recipe, **changes)
    start = aligned(fit.state, driver.begin(problem, recipe).state)
    outcome = driver.METHODS[recipe.method](problem, recipe, start)
    if not outcome.draws:
        outcome = replace(outcome, state=aligned(fit.state, outcome.state))
    return Estimates(make_record(problem, recipe, outcome), problem.data)


def runnable(fit: Estimates, seed: int) -> tuple[Estimates, Problem]:
    """The fit and its problem. Where a problem would take too much memory, both are for part of the longer side."""
    listed = not fit.family.conjugate_prior or fit.family.n_free >= FEW_LEVELS
    if not listed or fit.data.cells.stored <= MOST_LISTED:
        return fit, fit.problem()
    lines, longer = [np.arange(size) for size in fit.shape], int(np.argmax(fit.shape))
    count = math.ceil(fit.shape[longer] * MOST_LISTED / fit.data.cells.stored)
    lines[longer] = np.sort(np.random.default_rng(seed).choice(lines[longer], count, replace=False))
    rows, cols = (mode.take(torch.from_numpy(at)) for mode, at in zip(fit.record.modes, lines, strict=True))
    problem = replace(fit.record, modes=(rows, cols)).problem(fit.data.take(*lines))
    start = [phi[at] for phi, at in zip((fit.phi1, fit.phi2), lines, strict=True)]
    recipe = replace(fit.record.recipe, method="cavi", init=start, start="given", max_iter=SETTLING_SWEEPS)
    return Estimates(make_record(problem, recipe, driver.infer(problem, recipe)), problem.data), problem


def sweep_work(fit: Estimates) -> float:
    """What one sweep costs, in cells read. Budgets are set in this unit, so that no result depends on a clock."""
    memberships = sum(side.phi.numel() for side in fit.state.sides)
    values = fit.data.cells.stored * min(fit.family.n_free, CLASSES_PER_PASS)
    return values * (1 + max(fit.n_classes) / CLASSES_PER_PASS) + CELLS_PER_MEMBERSHIP * memberships
