"""Which moves the search tries: those predicted to gain, and random ones that may lead out of a local optimum."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.inference.cavi import class_logits, memberships, update_axis
from pyrobic.inference.search.moves import Mixture, Move
from pyrobic.inference.starts import Start, align
from pyrobic.model.problem import Problem, side_of
from pyrobic.model.state import Members, State, replaced

LEAST_GAIN = 1e-2
"""Nats by which a move must improve a fit to count."""

SWAP_RATIO = 0.5
"""A split is tried in exchange for a merge if it gains at least this share of what the merge costs.

Predictions hold the other classes and the other axes still, so they understate a move.
"""


LOSING_SPLITS, MOST_LOSS = 3, 25.0
"""How many splits on each axis are tried although they are predicted to lose, and by how many nats at most."""

NEIGHBOUR_TRIES = 2
"""The splits, and the merges, from which a neighbouring class count is fitted."""

ANNEALING_SWEEPS, FIRST_BETA = 6, (0.05, 0.25)
"""Annealing scales the log-odds by a factor in this range, which then rises to 1. A milder one frees few lines."""


def promising(mixtures: Sequence[Mixture], ranges: Sequence[range]) -> list[tuple[float, Start]]:
    """All gainful steps at once, those of the rows, those of the columns, and each axis's best, with their gains."""
    plans = [_steps(mixture, counts) for mixture, counts in zip(mixtures, ranges, strict=True)]
    gainful = {axis: [move for step in steps if _gain(step) > 0 for move in step] for axis, steps in enumerate(plans)}
    gainful = {axis: moves for axis, moves in gainful.items() if moves}
    by_side = [{axis: moves for axis, moves in gainful.items() if side_of(axis) == side} for side in (ROWS, COLS)]
    choices: list[dict[int, list[Move]]] = []
    for choice in [gainful, *by_side, *({axis: list(steps[0])} for axis, steps in enumerate(plans) if steps)]:
        if choice and choice not in choices:
            choices.append(choice)
    return [(sum(map(_gain, choice.values())), _made(mixtures, choice)) for choice in choices]


def losing_splits(mixtures: Sequence[Mixture], ranges: Sequence[range]) -> list[Start]:
    """The best few splits that are predicted to lose a little. The new class may yet draw lines from its neighbours."""
    found = []
    for mixture, counts in zip(mixtures, ranges, strict=True):
        for split in mixture.splits[:LOSING_SPLITS] if counts[-1] > 1 else []:
            step = [split]
            if mixture.count + 1 not in counts:
                step += islice((merge for merge in mixture.removals if split.classes[0] not in merge.classes), 1)
            if _gain(step) > -MOST_LOSS and (len(step) == 2 or mixture.count + 1 in counts):
                found.append(_made(mixtures, {mixture.axis: step}))
    return found


def renumbered(mixtures: Sequence[Mixture]) -> list[Start]:
    """The same classes under the numbers that suit the known lines best, if those differ from the present ones."""
    found, moved = [mix.members for mix in mixtures], False
    for mix in mixtures:
        if mix.lines.known is not None:
            found[mix.axis] = align(
                mix.lines, update_axis(mix.problem.unpinned(), mix.axis, mix.state, mix.views).members
            )
            moved |= bool(((found[mix.axis].phi - mix.members.phi).abs() > 0.5).any())
    return [found] if moved else []


def neighbours(mixtures: Sequence[Mixture], ranges: Sequence[range], least_gain: float) -> list[Start]:
    """Starts with one class more or one fewer on an axis, from the best moves that promise ``least_gain``."""
    found: list[Start] = []
    for mix, counts in zip(mixtures, ranges, strict=True):
        more, fewer = mix.splits if mix.count + 1 in counts else [], mix.removals if mix.count - 1 in counts else []
        moves = [move for move in more[:NEIGHBOUR_TRIES] + fewer[:NEIGHBOUR_TRIES] if move.gain > least_gain]
        own = [mix.apply([move]) for move in moves]
        if moves and moves[0].kind == "split":  # a class that is not needed would take long to drain
            own.insert(0, mix.with_empty_class())
        found += [replaced(mix.state.members, mix.axis, members) for members in own]
    return found


def _made(mixtures: Sequence[Mixture], moves: dict[int, list[Move]]) -> Start:
    return [mix.apply(moves[mix.axis]) if mix.axis in moves else mix.members for mix in mixtures]


def _gain(step: Iterable[Move]) -> float:
    return sum(move.gain for move in step)


def _steps(mixture: Mixture, counts: range) -> list[tuple[Move, ...]]:
    """Steps that share no class and keep the count in range: a split, a merge, or one in exchange for the other."""
    steps: list[tuple[Move, ...]] = []
    used: set[int] = set()
    count = mixture.count
    if counts == range(1, 2):
        return steps
    while True:
        splits = [move for move in mixture.splits if used.isdisjoint(move.classes)][:3]
        merges = [move for move in mixture.removals[: 8 * mixture.count] if used.isdisjoint(move.classes)][:4]
        options: list[tuple[Move, ...]] = []
        options += [(move,) for move in splits[:1] if count + 1 in counts and move.gain > LEAST_GAIN]
        options += [(move,) for move in merges[:1] if count - 1 in counts and move.gain > LEAST_GAIN]
        options = options or [
            (split, merge)
            for split in splits
            for merge in merges
            if split.classes[0] not in merge.classes
            and split.gain + max(merge.gain, SWAP_RATIO * merge.gain) > LEAST_GAIN
        ]
        if not options:
            return steps
        steps.append(max(options, key=_gain))
        for move in steps[-1]:
            used.update(move.classes)
            count += 1 if move.kind == "split" else -1


def annealed(problem: Problem, state: State, rng: np.random.Generator) -> Start:
    """The memberships after they have been blurred by a temperature that slowly falls.

    In sparse data a few rows and columns can hold each other in the wrong classes. This frees all of those at once.
    """
    for beta in np.geomspace(rng.uniform(*FIRST_BETA), 1, ANNEALING_SWEEPS, endpoint=False):
        for axis in problem.inferred:
            logits, margins = class_logits(problem, axis, state, problem.views(axis, state.members))
            state = state.with_members(axis, Members(memberships(logits * beta), margins))
    return state.members


def perturbed(mixtures: Sequence[Mixture], ranges: Sequence[range], rng: np.random.Generator) -> Start:
    """A random change to one axis or to all."""
    movable = [axis for axis, counts in enumerate(ranges) if counts[-1] > 1]
    axes = movable if rng.random() < 0.3 else [movable[rng.integers(len(movable))]]
    return [_perturbed(mix, ranges[mix.axis], rng) if mix.axis in axes else mix.members for mix in mixtures]


def _perturbed(mixture: Mixture, counts: range, rng: np.random.Generator) -> Members:
    count = mixture.count
    plans = [(0, 0), (0, 0), (1, 0), (0, 1), (1, 1), (1, 1), (2, 1), (1, 2), (2, 2)]  # splits, removals
    plans = [(s, r) for s, r in plans if count + s - r in counts and s + r <= count and (s + r or count > 1)]
    n_splits, n_removals = plans[rng.integers(len(plans))]
    if not n_splits + n_removals:
        return mixture.apply([], _relabelled(mixture, rng))
    moves: list[Move] = []
    used: set[int] = set()
    for left in range(n_splits + n_removals, 0, -1):
        if left <= n_removals:
            merges = [move for move in mixture.removals[: 4 * count] if used.isdisjoint(move.classes)]
            if count - len(used) > left and merges and rng.random() < 0.5:
                options = merges
            else:
                by_cost = dict.fromkeys(k for move in mixture.removals for k in move.classes if k not in used)
                options = [Move(0.0, "dissolve", (k,)) for k in by_cost]
        else:
            options = [move for move in mixture.splits if used.isdisjoint(move.classes)]
        moves.append(options[int(len(options) * rng.random() ** 2)])  # the likelier moves come first
        used.update(moves[-1].classes)
    return mixture.apply(moves)


def _relabelled(mixture: Mixture, rng: np.random.Generator) -> Tensor:
    """The memberships with some lines sent to another class, the least settled lines most likely."""
    phi, size = mixture.members.phi, mixture.lines.size
    best = mixture.logits.topk(min(3, mixture.count), 0)
    order = (best.values[0] - best.values[1]).argsort().cpu().numpy()
    n_moved = int(np.exp(rng.uniform(0, np.log(size / 2 + 1))))
    lines = order[(size * rng.random(n_moved) ** 2).astype(int)]
    choices = np.where(rng.random(n_moved) < 0.75, 1, len(best.values) - 1)
    phi = phi.clone()
    phi[:, lines] = 0.0
    phi[best.indices[choices, lines], lines] = 1.0
    return phi / phi.sum(0)
