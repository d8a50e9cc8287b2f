"""Which moves the search tries: those predicted to gain, and random ones that may lead out of a local optimum."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.problem import Problem
from pyrobic.inference.cavi import class_logits, memberships, update_side
from pyrobic.inference.moves import Mixture, Move
from pyrobic.inference.starts import Start, align
from pyrobic.inference.state import Members, State

LEAST_GAIN = 1e-2
"""Nats by which a move must improve a fit to count."""

SWAP_RATIO = 0.5
"""A split is tried in exchange for a merge if it gains at least this share of what the merge costs.

Predictions hold the other classes and the other mode still, so they understate a move.
"""


LONG_SHOTS, LONG_ODDS = 3, 25.0
"""How many splits in each mode are tried although they are predicted to lose, and by how many nats at most."""

NEIGHBOUR_TRIES = 2
"""The splits, and the merges, from which a neighbouring class count is fitted."""

COOLING_SWEEPS, FIRST_COOLNESS = 6, (0.05, 0.25)
"""A melt scales the log-odds by a factor in this range, which then rises to 1. Milder melts leave most knots."""


def promising(mixtures: Sequence[Mixture], ranges: Sequence[range]) -> list[tuple[float, Start]]:
    """All gainful steps at once, those of each mode, and each mode's best step, with their predicted gains."""
    plans = [_steps(mixture, counts) for mixture, counts in zip(mixtures, ranges, strict=True)]
    singles = [[steps[0]] if steps else [] for steps in plans]
    wholes = [[step for step in steps if _gain(step) > 0] for steps in plans]
    choices: list[tuple[list, list]] = []
    for choice in [(wholes[0], wholes[1]), (wholes[0], []), ([], wholes[1]), (singles[0], []), ([], singles[1])]:
        if any(choice) and choice not in choices:
            choices.append(choice)
    made = [[[move for step in steps for move in step] for steps in choice] for choice in choices]
    return [(sum(map(_gain, moves)), _made(mixtures, moves)) for moves in made]


def long_shots(mixtures: Sequence[Mixture], ranges: Sequence[range]) -> list[Start]:
    """The best few splits that are predicted to lose a little. The new class may yet draw lines from its neighbours."""
    found = []
    for mixture, counts in zip(mixtures, ranges, strict=True):
        for split in mixture.splits[:LONG_SHOTS] if counts[-1] > 1 else []:
            step = [split]
            if mixture.count + 1 not in counts:
                step += islice((merge for merge in mixture.removals if split.classes[0] not in merge.classes), 1)
            if _gain(step) > -LONG_ODDS and (len(step) == 2 or mixture.count + 1 in counts):
                found.append(_made(mixtures, [[], step] if mixture.mode else [step, []]))
    return found


def renumbered(mixtures: Sequence[Mixture]) -> list[Start]:
    """The same classes under the numbers that suit the known lines best, if those differ from the present ones."""
    if all(mix.lines.known is None for mix in mixtures):
        return []
    found = []
    for mix in mixtures:
        members = mix.members
        if mix.lines.known is not None:
            members = align(mix.lines, update_side(mix.problem.unpinned(), mix.mode, mix.state, mix.reduced).members)
        found.append(members)
    moved = any(((new.phi - mix.members.phi).abs() > 0.5).any() for new, mix in zip(found, mixtures, strict=True))
    return [(found[ROWS], found[COLS])] if moved else []


def neighbours(mixtures: Sequence[Mixture], ranges: Sequence[range], least_gain: float) -> list[Start]:
    """Starts with one class more or one fewer on a side, from the best moves that promise ``least_gain``."""
    found = []
    for mix, counts in zip(mixtures, ranges, strict=True):
        more, fewer = mix.splits if mix.count + 1 in counts else [], mix.removals if mix.count - 1 in counts else []
        moves = [move for move in more[:NEIGHBOUR_TRIES] + fewer[:NEIGHBOUR_TRIES] if move.gain > least_gain]
        own = [mix.apply([move]) for move in moves]
        if moves and moves[0].kind == "split":  # a class that is not needed would take long to drain
            own.insert(0, mix.with_empty_class())
        found += [(mixtures[ROWS].members, one) if mix.mode else (one, mixtures[COLS].members) for one in own]
    return found


def _made(mixtures: Sequence[Mixture], moves: Sequence[list[Move]]) -> Start:
    rows, cols = (mix.apply(made) if made else mix.members for mix, made in zip(mixtures, moves, strict=True))
    return rows, cols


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


def melted(problem: Problem, state: State, rng: np.random.Generator) -> Start:
    """The memberships after they have been blurred by a temperature and slowly cooled.

    In sparse data a few rows and columns can hold each other in the wrong classes. This frees all such knots at once.
    """
    for coolness in np.geomspace(rng.uniform(*FIRST_COOLNESS), 1, COOLING_SWEEPS, endpoint=False):
        for mode in (ROWS, COLS):
            logits, q = class_logits(problem, mode, state, problem.reduce(mode, *state.members[1 - mode]))
            members = Members(memberships(logits * coolness), q)
            state = state.with_side(mode, state.sides[mode]._replace(members=members))
    return state.members


def kick(mixtures: Sequence[Mixture], ranges: Sequence[range], rng: np.random.Generator) -> Start:
    """A random change to one mode or to both."""
    movable = [mode for mode, counts in enumerate(ranges) if counts[-1] > 1]
    modes = movable if rng.random() < 0.3 else [movable[rng.integers(len(movable))]]
    rows, cols = (_kicked(mix, ranges[mix.mode], rng) if mix.mode in modes else mix.members for mix in mixtures)
    return rows, cols


def _kicked(mixture: Mixture, counts: range, rng: np.random.Generator) -> Members:
    count = mixture.count
    plans = [(0, 0), (0, 0), (1, 0), (0, 1), (1, 1), (1, 1), (2, 1), (1, 2), (2, 2)]  # splits, removals
    plans = [(s, r) for s, r in plans if count + s - r in counts and s + r <= count and (s + r or count > 1)]
    n_splits, n_removals = plans[rng.integers(len(plans))]
    if not n_splits + n_removals:
        return mixture.apply([], _shaken(mixture, rng))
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


def _shaken(mixture: Mixture, rng: np.random.Generator) -> Tensor:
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
