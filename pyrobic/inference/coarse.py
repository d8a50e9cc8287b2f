"""On large data, search a random submatrix first, so that the whole matrix is read only a few times."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.problem import Problem
from pyrobic.inference.cavi import update_side
from pyrobic.inference.climb import Found, Settings
from pyrobic.inference.race import Entry
from pyrobic.inference.search import Search, score_of
from pyrobic.inference.starts import Start, align
from pyrobic.inference.state import State
from pyrobic.inference.threads import threads_for

CELLS_IN_LINE = 700
"""Stored cells that each line of the first submatrix should have. It has at least the square of this in all."""

BALANCE = 1.5
"""Nor does a line need more than this many times the cells that the other mode's lines have in the whole matrix."""

LINES_IN_CLASS = 60
"""Lines that the submatrix should have for each class."""

WORTHWHILE = 0.25
"""A submatrix is tried if it holds at most this share of the cells."""

DOUBT, GROWTH = 0.1, 2.5
"""While more than this share of its labels is expected to be wrong for want of cells, it grows by this factor."""


def find_best(problem: Problem, settings: Settings, rng: np.random.Generator) -> Found:
    """The whole search. If the family has simpler stages, their answer competes with a climb from plain starts."""
    whole = Search(problem, settings, rng)
    stages = [Search(problem.under(family), settings, rng) for family in problem.family.stages()]
    if not stages:
        return whole.finish(_coarse_to_fine(whole, settings, rng))
    best = _coarse_to_fine(stages[0], settings, rng)
    for later in [*stages[1:], whole]:
        best = later.climb_from([best.state.members])
    direct = whole.climb_from([*stages[0].first_starts(), *whole.first_starts()])
    return whole.finish(max(best, direct, key=score_of))


def _coarse_to_fine(whole: Search, settings: Settings, rng: np.random.Generator) -> Entry:
    """The search on the full data still splits and merges, so it finds rare classes that the submatrix missed."""
    problem = whole.problem
    shape, wanted = problem.data.shape, _first_sizes(problem, settings)
    while True:
        sizes = [int(min(size, want)) for size, want in zip(shape, wanted, strict=True)]
        if sizes[ROWS] * sizes[COLS] > WORTHWHILE * problem.data.cells.size:
            return whole.run()
        lines = [_some_lines(problem, mode, sizes[mode], rng) for mode in (ROWS, COLS)]
        if state := _searched(problem, lines, settings, rng):
            return whole.refine([_extended(problem, lines, state)])
        wanted = [GROWTH * want for want in wanted]


def _first_sizes(problem: Problem, settings: Settings) -> list[float]:
    data = problem.data
    density = max(1, min(data.cells.stored, data.n_observed)) / data.cells.size
    lines = min(CELLS_IN_LINE / density, BALANCE * min(data.shape))
    return [
        max(lines, LINES_IN_CLASS * counts[0], CELLS_IN_LINE**2 / (density * min(lines, data.shape[1 - mode])))
        for mode, counts in enumerate(settings.ranges)
    ]


def _searched(problem: Problem, lines: list[np.ndarray], settings: Settings, rng: np.random.Generator) -> State | None:
    """The best fit of a submatrix, unless it is too small to tell the classes apart."""
    part = problem.afresh(*lines)
    if part is None:
        return None
    search = Search(part, settings, rng)
    shortened = [mode for mode in (ROWS, COLS) if len(lines[1 - mode]) < problem.data.shape[1 - mode]]
    with threads_for(part.data):
        best = search.climb_from(search.first_starts())
        if best.state.n_classes == (1, 1) or search.doubt(best.state, shortened) > DOUBT:
            return None
        return (best if search.distinct(best.state) else search.explore(best)).state


def _some_lines(problem: Problem, mode: int, size: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.choice(problem.data.shape[mode], size, replace=False))


def _extended(problem: Problem, lines: list[np.ndarray], state: State) -> Start:
    """Label every column from the sampled rows, then every row from the columns."""
    state = state._replace(eta=problem.family.eta(state.params))
    sampled = state.sides[ROWS].members
    phi = sampled.phi.new_zeros(len(sampled.phi), problem.data.shape[ROWS])
    phi[:, lines[ROWS]] = sampled.phi
    q = problem.modes[ROWS].first_q(phi)
    if q is not None and sampled.q is not None:
        q = q.clone()
        q[..., lines[ROWS]] = sampled.q
    free = problem.unpinned()  # where the known lines would go if they were free tells which class is which
    by_col = problem.reduce(COLS, phi, q)
    # A column's margin must be judged by its total in the sampled rows, not in all rows.
    strip = replace(free, modes=(free.modes[ROWS], free.modes[COLS].limited_to(by_col)))
    cols = update_side(strip, COLS, state, by_col).members
    rows = update_side(free, ROWS, state, problem.reduce(ROWS, *cols)).members
    return align(problem.modes[ROWS], rows), align(problem.modes[COLS], cols)
