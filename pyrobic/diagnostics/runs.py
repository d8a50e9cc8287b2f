"""Independent runs of a fit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrobic.families.problem import Problem
from pyrobic.inference import driver
from pyrobic.inference.alignment import aligned
from pyrobic.results.estimates import Estimates
from pyrobic.results.record import make_record

CELLS_PER_MEMBERSHIP = 40
"""In a sweep, one line's membership of one class costs about as much as this many cells."""

CLASSES_PER_PASS = 8
"""A product with this many classes costs about twice what reading the cells does."""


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


def sweep_work(fit: Estimates) -> float:
    """What one sweep costs, in cells read. Budgets are set in this unit, so that no result depends on a clock."""
    memberships = sum(side.phi.numel() for side in fit.state.sides)
    values = fit.data.cells.stored * min(fit.family.n_free, CLASSES_PER_PASS)
    return values * (1 + max(fit.n_classes) / CLASSES_PER_PASS) + CELLS_PER_MEMBERSHIP * memberships
