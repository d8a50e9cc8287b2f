"""Coordinate ascent on the ELBO: Algorithm 1 of Fang and Li (2021)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor

from pyrobic.data.storage import COLS
from pyrobic.families.smooth import SmoothSteps
from pyrobic.inference.elbo import elbo
from pyrobic.model.problem import Problem
from pyrobic.model.state import AxisState, Members, State, facing, line_dot, replaced
from pyrobic.model.table import Table
from pyrobic.model.views import View

MAX_SWEEPS, TOL = 2000, 1e-7
"""The defaults of ``max_iter`` and ``tol``."""

ROUGH_TOL = 3e-4
"""The default of ``tol`` after a search that has used up its allowance.

Among dozens of classes, single lines go on changing class for a hundred sweeps, which gains less than a new seed would.
"""

NEGLIGIBLE = 1e-30
"""Memberships below this become 0. In float32 they would be denormal, which halves the speed of a product."""

MOMENTUM = 0.9
"""The share of its last change by which theta is pushed on before a sweep of the search."""

MOST_SHIFT = 0.5
"""The most baseline that one sweep moves on a link scale, so that the margins stay near the span of their series."""

STILL = 0.01
"""Memberships have settled once they change by less than this share of how much they differ between lines."""


class Run(NamedTuple):
    state: State
    trace: list[float]  # the ELBO of the start, then after each sweep
    converged: bool


def sweep(problem: Problem, state: State, together: bool = False) -> State:
    """One sweep. ``together`` updates phi2 from the previous phi1, as the proof of Theorem 11 does."""
    before = state = shifted(problem, state)
    latest: dict[int, View] = {}
    for axis in problem.inferred:  # step 1 for the rows, then step 2 for the columns of each table
        views = problem.views(axis, (before if together else state).members)
        state = state.with_axis(axis, update_axis(problem, axis, state, views))
        if not together:  # step 3 takes its statistics from a table's latest view, so a sweep is two passes
            latest |= {table.number: view for table, view in zip(problem.tables_on(axis), views, strict=True)}
    members = state.members
    blocks = [table.update(members, state.blocks[t], latest.get(t)) for t, table in enumerate(problem.tables)]  # step 3
    return _recentred(problem, State(state.axes, tuple(blocks)))


def update_axis(problem: Problem, axis: int, state: State, views: Sequence[View]) -> AxisState:
    """phi[k, i] is proportional to pi[k] exp(sum over tables, l and s of eta[k, l, s] reduced[l, s, i])."""
    logits, margins = class_logits(problem, axis, state, views)
    own = state.axes[axis]
    return problem.axes[axis].state(Members(memberships(logits), margins), own.prior, own.regression)


def class_logits(
    problem: Problem, axis: int, state: State, views: Sequence[View], log_pi: Tensor | None = None
) -> tuple[Tensor, tuple[Tensor | None, ...]]:
    """The log-odds of each line's classes, and its best margins in each table."""
    scored = [view.scores(blocks) for view, blocks in zip(views, state.blocks_on(axis), strict=True)]
    (logits, *others), margins = zip(*scored, strict=True)
    for scores in others:
        logits += scores
    log_prior = problem.axes[axis].log_prior(state.axes[axis]) if log_pi is None else log_pi[..., None]
    return problem.axes[axis].pin(logits.add_(log_prior)), margins


def memberships(logits: Tensor) -> Tensor:
    return torch.threshold_(logits.softmax(-2), NEGLIGIBLE, 0.0)


def recentre(problem: Problem, state: State) -> State:
    """Where there are margins, move each class's baseline to where its priors want it, and repeat step 3."""
    state = _recentred(problem, shifted(problem, state))
    for table in [table for table in problem.tables if table.shifts]:
        state = state.with_blocks(table.number, table.update(state.members, state.blocks[table.number]))
    return state


def shifted(problem: Problem, state: State) -> State:
    """``recentre`` for margins that are not linear. Statistics cannot follow those, so step 3 must be taken next."""
    for table in [table for table in problem.tables if table.shifts]:
        blocks, estimator = state.blocks[table.number], cast(SmoothSteps, table.estimator)
        terms, total = estimator.baseline_prior_at(estimator.position(blocks.params)), blocks.eta.new_zeros(())
        for side, margins in table.shifts.items():
            move = margins.prior.best_move(*_baseline_terms(table, side, state, terms)).clamp(-MOST_SHIFT, MOST_SHIFT)
            state, total = _with_moved_margins(table, side, state, move), total + move.unsqueeze(-1 - (side == COLS))
        params = estimator.moved(blocks.params, -total)
        eta = blocks.eta + estimator.eta(params) - estimator.eta(blocks.params)  # which keeps any momentum
        state = state.with_blocks(table.number, blocks._replace(params=params, eta=eta))
    return state


def _recentred(problem: Problem, state: State) -> State:
    for table in problem.tables:
        for side, margins in () if table.shifts else table.fitted_margins.items():
            theta = table.estimator.theta(state.blocks[table.number].params)
            state = move_baselines(
                table, side, state, margins.prior.best_move(*baseline_terms(table, side, state, theta))
            )
            state = state.with_blocks(table.number, table.blocks(state.blocks[table.number].stats))
    return state


def move_baselines(table: Table, side: int, state: State, move: Tensor) -> State:
    """The state with a table's margins and statistics moved. Its theta must be updated next."""
    margins, blocks = table.fitted_margins[side], state.blocks[table.number]
    blocks = blocks._replace(stats=facing(side, margins.moved(facing(side, blocks.stats), move)))
    return _with_moved_margins(table, side, state, move).with_blocks(table.number, blocks)


def _with_moved_margins(table: Table, side: int, state: State, move: Tensor) -> State:
    (phi, own), slot = state.members[table.axes[side]], table.slot(side)
    moved = table.fitted_margins[side].prior.moved(own[slot], move)
    return state.with_members(table.axes[side], Members(phi, replaced(own, slot, moved)))


def baseline_terms(table: Table, side: int, state: State, theta: Tensor) -> tuple[Tensor, ...]:
    """For each class: its size, the sum of its margins, and ``baseline_prior`` summed over its blocks."""
    return _baseline_terms(table, side, state, table.estimator.baseline_prior(theta))


def _baseline_terms(table: Table, side: int, state: State, by_block: Sequence[Tensor]) -> tuple[Tensor, ...]:
    phi, margins = table.lines(state.members, side)
    return phi.sum(-1), line_dot(phi, margins[..., 0, :, :]), *(part.sum(-1 - side) for part in by_block)


def refined(problem: Problem, state: State) -> State:
    """The state with step 3 taken on the cells themselves, where the statistics are only bins."""
    tables = problem.on_cells.tables
    return State(state.axes, tuple([table.refined(state.members, state.blocks[table.number]) for table in tables]))


def ahead(state: State, before: State, momentum: Tensor) -> State:
    """The state to sweep from, with theta and pi pushed on along their last change, by each run's ``momentum``.

    Classes that overlap drift for hundreds of plain sweeps. The sweep's own step 3 makes its result a proper state.
    """
    blocks = [
        new._replace(eta=old.eta.lerp(new.eta, 1 + momentum[..., None, None, None]))
        for new, old in zip(state.blocks, before.blocks, strict=True)
    ]
    axes = [
        new._replace(pi=new.pi * (new.pi / old.pi).nan_to_num_(1.0).clamp_(0.5, 2.0).pow_(momentum[..., None]))
        for new, old in zip(state.axes, before.axes, strict=True)
    ]
    return State(tuple(axes), tuple(blocks))


def run(
    problem: Problem,
    state: State,
    max_iter: int,
    tol: float,
    together: bool = False,
    enough: float = math.inf,
    momentum: float = 0.0,
) -> Run:
    """Sweep until the ELBO gains less than ``tol`` nats a line and the memberships have settled, or is ``enough``."""
    trace = [problem.meter.observe(partial(elbo, problem, state))]
    least_gain = tol * problem.n_lines
    previous, push = state, 0.0
    while len(trace) <= max_iter and trace[-1] <= enough and not problem.meter.late():
        new = sweep(problem.on_cells, ahead(state, previous, problem.tensor(push)[0]) if push else state, together)
        value = problem.meter.observe(partial(elbo, problem, new))
        if push and not value >= trace[-1]:  # pushed too far
            push = 0.0
            continue
        previous, state = state, new
        trace.append(value)
        if not (tol > 0 and stalled(trace, least_gain)):
            push = momentum * (len(trace) > 2)
        elif not push and settled(previous, state):  # only a plain sweep can end the run
            return Run(state, trace, True)
        else:
            push = 0.0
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
    for old, new in zip(before.axes, after.axes, strict=True):
        change = new.phi - old.phi
        moved, differences = ((phi - phi.mean(-1, keepdim=True)).square_().mean() for phi in (change, new.phi))
        if moved > still**2 * differences + 1e-16:
            return False
    return True
