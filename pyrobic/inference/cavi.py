"""Coordinate ascent on the ELBO: Algorithm 1 of Fang and Li (2021)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.modes import ModeWithFittedMargin
from pyrobic.families.problem import Problem
from pyrobic.inference.elbo import elbo
from pyrobic.inference.state import Members, Side, State, facing, log_proportions, make_side

MAX_SWEEPS, TOL = 2000, 1e-7
"""The defaults of ``max_iter`` and ``tol``."""

NEGLIGIBLE = 1e-30
"""Memberships below this become 0. In float32 they would be denormal, which halves the speed of a product."""

STILL = 0.01
"""Memberships have settled once they change by less than this share of how much they differ between lines."""


class Run(NamedTuple):
    state: State
    trace: list[float]  # the ELBO of the start, then after each sweep
    converged: bool


def sweep(problem: Problem, state: State, together: bool = False) -> State:
    """One sweep. ``together`` updates phi2 from the previous phi1, as the proof of Theorem 11 does."""
    rows, cols = state.sides
    by_row = problem.reduce(ROWS, *cols.members)
    new_rows = update_side(problem, ROWS, state, by_row)  # step 1
    by_col = problem.reduce(COLS, *(rows if together else new_rows).members)
    new_cols = update_side(problem, COLS, state, by_col)  # step 2
    if together:
        by_col = problem.reduce(COLS, *new_rows.members)
    stats = facing(COLS, problem.modes[COLS].block_stats(*new_cols.members, by_col))
    return recentre(problem, update_blocks(problem, (new_rows, new_cols), stats, state.params))  # step 3


def update_side(problem: Problem, mode: int, state: State, reduced: Tensor) -> Side:
    """phi[k, i] is proportional to pi[k] exp(sum over l and s of eta[k, l, s] reduced[l, s, i])."""
    logits, q = class_logits(problem, mode, state, reduced)
    return make_side(problem, Members(memberships(logits), q), state.sides[mode].prior)


def class_logits(problem: Problem, mode: int, state: State, reduced: Tensor) -> tuple[Tensor, Tensor | None]:
    scores, q = problem.modes[mode].scores(facing(mode, state.eta), reduced)
    log_pi = log_proportions(state.sides[mode].pi, problem.family.bayesian)
    return problem.modes[mode].pin(scores.add_(log_pi[..., None])), q


def memberships(logits: Tensor) -> Tensor:
    return torch.threshold_(logits.softmax(-2), NEGLIGIBLE, 0.0)


def update_blocks(problem: Problem, sides: tuple[Side, Side], stats: Tensor, previous: Tensor | None = None) -> State:
    params = problem.family.update(stats, previous)
    return State(sides, params, problem.family.eta(params), stats)


def recentre(problem: Problem, state: State) -> State:
    """Where there are margins, move each class's level to where its priors want it, and repeat step 3."""
    for mode, lines in enumerate(problem.modes):
        if isinstance(lines, ModeWithFittedMargin):
            move = lines.margin.best_move(*level_terms(problem, mode, state, problem.family.theta(state.params)))
            state = move_level(lines, mode, state, move)
            state = update_blocks(problem, state.sides, state.stats)
    return state


def move_level(lines: ModeWithFittedMargin, mode: int, state: State, move: Tensor) -> State:
    """The state with its margins and statistics moved. Theta must be updated next."""
    side = state.sides[mode]
    assert side.members.q is not None
    side = side._replace(members=Members(side.phi, lines.margin.moved(side.members.q, move)))
    return state.with_side(mode, side)._replace(stats=facing(mode, lines.moved(facing(mode, state.stats), move)))


def level_terms(problem: Problem, mode: int, state: State, theta: Tensor) -> tuple[Tensor, ...]:
    """For each class: its size, the sum of its margins, and the family's ``level_prior`` summed over its blocks."""
    family: Any = problem.family
    phi, q = state.sides[mode].members
    assert q is not None
    u, v = (part.sum(-1 - mode) for part in family.level_prior(theta))
    return phi.sum(-1), (phi * q[..., 0, :, :]).sum(-1), u, v


def start(problem: Problem, rows: Members, cols: Members) -> State:
    """Theta and pi from the starting memberships."""
    return start_sides(problem, (make_side(problem, rows), make_side(problem, cols)))


def start_sides(problem: Problem, sides: tuple[Side, Side], previous: Tensor | None = None) -> State:
    return update_blocks(problem, sides, problem.block_stats(sides[ROWS].members, sides[COLS].members), previous)


def run(
    problem: Problem,
    state: State,
    max_iter: int,
    tol: float,
    step: Callable[[Problem, State], State] = sweep,
    enough: float = math.inf,
) -> Run:
    """Sweep until the ELBO gains less than ``tol`` nats a line and the memberships have settled, or is ``enough``."""
    trace = [problem.meter.observe(partial(elbo, problem, state))]
    least_gain = tol * sum(problem.data.shape)
    for _ in range(max_iter):
        previous, state = state, step(problem, state)
        trace.append(problem.meter.observe(partial(elbo, problem, state)))
        if tol > 0 and stalled(trace, least_gain) and settled(previous, state):
            return Run(state, trace, True)
        if trace[-1] > enough:
            break
    return Run(state, trace, False)


def stalled(trace: list[float], least_gain: float) -> bool:
    """Whether the last gain was small and was not growing, as it does while two classes drift apart."""
    gain = trace[-1] - trace[-2]
    rounding = 1e-15 * abs(trace[-1])
    return gain <= rounding or (gain < least_gain and len(trace) > 2 and gain <= trace[-2] - trace[-3])


def settled(before: State, after: State, still: float = STILL) -> bool:
    """Whether the pattern of the memberships has stopped changing.

    After a Dirichlet start all lines look alike and the ELBO is nearly flat, but the tiny differences between the
    lines grow severalfold in each sweep. So the change is measured against those differences.
    """
    for old, new in zip(before.sides, after.sides, strict=True):
        change = new.phi - old.phi
        moved, differences = ((phi - phi.mean(-1, keepdim=True)).square_().mean() for phi in (change, new.phi))
        if moved > still**2 * differences + 1e-16:
            return False
    return True
