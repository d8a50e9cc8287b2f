"""Stochastic natural-gradient VI (Hoffman, Blei, Wang and Paisley, 2013).

A step gives a minibatch of rows, then one of columns, their best memberships. For a conjugate posterior, a natural
gradient step on theta and pi is then a running average of the minibatch's statistics, scaled up to the whole matrix.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.problem import Problem
from pyrobic.inference import cavi
from pyrobic.inference.cellwise import full_elbo
from pyrobic.inference.recipe import Outcome, Recipe
from pyrobic.inference.schedule import Progress, Watch
from pyrobic.inference.state import Members, State, facing

BATCHES, LEAST_BATCH = 8, 32
"""By default the lines of each mode make this many minibatches, of at least this many lines."""

DECAY = 0.5
"""The default step size starts by remembering half an epoch, and falls by this factor when noise stalls the ELBO."""

MEMORY = 4.0
"""The step size stays above this over the number of steps so far, or the run could never forget its start."""

UNSETTLED = 0.3
"""While the memberships change by more than this share of their spread in an epoch, a flat ELBO is no stall."""


def run_natural(problem: Problem, recipe: Recipe, state: State) -> Outcome:
    shape = problem.data.shape
    sizes = recipe.batch_size or tuple(min(size, max(LEAST_BATCH, math.ceil(size / BATCHES))) for size in shape)
    rng = np.random.default_rng(recipe.seed)
    counts = [math.ceil(total / size) for total, size in zip(shape, sizes, strict=True)]
    batches = [_batches(total, count, rng) for total, count in zip(shape, counts, strict=True)]
    per_epoch = max(counts)
    rate, watch = recipe.step_size or min(1.0, 2 / per_epoch), Watch(recipe.tol * sum(shape))
    scored, progress = state, Progress.RISING

    def score() -> float:
        nonlocal scored
        value, scored = full_elbo(problem, state)
        return value

    trace = [problem.meter.observe(score)]
    while len(trace) <= recipe.max_iter and progress is not Progress.CONVERGED:
        before, state = state, state.map(torch.clone)  # the steps write into it
        for _ in range(per_epoch):
            state = _step(problem, state, [next(lines) for lines in batches], rate)
        state = cavi.recentre(problem, state)
        trace.append(problem.meter.observe(score))
        if cavi.settled(before, state, UNSETTLED) and watch.stalled(len(trace), trace[-1]):
            progress = watch.by_cavi(problem, scored)
            if progress is Progress.NOISY and recipe.step_size is None:
                rate = max(rate * DECAY, min(rate, MEMORY / (per_epoch * len(trace))))
    return Outcome(scored, trace, progress is Progress.CONVERGED)


def _batches(size: int, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from map(np.sort, np.array_split(rng.permutation(size), count))


def _step(problem: Problem, state: State, batch: list[np.ndarray], rate: float) -> State:
    everything = [np.arange(size) for size in problem.data.shape]
    strips = [problem.restricted(batch[ROWS], everything[COLS]), problem.restricted(everything[ROWS], batch[COLS])]
    fresh: list[Members] = []
    for mode, strip in enumerate(strips):
        reduced = strip.reduce(mode, *state.sides[1 - mode].members)
        fresh.append(cavi.update_side(strip, mode, state, reduced).members)
        side = state.sides[mode]
        for whole, part in zip(side.members, fresh[mode], strict=True):
            if whole is not None and part is not None:
                whole[..., batch[mode]] = part
        state = state.with_side(mode, side._replace(pi=side.pi.lerp(problem.proportions(side.phi), rate)))
    # The larger minibatch estimates the statistics: the smaller may well miss a class.
    mode = ROWS if len(batch[ROWS]) > len(batch[COLS]) else COLS
    if mode == ROWS:
        reduced = strips[ROWS].reduce(ROWS, *state.sides[COLS].members)
    stats = facing(mode, strips[mode].modes[mode].block_stats(*fresh[mode], reduced))
    stats = state.stats.lerp(stats * (problem.data.shape[mode] / len(batch[mode])), rate)
    return cavi.update_blocks(problem, state.sides, stats, state.params)
