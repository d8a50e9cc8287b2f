"""A blocked Gibbs sampler on the statistics that CAVI uses: the exact reference for mean-field.

All chains advance together, as the leading dimension of one state.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.margins import MARGIN_SITES
from pyrobic.families.modes import ModeWithFittedMargin
from pyrobic.families.problem import Problem
from pyrobic.inference import cavi
from pyrobic.inference.alignment import canonical, matching
from pyrobic.inference.elbo import elbo
from pyrobic.inference.recipe import Outcome, Recipe
from pyrobic.inference.state import Members, State, facing, make_side, stack_sides
from pyrobic.randomness import seeded

KEPT_LABELS = 25_000_000
"""Every draw of a mode's labels and margins is kept if that makes at most this many labels."""

MIXED = 1.05
"""The chains have converged if no split R-hat exceeds this."""

LABEL_SITES = ("z1", "z2")


def run_gibbs(problem: Problem, recipe: Recipe, starts: Sequence[State]) -> Outcome:
    """One chain from each start. Each draw's classes are renumbered to match the first start's."""
    tally = _Tally(problem, len(starts) * recipe.draws)
    with seeded(recipe.seed):
        state, reference = warm_up(problem, starts, recipe.draws // 2)
        for _ in range(recipe.draws):
            state, conditionals = step(problem, state)
            tally.add(state, conditionals, class_orders(problem, reference, conditionals))
    average = cavi.start(problem, tally.average(ROWS), tally.average(COLS))
    draws = tally.draws_at(average)
    if recipe.start == "search":  # sampling may have changed the order of the classes' sizes
        average, draws = _by_size(problem, average, draws)
    return Outcome(average, [float(elbo(problem, average))], largest_r_hat(draws) <= MIXED, draws=draws)


def begin(problem: Problem, starts: Sequence[State]) -> State:
    rows, cols = (stack_sides(problem, members) for members in zip(*(s.members for s in starts), strict=True))
    return draw_globals(problem, cavi.start_sides(problem, (rows, cols)))


def warm_up(problem: Problem, starts: Sequence[State], sweeps: int) -> tuple[State, list[Tensor]]:
    """The chains' state, and memberships to align draws with: the first start's, averaged with every sweep's since."""
    state, reference = begin(problem, starts), [side.phi for side in starts[0].sides]
    for done in range(sweeps):
        state, conditionals = step(problem, state)
        orders = class_orders(problem, reference, conditionals)
        for mode, (members, order) in enumerate(zip(conditionals, orders, strict=True)):
            reference[mode] = reference[mode].lerp(reordered(members.phi, order).mean(0), 1 / (done + 2))
    return state, reference


def step(problem: Problem, state: State) -> tuple[State, list[Members]]:
    """One sweep, in which ``params`` is a draw of theta and ``pi`` one of pi. Also returns the lines' conditionals."""
    conditionals = []
    for mode, lines in enumerate(problem.modes):
        reduced = problem.reduce(mode, *state.sides[1 - mode].members)
        scores, q = lines.scores(facing(mode, state.eta), reduced)  # with the margin integrated out
        phi = cavi.memberships(lines.pin(scores + state.sides[mode].pi.log()[..., None]))
        conditionals.append(Members(phi, q))
        z = torch.zeros_like(phi).scatter_(-2, draw_labels(phi)[:, None], 1.0)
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


def draw_labels(phi: Tensor) -> Tensor:
    """Labels (n, lines) from memberships (n, J, lines)."""
    uniform = torch.rand(len(phi), 1, phi.shape[-1], dtype=phi.dtype, device=phi.device)
    return (phi.cumsum(1)[:, :-1] <= uniform).sum(1)


def draw_globals(problem: Problem, state: State) -> State:
    family = problem.family
    theta = family.posterior(family.update(state.stats)).sample()
    sides = [make_side(problem, members) for members in state.members]
    rows, cols = (side._replace(pi=torch.distributions.Dirichlet(side.pi).sample()) for side in sides)
    return State((rows, cols), theta, family.natural(theta), state.stats)


def class_orders(problem: Problem, reference: Sequence[Tensor], conditionals: Sequence[Members]) -> list[Tensor]:
    """For each mode, the order (chains, J) of each chain's classes that matches ``reference``."""
    orders = []
    for lines, phi, members in zip(problem.modes, reference, conditionals, strict=True):
        if lines.known is not None:  # one known line outweighs all others, so that its class keeps its number
            phi = torch.where(lines.known < 0, phi, phi * lines.size)
        orders.append(matching(phi, members.phi))
    return orders


def reordered(by_class: Tensor, order: Tensor) -> Tensor:
    """(chains, J, ...) with each chain's classes in its ``order``."""
    return by_class[torch.arange(len(order), device=order.device)[:, None], order]


def reordered_blocks(blocks: Tensor, orders: Sequence[Tensor]) -> Tensor:
    return reordered(reordered(blocks, orders[ROWS]).transpose(1, 2), orders[COLS]).transpose(1, 2)


class _Tally:
    """The draws that are kept, and sums of the lines' conditionals, whose mean is less noisy than that of labels."""

    FLOOR = 1e-100
    """A weight on every class, so that a line has a margin even in one that it is never in."""

    def __init__(self, problem: Problem, n_draws: int) -> None:
        self.modes, self.n_draws = problem.modes, n_draws
        self.kept: dict[str, list[Tensor]] = defaultdict(list)
        self.levels: dict[int, list[Tensor]] = defaultdict(list)
        self.phi: dict[int, Tensor] = {}
        self.q: dict[int, Tensor] = {}

    def add(self, state: State, conditionals: Sequence[Members], orders: Sequence[Tensor]) -> None:
        self.kept["theta"].append(reordered_blocks(state.params, orders))
        for mode, (side, (phi, q), order) in enumerate(zip(state.sides, conditionals, orders, strict=True)):
            self.kept[f"pi{mode + 1}"].append(reordered(side.pi, order))
            self.phi[mode] = reordered(phi, order).sum(0) + self.phi.get(mode, 0.0)
            if q is not None:
                weighted = (q * (phi[:, None] + self.FLOOR)).movedim(1, 2)
                self.q[mode] = reordered(weighted, order).sum(0).movedim(0, 1) + self.q.get(mode, 0.0)
            if isinstance(lines := self.modes[mode], ModeWithFittedMargin):
                self.levels[mode].append(reordered(lines.class_level(*side.members), order))
            if self.n_draws * self.modes[mode].size <= KEPT_LABELS:
                self._keep_lines(mode, side.members, order)

    def _keep_lines(self, mode: int, members: Members, order: Tensor) -> None:
        self.kept[LABEL_SITES[mode]].append(reordered(members.phi, order).max(-2).indices.short())
        if isinstance(lines := self.modes[mode], ModeWithFittedMargin):
            assert members.q is not None
            self.kept[MARGIN_SITES[mode]].append((lines.margin.moments(members.q)[0] * members.phi).sum(-2).float())

    def draws_at(self, average: State) -> dict[str, np.ndarray]:
        """The draws (chain, draw, ...), each with its classes' levels divided as they are in ``average``.

        Only the priors say how level divides between theta and the margins, so it wanders far from draw to draw.
        That changes no cell's distribution, but it would blur the pattern in theta.
        """
        draws = {name: torch.stack(values, 1) for name, values in self.kept.items()}
        for mode, levels in self.levels.items():
            lines: Any = self.modes[mode]
            margin, site = lines.margin, MARGIN_SITES[mode]
            move = margin.combined(lines.class_level(*average.members[mode]), margin.inverse(torch.stack(levels, 1)))
            move = move.nan_to_num(margin.neutral)  # a class without members stays as it is
            draws["theta"] = margin.without(draws["theta"], move.unsqueeze(3 - mode))
            if site in draws:
                draws[site] = margin.combined(draws[site], move.float().gather(2, draws[LABEL_SITES[mode]].long()))
        return {name: values.cpu().numpy() for name, values in draws.items()}

    def average(self, mode: int) -> Members:
        phi, q = self.phi[mode], self.q.get(mode)
        return Members(phi / self.n_draws, None if q is None else q / (phi + self.FLOOR * self.n_draws))


def _by_size(problem: Problem, state: State, draws: dict[str, np.ndarray]) -> tuple[State, dict[str, np.ndarray]]:
    pairs = zip(canonical(problem, state).sides, state.sides, strict=True)
    orders, draws = [matching(wanted.phi, side.phi) for wanted, side in pairs], dict(draws)
    for mode, order in enumerate(order.cpu().numpy() for order in orders):
        draws["theta"] = draws["theta"].take(order, 2 + mode)
        draws[f"pi{mode + 1}"] = draws[f"pi{mode + 1}"].take(order, 2)
        if (site := LABEL_SITES[mode]) in draws:
            draws[site] = order.argsort().astype(np.int16)[draws[site]]
    return state.select(*orders), draws


def largest_r_hat(draws: Mapping[str, np.ndarray]) -> float:
    return max(split_r_hat(draws[name]) for name in ("theta", "pi1", "pi2"))


def split_r_hat(draws: np.ndarray) -> float:
    """The largest split R-hat of draws (chain, draw, ...), computed on ranks so that heavy tails do not matter."""
    half = draws.shape[1] // 2
    if half < 2:
        return np.inf
    halves = np.concatenate([draws[:, :half], draws[:, -half:]]).reshape(2 * len(draws) * half, -1)
    # Ties, as in the proportion of a single class, are broken at random: their order would read as a trend.
    shuffle = np.random.default_rng(0).permutation(len(halves))
    ranks = shuffle[halves[shuffle].argsort(0, kind="stable")].argsort(0).reshape(2 * len(draws), half, -1)
    ranks = ranks[..., (halves != halves[0]).any(0)]
    within = ranks.var(1, ddof=1).mean(0)
    return float(np.sqrt((half - 1) / half + ranks.mean(1).var(0, ddof=1) / within).max(initial=1.0))
