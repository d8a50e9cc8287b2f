"""From a problem and a recipe to an outcome: find the start, then run the method from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.problem import Problem
from pyrobic.inference import cavi, starts
from pyrobic.inference.alignment import canonical
from pyrobic.inference.cellwise import on_cells, sweep_for
from pyrobic.inference.climb import Found, Settings
from pyrobic.inference.coarse import find_best
from pyrobic.inference.criteria import CRITERIA
from pyrobic.inference.elbo import elbo
from pyrobic.inference.gibbs import run_gibbs
from pyrobic.inference.natural import run_natural
from pyrobic.inference.race import FINISHED, Entry
from pyrobic.inference.recipe import Outcome, Recipe
from pyrobic.inference.search import score_of
from pyrobic.inference.state import State
from pyrobic.inference.svi import run_svi

KMEANS_RUNS = 4
"""A plain spectral start takes the best of this many k-means runs on its embedding."""

ROUNDING = 0.01
"""The most nats of rounding error in a line's log-odds that float32 products may cause by default."""


def infer(problem: Problem, recipe: Recipe) -> Outcome:
    found = begin(problem, recipe)
    outcome = METHODS[recipe.method](problem, recipe, found.state)
    seen = {counts: run.score for counts, run in found.compared.items()}
    if seen and recipe.method == "cavi":
        seen[outcome.state.n_classes] = float(CRITERIA[recipe.criterion](problem).score(outcome.state))
    outcome = replace(outcome, seen=seen)
    if recipe.start == "search" and not outcome.draws:  # the last sweeps may have changed the sizes' order
        outcome = replace(outcome, state=canonical(problem, outcome.state))
    return outcome


def begin(problem: Problem, recipe: Recipe) -> Found:
    """The state that the method starts from."""
    rng, init = np.random.default_rng(recipe.seed), recipe.init
    counts = (recipe.ranges[ROWS][0], recipe.ranges[COLS][0])
    if isinstance(init, State):
        state = cavi.start(problem, *(members.to(problem.backend.device) for members in init.members))
    elif not isinstance(init, str):
        state = cavi.start(problem, *starts.given_start(problem, [problem.tensor(phi.T) for phi in init]))
    elif init == "dirichlet":
        state = cavi.start(problem, *starts.dirichlet_start(problem, counts, rng))
    elif init == "spectral":
        embedding = starts.embed(problem, min(counts), rng)
        tries = starts.spectral_starts(problem, embedding, [counts] * KMEANS_RUNS, rng)
        state = max((cavi.start(problem, *one) for one in tries), key=lambda state: float(elbo(problem, state)))
        state = canonical(problem, state)  # runs that found the same classes differ only by rounding
    else:
        settings = Settings(recipe.ranges, recipe.criterion, recipe.effort, recipe.max_iter)
        found = find_best(problem, settings, rng)
        if len(found.compared) > 1 and not problem.family.conjugate_prior:
            found = _compared_exactly(problem, recipe, found)
        return found._replace(state=on_cells(problem, canonical(problem, found.state)))
    return Found(on_cells(problem, state), {})


def _compared_exactly(problem: Problem, recipe: Recipe, found: Found) -> Found:
    """A general family is searched with a rough step 3, and often on bins. So its runs are finished on the cells."""
    criterion, plain = CRITERIA[recipe.criterion](problem), replace(recipe, tol=max(recipe.tol, FINISHED))
    compared = {}
    for counts, rough in found.compared.items():
        run = run_cavi(problem, plain, on_cells(problem, rough.state))
        if run.converged or counts == found.state.n_classes:
            compared[counts] = Entry(float(criterion.score(run.state)), run.state, run.converged)
    chosen = compared[found.state.n_classes]
    best = max([chosen, *(run for run in compared.values() if _all_occupied(run.state))], key=score_of)
    return Found(best.state, {counts: run for counts, run in compared.items() if run.score <= best.score})


def _all_occupied(state: State) -> bool:
    return all(len(side.phi.max(0).indices.unique()) == len(side.phi) for side in state.sides)


def run_cavi(problem: Problem, recipe: Recipe, state: State) -> Outcome:
    step = partial(sweep_for(problem), together=recipe.update_order == "simultaneous")
    return Outcome(*cavi.run(problem, state, recipe.max_iter, recipe.tol, step))


def run_chains(problem: Problem, recipe: Recipe, state: State) -> Outcome:
    others = [begin(problem, independent(recipe, chain, state)).state for chain in range(1, recipe.chains)]
    return run_gibbs(problem, recipe, [state, *others])


def independent(recipe: Recipe, number: int, state: State) -> Recipe:
    """The same recipe with another seed, at the class counts of ``state``."""
    rows, cols = (range(count, count + 1) for count in state.n_classes)
    seed = int(np.random.SeedSequence([recipe.seed, number]).generate_state(1)[0])
    return replace(recipe, ranges=(rows, cols), seed=seed, criterion="elbo")


def too_narrow(problem: Problem, state: State) -> bool:
    """Whether rounding in float32 products could matter at this state, as with large counts or very tight blocks."""
    if problem.backend.dtype == torch.float64:
        return False
    stats = state.stats
    used = stats[..., :1] > 1e-9 * stats[..., 0].sum()
    typical = (stats.sum((0, 1)) / problem.data.n_observed).abs()
    typical[1:].clamp_min_(1.0)
    per_cell = float((state.eta.abs() * used * typical).amax((0, 1)).sum()) / len(typical)
    cells_in_line = problem.data.cells.stored / min(problem.data.shape)
    return torch.finfo(torch.float32).eps * per_cell * cells_in_line**0.5 > ROUNDING


METHODS: dict[str, Callable[[Problem, Recipe, State], Outcome]] = {
    "cavi": run_cavi,
    "svi": run_svi,
    "natural": run_natural,
    "gibbs": run_chains,
}
