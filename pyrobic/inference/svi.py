"""Pyro's SVI on the model and guide, with a schedule and a stopping rule that need no tuning."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from pyrobic.data.storage import ROWS
from pyrobic.errors import spell
from pyrobic.inference import cavi
from pyrobic.inference.bridge import extended_outcome, read_guide, to_pyro
from pyrobic.inference.elbo import full_elbo
from pyrobic.inference.recipe import Outcome, Recipe
from pyrobic.inference.schedule import Progress, Watch, tilings
from pyrobic.model.problem import Problem
from pyrobic.model.state import State
from pyrobic.randomness import seeded

QUICK_TERMS = 20_000
"""Up to this many pairs of a cell and a block, enumeration is as fast as the factored loss."""

BATCH_TERMS = 500_000
"""Such pairs in a default minibatch, where the loss cannot be factored."""

MAX_TERMS = 1 << 24
"""Such pairs in any step. A step at this size takes about 3 GB."""

LOGIT_RATE, RATE = 0.8, 0.1
"""The first step sizes: of the memberships' natural gradient, where 1 is CAVI's update, and Adam's for all else."""

FIRST_LOGIT = -10.0
"""How far a logit may lie below its line's largest at the start, so that a few steps undo a wrong label."""

HARMLESS = 1000.0
"""Where a class suits a line worse than by these nats, its first membership is smaller in proportion."""

EMPTY = 1e-6
"""A class is empty if its memberships sum to less."""

CHECK_STEPS = 12
"""Steps in the first rounds, at a full batch. After each round the full-data ELBO is evaluated."""

PATIENCE = 1.5
"""At each stall the rounds grow by this factor, to average out more noise, and the largest step size falls by it."""

ESTIMATE_ERROR = 0.5
"""About the error in nats of an ELBO that rests on draws or on Laplace's method. No smaller tolerance is checked."""

ELBO_DRAWS = 16
"""The most draws that estimate the ELBO of an extended model."""


def run_svi(problem: Problem, recipe: Recipe, state: State) -> Outcome:
    from pyro import validation_enabled
    from pyro.infer import SVI, TraceEnum_ELBO

    from pyrobic.ppl.factored import FactoredELBO, obstacle
    from pyrobic.ppl.optimiser import GuideOptimiser

    with seeded(recipe.seed), torch.enable_grad():
        (model, guide), shape = to_pyro(problem, recipe, state), _sizes(problem)
        extended = guide.auto is not None or recipe.model is not None
        reason = obstacle(model, guide)
        if recipe.loss == "factored" and reason:
            raise ValueError(f"loss='factored' cannot be used: {reason}")
        quick = _terms(model, shape) <= QUICK_TERMS and recipe.loss is None
        name = "enumerated" if reason or quick or recipe.loss == "enumerated" else "factored"
        loss = FactoredELBO() if name == "factored" else TraceEnum_ELBO(max_plate_nesting=2)
        batch = _batch(model, recipe, name)
        counts = [math.ceil(size / own) for size, own in zip(shape, batch or shape, strict=True)]
        tiles, cycle = tilings(shape, counts, np.random.default_rng(recipe.seed)), counts[ROWS] * max(counts[1:])

        def score() -> float:
            nonlocal state
            if extended:
                return estimated_elbo(model, guide, reason is None)
            value, state = full_elbo(problem, read_guide(model, guide))
            return value

        rate = recipe.step_size or RATE
        shares = [1 / count for count in counts]
        # A line's scores are as noisy as the share of its cells that a minibatch holds is small.
        cells = [min(shares[1:]) if axis == ROWS else shares[ROWS] for axis in problem.inferred]
        logit_rates = [min(1.0, rate * LOGIT_RATE / RATE) * own**0.5 for own in cells]
        optimiser = GuideOptimiser(guide, rate, logit_rates, [shares[axis] for axis in problem.inferred])
        svi = SVI(model, guide, optimiser, loss)
        trace = [problem.meter.observe(score)]
        best = state
        if recipe.max_iter and not extended:
            optimiser.close(_unused(problem, state))
        if recipe.max_iter:
            optimiser.bound_logits([FIRST_LOGIT - depth for depth in _depths(problem, state)])
        interval = math.ceil(CHECK_STEPS * max(1.0, 0.25 * max(counts[axis] for axis in problem.inferred)))
        due = _whole_cycles(interval, cycle if interval >= cycle else 1)
        tolerance = recipe.tol * sum(model.shape)
        estimated = extended or (problem.has_prior and not problem.conjugate)
        watch = Watch(max(tolerance, ESTIMATE_ERROR) if estimated and tolerance else tolerance)
        progress = Progress.RISING
        for step in range(1, recipe.max_iter + 1):
            # Pyro's checks are a fifth of a step. Code that may be the user's own always gets them.
            with nullcontext() if step == 1 or recipe.model or not problem.conjugate else validation_enabled(False):
                svi.step(batch and [torch.as_tensor(lines, device=problem.device) for lines in next(tiles)])
            if name == "enumerated":
                problem.meter.count(2 / cycle)
            if step < min(due, recipe.max_iter) and not problem.meter.late():
                continue
            optimiser.end_round()
            if not extended:
                _move_baselines(model, guide, optimiser)
            trace.append(problem.meter.observe(score))
            best = state if trace[-1] >= max(trace) else best
            if watch.stalled(step, trace[-1]):
                guide.path_derivative = True  # far from the optimum it would add noise
                optimiser.slow_down(1 / PATIENCE)
                interval = math.ceil(interval * PATIENCE)
                progress = watch.by_trace() if extended else watch.by_cavi(problem, state)
                if not extended:
                    optimiser.close(_unused(problem, state))
            if progress is Progress.CONVERGED or problem.meter.late():
                break
            due = _whole_cycles(due + interval, cycle if interval >= cycle else 1)
        converged = progress is Progress.CONVERGED
        if not extended:
            if problem.meter.cut_short and best is not state:  # the first steps are large, and may lose
                state, trace = best, [*trace, max(trace)]
            return Outcome(state, trace, converged, name)
        return extended_outcome(model, guide, trace, converged, name)


def _depths(problem: Problem, state: State) -> list[torch.Tensor]:
    """For each line and class, how much further its logit may lie, because the line would spoil that class."""
    with problem.meter.paused():
        views = {axis: problem.views(axis, state.members) for axis in problem.inferred}
        logits = [cavi.class_logits(problem, axis, state, own)[0].T for axis, own in views.items()]
    return [((one.amax(-1, keepdim=True) - one) / HARMLESS).clamp(1.0, 1e100).log() for one in logits]


def _unused(problem: Problem, state: State) -> list[torch.Tensor]:
    """For each axis, the classes that are empty, and that no line would enter."""
    unused = [state.axes[axis].phi.sum(-1) < EMPTY for axis in problem.inferred]
    with problem.meter.paused():
        for axis, own in zip(problem.inferred, unused, strict=True):
            if own.any():
                logits, _ = cavi.class_logits(problem, axis, state, problem.views(axis, state.members))
                own &= cavi.memberships(logits).sum(-1) < EMPTY
    return unused


def _whole_cycles(steps: int, cycle: int) -> int:
    return math.ceil(steps / cycle) * cycle


def _move_baselines(model: Any, guide: Any, optimiser: Any) -> None:
    """Divide each class's baseline between its margins and its blocks as the priors prefer.

    That changes no cell's distribution. The likelihood's noise would hide the faint gradient in this direction.
    """
    for table in model.problem.tables:
        for side, own in table.fitted_margins.items():
            state = read_guide(model, guide)
            theta = table.estimator.theta(state.blocks[table.number].params)
            move = own.prior.best_move(*cavi.baseline_terms(table, side, state, theta))
            optimiser.move_baselines(table, side, own.prior.unconstrained(move))


def _sizes(problem: Problem) -> tuple[int, ...]:
    return tuple([axis.size for axis in problem.axes])


def _terms(model: Any, lines: Sequence[int]) -> int:
    """The pairs of a cell and a block among this many lines of each axis."""
    from pyrobic.ppl.model import terms_in_block

    by_table = zip(model.problem.tables, lines[1:], model.counts[1:], strict=True)
    in_row = sum(n * (1 if table.each else count) * terms_in_block(table) for table, n, count in by_table)
    return lines[ROWS] * model.counts[ROWS] * in_row


def _batch(model: Any, recipe: Recipe, loss: str) -> tuple[int, ...] | None:
    batch = recipe.batch_size
    if loss == "enumerated":
        if batch is not None and _terms(model, batch) > MAX_TERMS:
            raise ValueError(
                f"{spell('batch_size', batch)} needs {_terms(model, batch):,} likelihood terms in each step, "
                f"past the limit of {MAX_TERMS:,}: choose a smaller one"
            )
        batch = batch or _fitting(model, BATCH_TERMS)
    return None if batch == _sizes(model.problem) else batch


def _fitting(model: Any, terms: int) -> tuple[int, ...]:
    """A minibatch of at most this many terms: as square as one table allows, or whole rows of several."""
    n_rows, *n_cols = _sizes(model.problem)
    if len(n_cols) > 1:
        return min(n_rows, max(1, terms // _terms(model, (1, *n_cols)))), *n_cols
    cells = max(1, terms // _terms(model, (1, 1)))
    rows = min(n_rows, max(math.isqrt(cells), cells // n_cols[0]))
    return rows, min(n_cols[0], cells // rows)


def estimated_elbo(model: Any, guide: Any, factored: bool) -> float:
    """The ELBO on all cells. It always uses the same draws of the globals, so that its changes are not noise."""
    from pyro.infer import TraceEnum_ELBO

    from pyrobic.ppl.factored import FactoredELBO

    if factored:
        with seeded(0):
            return -FactoredELBO(ELBO_DRAWS).loss(model, guide)
    n_draws = min(ELBO_DRAWS, max(1, 4 * BATCH_TERMS // _terms(model, _sizes(model.problem))))
    loss, total = TraceEnum_ELBO(n_draws, max_plate_nesting=2), 0.0
    for batch in _tiles(model):
        with seeded(0), torch.no_grad():
            total -= loss.loss(model, guide, batch) * len(batch[ROWS]) * sum(map(len, batch[1:]))
    return total / math.prod(model.shape)


def _tiles(model: Any) -> Iterator[tuple[torch.Tensor, ...]]:
    pairs = zip(_sizes(model.problem), _fitting(model, 4 * BATCH_TERMS), strict=True)
    return itertools.product(*(torch.arange(n, device=model.problem.device).split(size) for n, size in pairs))
