"""The sweep cell by cell, for a general family on data whose statistics are only bins.

The search runs on the bins. This finishes its answer on the cells themselves, so that the fit and its ELBO are exact.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import cast

import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.general import LIGHT, Family, Terms
from pyrobic.families.modes import margins_of
from pyrobic.families.problem import Problem
from pyrobic.inference import cavi
from pyrobic.inference.elbo import elbo
from pyrobic.inference.state import Members, Side, State, log_proportions, make_side

CHUNK = 1 << 20
"""Pairs of a cell and a block that are evaluated at once."""

KEPT_TERMS = 1 << 23
"""Up to this many terms are kept between the steps of Newton's method; more are made again each time."""


class Cellwise:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.family = cast(Family, problem.family)
        entries = self.family.entries(problem.data, margins_of(problem.modes))
        self.entries = entries
        self.lines = [
            torch.as_tensor(lines, dtype=torch.long, device=problem.backend.device) for lines in entries.lines
        ]
        self.sign = problem.tensor(entries.sign)
        # Each distinct pair of value and exposure is evaluated once.
        (y, by_y), (t, by_t) = (problem.tensor(v).unique(return_inverse=True) for v in (entries.y, entries.t))
        pairs, self.pair = (by_y * len(t) + by_t).unique(return_inverse=True)
        self.y, self.t = y[pairs // len(t)], t[pairs % len(t)]
        self.pair, order = self.pair.sort()
        self.lines, self.sign = [lines[order] for lines in self.lines], self.sign[order]

    def sweep(self, problem: Problem, state: State, together: bool = False) -> State:
        new = state
        for mode in (ROWS, COLS):
            other = (state if together else new).sides[1 - mode]
            phi = cavi.memberships(self.logits(mode, state.params, state.sides[mode], other.phi))
            new = new.with_side(mode, make_side(problem, Members(phi, problem.modes[mode].first_q(phi))))
        return self.update(new._replace(stats=problem.block_stats(*new.members)))

    def update(self, state: State) -> State:
        """Step 3."""
        kept, size = [], 0
        for terms in self._terms(state):
            kept.append(terms)
            if (size := size + len(terms.block)) > KEPT_TERMS:
                break
        source = (lambda: kept) if size <= KEPT_TERMS else lambda: self._terms(state)
        params = self.family.maximise(source, state.n_classes, state.params, state.stats.device)
        return self.scored(state._replace(params=params, eta=self.family.eta(params)))

    def scored(self, state: State) -> State:
        """The state with the log-likelihood that its bins miss."""
        theta = self.family.mode(state.params).flatten(0, 1)
        exact = sum(float(w @ self.family.log_likelihood(theta[b], y, t)) for b, y, t, w in self._terms(state))
        return state._replace(residual=exact - float((state.stats * state.eta).sum()))

    def logits(self, mode: int, params: Tensor, side: Side, other_phi: Tensor) -> Tensor:
        theta = self.family.mode(params)
        theta = theta.transpose(0, 1) if mode else theta
        other = self.entries.extend(1 - mode, other_phi).T.contiguous()
        scores = other.new_zeros(self.entries.extended_size(mode), len(theta))
        for span, pairs, local in self._chunks(theta.shape[0] * theta.shape[1]):
            table = self.family.log_likelihood(theta, self.y[pairs, None, None], self.t[pairs, None, None])
            weights = other[self.lines[1 - mode][span]] * self.sign[span, None]
            scores.index_add_(0, self.lines[mode][span], (table.clamp_min(-1e100)[local] * weights[:, None]).sum(-1))
        log_pi = log_proportions(side.pi, self.family.bayesian)
        return self.problem.modes[mode].pin(self.entries.collect(mode, scores.T) + log_pi[:, None])

    def _terms(self, state: State) -> Iterator[Terms]:
        rows, cols = (self.entries.extend(mode, side.phi).T.contiguous() for mode, side in enumerate(state.sides))
        for span, pairs, local in self._chunks(rows.shape[1] * cols.shape[1]):
            signed = rows[self.lines[ROWS][span]] * self.sign[span, None]
            weights = (signed[:, :, None] * cols[self.lines[COLS][span]][:, None, :]).flatten(1)
            weights = weights.new_zeros(pairs.stop - pairs.start, weights.shape[1]).index_add_(0, local, weights)
            pair, block = (weights.abs() > LIGHT).nonzero().unbind(-1)
            yield Terms(block, self.y[pairs][pair], self.t[pairs][pair], weights[pair, block])

    def _chunks(self, n_blocks: int) -> Iterator[tuple[slice, slice, Tensor]]:
        """Runs of entries, the distinct pairs that they hold, and each entry's place among those."""
        self.problem.meter.count(self.problem.share)
        step = max(1, CHUNK // n_blocks)
        for start in range(0, len(self.pair), step):
            pair = self.pair[start : start + step]
            yield slice(start, start + step), slice(int(pair[0]), int(pair[-1]) + 1), pair - pair[0]


def sweep_for(problem: Problem) -> Callable[..., State]:
    """The sweep that is exact for this problem."""
    return cavi.sweep if problem.family.exact else Cellwise(problem).sweep


def full_elbo(problem: Problem, state: State) -> tuple[float, State]:
    """The ELBO on all cells at the state's own memberships, theta and pi, and the state with its true statistics."""
    state = state._replace(stats=problem.block_stats(*state.members))
    if not problem.family.exact:
        state = Cellwise(problem).scored(state)
    return float(elbo(problem, state)), state


def on_cells(problem: Problem, state: State) -> State:
    """The state with step 3 taken on the cells themselves, where the statistics are only bins."""
    return state if problem.family.exact else Cellwise(problem).update(state)
