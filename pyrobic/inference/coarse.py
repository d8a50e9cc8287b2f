"""On large data, search a random submatrix first, so that the whole matrix is read only a few times."""

from __future__ import annotations

import numpy as np

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.problem import Problem
from pyrobic.inference.cavi import update_side
from pyrobic.inference.search import Found, Search, Settings
from pyrobic.inference.starts import Start, align
from pyrobic.inference.state import State

CELLS_IN_LINE = 700
"""Stored cells that each line of the first submatrix should have."""

LINES_IN_CLASS = 60
"""Lines that it should have for each class."""

WORTHWHILE = 0.25
"""A submatrix is tried if it holds at most this share of the cells."""

DOUBT = 0.1
"""A submatrix is too small if more than this share of its labels is expected to be wrong."""


def search_coarse_to_fine(problem: Problem, settings: Settings, rng: np.random.Generator) -> Found:
    """The search on the full data still splits and merges, so it finds rare classes that the submatrix missed."""
    shape, density = (
        problem.data.shape,
        min(problem.data.cells.stored, problem.data.n_observed) / problem.data.cells.size,
    )
    wanted = [max(CELLS_IN_LINE / max(density, 1e-12), LINES_IN_CLASS * counts[0]) for counts in settings.ranges]
    while True:
        sizes = [int(min(size, want)) for size, want in zip(shape, wanted, strict=True)]
        if sizes[ROWS] * sizes[COLS] > WORTHWHILE * problem.data.cells.size:
            return Search(problem, settings, rng).run()
        lines = [_some_lines(problem, mode, sizes[mode], rng) for mode in (ROWS, COLS)]
        search = Search(problem.afresh(*lines), settings, rng)
        state = search.climb_from(search.first_starts()).state
        if search.doubt(state) < DOUBT and state.n_classes != (1, 1):
            return Search(problem, settings, rng).run([_extended(problem, lines, state)])
        wanted = [2.5 * want for want in wanted]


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
    cols = update_side(problem, COLS, state, problem.reduce(COLS, phi, q)).members
    rows = update_side(problem, ROWS, state, problem.reduce(ROWS, *cols)).members
    return align(problem.modes[ROWS], rows), align(problem.modes[COLS], cols)
