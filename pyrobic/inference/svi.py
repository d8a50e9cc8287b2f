"""Pyro's SVI on the model and guide, with a schedule and a stopping rule that need no tuning."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.problem import Problem
from pyrobic.inference import cavi
from pyrobic.inference.bridge import CHANGEABLE, draw_globals, parameters_of, read_guide, to_pyro
from pyrobic.inference.cellwise import full_elbo
from pyrobic.inference.recipe import Outcome, Recipe
from pyrobic.inference.schedule import Progress, Watch
from pyrobic.inference.state import Members, State
from pyrobic.randomness import seeded

QUICK_TERMS = 20_000
"""Up to this many pairs of a cell and a block, enumeration is as fast as the factored loss."""

BATCH_TERMS = 500_000
"""Such pairs in a default minibatch, where the loss cannot be factored."""

MAX_TERMS = 1 << 24
"""Such pairs in any step. A step at this size takes about 3 GB."""

LOGIT_RATE, RATE = 0.4, 0.05
"""Adam's first step sizes: for the memberships' logits, which have far to go, and for everything else."""

FIRST_LOGIT, LEAST_LOGIT = -4.0, -25.0
"""How far a logit may lie below its line's largest, at the start and later. Beyond that its gradient vanishes."""

HARMLESS = 100.0
"""Where a class suits a line worse than by these nats, its least membership is smaller in proportion."""

CHECK_STEPS = 12
"""Steps in the first rounds, at a full batch. After each round the full-data ELBO is evaluated."""

PATIENCE = 1.5
"""At each stall the rounds grow by this factor, to average out more noise, and the largest step size falls by it."""

ESTIMATE_ERROR = 0.5
"""About the error in nats of an ELBO that rests on draws or on Laplace's method. No smaller tolerance is checked."""

DRAWS, ELBO_DRAWS = 1000, 16
"""For an extended model: the draws that stand for its posterior, and the most that estimate its ELBO."""


def run_svi(problem: Problem, recipe: Recipe, state: State) -> Outcome:
    from pyro.infer import SVI, TraceEnum_ELBO

    from pyrobic.ppl.factored import FactoredELBO, obstacle
    from pyrobic.ppl.optimiser import GuideAdam

    with seeded(recipe.seed), torch.enable_grad():
        model, guide = to_pyro(problem, recipe, state)
        extended = guide.auto is not None or recipe.model is not None
        reason = obstacle(model, guide)
        if recipe.loss == "factored" and reason:
            raise ValueError(f"loss='factored' cannot be used: {reason}")
        quick = _terms(model, problem.data.shape) <= QUICK_TERMS and recipe.loss is None
        name = "enumerated" if reason or quick or recipe.loss == "enumerated" else "factored"
        loss = FactoredELBO() if name == "factored" else TraceEnum_ELBO(max_plate_nesting=2)
        batch = _batch(model, recipe, name)
        share = 1.0 if batch is None else math.prod(batch) / problem.data.cells.size
        seen_share = 1.0 if batch is None else min(b / size for b, size in zip(batch, model.shape, strict=True))

        def score() -> float:
            nonlocal state
            if extended:
                return _estimated_elbo(model, guide, reason is None)
            value, state = full_elbo(problem, read_guide(model, guide))
            return value

        rate = recipe.step_size or RATE
        optimiser = GuideAdam(guide, rate, rate * LOGIT_RATE / RATE, LEAST_LOGIT, _depths(problem, state))
        svi = SVI(model, guide, optimiser, loss)
        trace = [problem.meter.observe(score)]
        if recipe.max_iter:
            optimiser.bound_logits(FIRST_LOGIT)
        due = interval = math.ceil(CHECK_STEPS * max(1.0, 0.25 / seen_share))
        tolerance = recipe.tol * sum(model.shape)
        estimated = extended or (problem.family.bayesian and not problem.family.conjugate_prior)
        watch = Watch(max(tolerance, ESTIMATE_ERROR) if estimated and tolerance else tolerance)
        progress = Progress.RISING
        for step in range(1, recipe.max_iter + 1):
            svi.step(batch)
            if name == "enumerated":
                problem.meter.count(2 * share)
            if step < min(due, recipe.max_iter):
                continue
            optimiser.end_round()
            if not extended:
                _move_levels(model, guide, optimiser)
            trace.append(problem.meter.observe(score))
            if watch.stalled(step, trace[-1]):
                guide.path_derivative = True  # far from the optimum it would add noise
                optimiser.slow_down(1 / PATIENCE)
                interval = math.ceil(interval * PATIENCE)
                progress = watch.by_trace() if extended else watch.by_cavi(problem, state)
            if progress is Progress.CONVERGED:
                break
            due += interval
        converged = progress is Progress.CONVERGED
        if not extended:
            return Outcome(state, trace, converged, name)
        members = [Members(*pair) for pair in guide.members()]
        draws = {site: values[None].cpu().numpy() for site, values in draw_globals(model, guide, DRAWS).items()}
        parameters = parameters_of(model, guide)
    state = cavi.start(problem, members[ROWS], members[COLS])
    return Outcome(state, trace, converged, name, draws, parameters, model.overrides(*CHANGEABLE))


def _depths(problem: Problem, state: State) -> list[torch.Tensor]:
    """For each line and class, how much further its logit may fall, because the line would spoil that class."""
    with problem.meter.paused():
        reduced = [problem.reduce(mode, *state.members[1 - mode]) for mode in (ROWS, COLS)]
    logits = [cavi.class_logits(problem, mode, state, reduced[mode])[0].T for mode in (ROWS, COLS)]
    return [((one.amax(-1, keepdim=True) - one) / HARMLESS).clamp(1.0, 1e200).log() for one in logits]


def _move_levels(model: Any, guide: Any, optimiser: Any) -> None:
    """Divide each class's level between its margins and its blocks as the priors prefer.

    That changes no cell's distribution. The likelihood's noise would hide the faint gradient in this direction.
    """
    for mode, (margin, _) in model.margins.items():
        if margin.fitted:
            state = read_guide(model, guide)
            move = margin.best_move(*cavi.level_terms(model.problem, mode, state, model.family.theta(state.params)))
            optimiser.move_level(mode, margin.unconstrained(move))


def _terms(model: Any, lines: tuple[int, ...]) -> int:
    return math.prod(lines) * math.prod(model.n_classes) * model.terms_in_block


def _batch(model: Any, recipe: Recipe, loss: str) -> tuple[int, int] | None:
    batch = recipe.batch_size
    if loss == "enumerated":
        if batch is not None and _terms(model, batch) > MAX_TERMS:
            raise ValueError(
                f"batch_size={batch} needs {_terms(model, batch):,} likelihood terms in each step, "
                f"past the limit of {MAX_TERMS:,}: choose a smaller one"
            )
        batch = batch or _fitting(model, BATCH_TERMS)
    return None if batch == model.shape else batch


def _fitting(model: Any, terms: int) -> tuple[int, int]:
    """A minibatch of at most this many terms: as square as the matrix allows."""
    cells = max(1, terms // _terms(model, ()))
    rows = min(model.shape[ROWS], max(math.isqrt(cells), cells // model.shape[COLS]))
    return rows, min(model.shape[COLS], cells // rows)


def _estimated_elbo(model: Any, guide: Any, factored: bool) -> float:
    """The ELBO on all cells. It always uses the same draws of the globals, so that its changes are not noise."""
    from pyro.infer import TraceEnum_ELBO

    from pyrobic.ppl.factored import FactoredELBO

    if factored:
        with seeded(0):
            return -FactoredELBO(ELBO_DRAWS).loss(model, guide)
    n_draws = min(ELBO_DRAWS, max(1, 4 * BATCH_TERMS // _terms(model, model.shape)))
    loss, total = TraceEnum_ELBO(n_draws, max_plate_nesting=2), 0.0
    for batch in _tiles(model):
        with seeded(0), torch.no_grad():
            total -= loss.loss(model, guide, batch) * len(batch[ROWS]) * len(batch[COLS])
    return total / math.prod(model.shape)


def _tiles(model: Any) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    sizes = _fitting(model, 4 * BATCH_TERMS)
    rows, cols = (
        torch.arange(n, device=model.problem.backend.device).split(size)
        for n, size in zip(model.shape, sizes, strict=True)
    )
    return ((some_rows, some_cols) for some_rows in rows for some_cols in cols)
