"""A blocked Gibbs sampler on the statistics that CAVI uses: the exact reference for mean-field."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.modes import ModeWithFittedMargin
from pyrobic.families.problem import Problem
from pyrobic.inference import cavi
from pyrobic.inference.alignment import matching
from pyrobic.inference.elbo import elbo
from pyrobic.inference.recipe import Outcome, Recipe
from pyrobic.inference.state import Members, State, facing, make_side, stack_sides
from pyrobic.randomness import seeded

KEPT_LABELS = 25_000_000
"""Every draw's labels and margins are kept if there are at most this many labels in all."""

MIXED = 1.05
"""The chains have converged if no split R-hat exceeds this."""


def run_gibbs(problem: Problem, recipe: Recipe, starts: Sequence[State]) -> Outcome:
    """One chain from each start. Each draw's classes are renumbered to match the first start's."""
    rows, cols = (stack_sides(problem, members) for members in zip(*(s.members for s in starts), strict=True))
    chains, reference = torch.arange(len(starts))[:, None], [side.phi for side in starts[0].sides]
    kept: dict[str, list[Tensor]] = defaultdict(list)
    keep_lines = len(starts) * recipe.draws * sum(problem.data.shape) <= KEPT_LABELS
    sums: list[list[Tensor | float]] = [[0.0, 0.0], [0.0, 0.0]]
    with seeded(recipe.seed):
        state = draw_globals(problem, cavi.start_sides(problem, (rows, cols)))
        for index in range(-(recipe.draws // 2), recipe.draws):
            state, conditionals = step(problem, state)
            orders = [matching(phi, members.phi) for phi, members in zip(reference, conditionals, strict=True)]
            if index < 0:  # warm-up, which also sharpens the reference if the start was vague
                reference = [
                    (phi + m.phi[0, order[0]]) / 2
                    for phi, m, order in zip(reference, conditionals, orders, strict=True)
                ]
                continue
            kept["theta"].append(state.params[chains[..., None], orders[ROWS][..., None], orders[COLS][:, None]])
            for mode, (side, (phi, q), order) in enumerate(zip(state.sides, conditionals, orders, strict=True)):
                kept[f"pi{mode + 1}"].append(side.pi[chains, order])
                sums[mode][0] += phi[chains, order].sum(0)
                if q is not None:
                    sums[mode][1] += (q * phi[:, None] + 1e-100 * q).movedim(1, 2)[chains, order].sum(0)
                if keep_lines:
                    kept[f"z{mode + 1}"].append(side.phi[chains, order].max(-2).indices.short())
                    if isinstance(lines := problem.modes[mode], ModeWithFittedMargin):
                        level = lines.margin.moments(side.members.q)[0]  # type: ignore[arg-type]
                        kept[("row_margin", "col_margin")[mode]].append((level * side.phi).sum(-2).float())
    draws = {name: torch.stack(values, 1).cpu().numpy() for name, values in kept.items()}
    average = cavi.start(problem, *(_average(phi, q, len(starts) * recipe.draws) for phi, q in sums))
    converged = all(split_r_hat(draws[name]) <= MIXED for name in ("theta", "pi1", "pi2"))
    return Outcome(average, [float(elbo(problem, average))], converged, draws=draws)


def _average(phi: Tensor | float, q: Tensor | float, n: int) -> Members:
    assert isinstance(phi, Tensor)
    return Members(phi / n, q.movedim(0, 1) / (phi + 1e-100 * n) if isinstance(q, Tensor) else None)


def step(problem: Problem, state: State) -> tuple[State, list[Members]]:
    """One sweep, in which ``params`` is a draw of theta and ``pi`` one of pi. Also returns the lines' conditionals."""
    conditionals = []
    for mode, lines in enumerate(problem.modes):
        reduced = problem.reduce(mode, *state.sides[1 - mode].members)
        scores, q = lines.scores(facing(mode, state.eta), reduced)  # with the margin integrated out
        phi = cavi.memberships(lines.pin(scores + state.sides[mode].pi.log()[..., None]))
        conditionals.append(Members(phi, q))
        below = phi.cumsum(-2)[:, :-1] <= torch.rand_like(phi[:, :1])
        z = torch.zeros_like(phi).scatter_(-2, below.sum(-2, keepdim=True), 1.0)
        if isinstance(lines, ModeWithFittedMargin):
            assert q is not None
            q = lines.margin.certain(lines.margin.posterior(*lines.margin.moments(q)).sample() / lines.margin.unit)
        state = state.with_side(mode, state.sides[mode]._replace(members=Members(z, q)))
    stats = facing(COLS, problem.modes[COLS].block_stats(*state.members[COLS], reduced))
    state = draw_globals(problem, state._replace(stats=stats))
    for mode, lines in enumerate(problem.modes):
        if isinstance(lines, ModeWithFittedMargin):
            move = lines.margin.random_move(*cavi.level_terms(problem, mode, state, state.params))
            state = draw_globals(problem, cavi.move_level(lines, mode, state, move))
    return state, conditionals


def draw_globals(problem: Problem, state: State) -> State:
    family = problem.family
    theta = family.posterior(family.update(state.stats)).sample()
    sides = [make_side(problem, members) for members in state.members]
    rows, cols = (side._replace(pi=torch.distributions.Dirichlet(side.pi).sample()) for side in sides)
    return State((rows, cols), theta, family.natural(theta), state.stats)


def split_r_hat(draws: np.ndarray) -> float:
    """The largest split R-hat of draws (chain, draw, ...), computed on ranks so that heavy tails do not matter."""
    half = draws.shape[1] // 2
    if half < 2:
        return np.inf
    halves = np.concatenate([draws[:, :half], draws[:, -half:]]).reshape(2 * len(draws) * half, -1)
    halves = halves[:, np.ptp(halves, axis=0) > 0]
    ranks = halves.argsort(0).argsort(0).reshape(2 * len(draws), half, -1)
    within = ranks.var(1, ddof=1).mean(0)
    return float(np.sqrt((half - 1) / half + ranks.mean(1).var(0, ddof=1) / within).max(initial=1.0))
