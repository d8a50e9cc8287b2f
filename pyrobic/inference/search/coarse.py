"""On large data, search a random submatrix first, so that the whole matrix is read only a few times."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.inference.cavi import update_axis
from pyrobic.inference.search.local import Found, Settings
from pyrobic.inference.search.race import Candidate, score_of
from pyrobic.inference.search.restarts import Search
from pyrobic.inference.starts import Start, align
from pyrobic.inference.threads import threads_for
from pyrobic.model.problem import Problem, remade
from pyrobic.model.state import State
from pyrobic.model.table import Table
from pyrobic.model.views import View

CELLS_IN_LINE = 700
"""Stored cells that each line of the first submatrix should have. It has at least the square of this in all."""

BALANCE = 1.5
"""Nor does a line need more than this many times the cells that the other side's lines have in the whole matrix."""

LINES_IN_CLASS = 60
"""Lines that the submatrix should have for each class."""

WORTHWHILE = 0.25
"""A submatrix is tried if it holds at most this share of the cells."""

DOUBT, GROWTH = 0.1, 2.5
"""While more than this share of its labels is expected to be wrong for want of cells, it grows by this factor."""


def find_best(problem: Problem, settings: Settings, rng: np.random.Generator) -> Found:
    """The whole search. If a family has simpler stages, their answer competes with an ascent from plain starts."""
    whole, n_stages = Search(problem, settings, rng), max(len(table.family.stages()) for table in problem.tables)
    stages = [Search(problem.map(partial(_at_stage, number)), settings, rng) for number in range(n_stages)]
    if not stages:
        return whole.finish(_coarse_to_fine(whole, settings, rng))
    best = _coarse_to_fine(stages[0], settings, rng)
    for later in [*stages[1:], whole]:
        best = later.ascend_from([best.state.members])
    direct = whole.ascend_from([*stages[0].first_starts(), *whole.first_starts()])
    return whole.finish(max(best, direct, key=score_of))


def _at_stage(number: int, table: Table) -> Table:
    stages = table.family.stages()[number:]
    return remade(table, replace(table.estimator, family=stages[0]), table.data) if stages else table


def _coarse_to_fine(whole: Search, settings: Settings, rng: np.random.Generator) -> Candidate:
    """The search on the full data still splits and merges, so it finds rare classes that the submatrix missed."""
    problem = whole.problem
    shape, wanted = [axis.size for axis in problem.axes], _first_sizes(problem, settings)
    while True:
        sizes = [int(min(size, want)) for size, want in zip(shape, wanted, strict=True)]
        if sizes[ROWS] * sum(sizes[1:]) > WORTHWHILE * shape[ROWS] * sum(shape[1:]):
            return whole.run()
        lines = [_some_lines(problem, axis, size, rng) for axis, size in enumerate(sizes)]
        if state := _searched(problem, lines, settings, rng):
            return whole.refine([_extended(problem, lines, state)])
        wanted = [GROWTH * want for want in wanted]


def _first_sizes(problem: Problem, settings: Settings) -> list[float]:
    """What the tables would need if they stood side by side as one. Each keeps the same share of its columns."""
    shape = (problem.axes[ROWS].size, sum(axis.size for axis in problem.axes[1:]))
    density = max(1, min(problem.stored, problem.n_observed)) / (shape[ROWS] * shape[COLS])
    lines = min(CELLS_IN_LINE / density, BALANCE * min(shape))
    rows, cols = (max(lines, CELLS_IN_LINE**2 / (density * min(lines, shape[1 - side]))) for side in (ROWS, COLS))
    sizes = [rows, *(math.inf if table.each else cols * table.share for table in problem.tables)]
    return [max(size, LINES_IN_CLASS * counts[0]) for size, counts in zip(sizes, settings.ranges, strict=True)]


def _searched(problem: Problem, lines: list[np.ndarray], settings: Settings, rng: np.random.Generator) -> State | None:
    """The best fit of a submatrix, unless it is too small to tell the classes apart."""
    part = problem.afresh(lines)
    if part is None:
        return None
    search, cut = (
        Search(part, settings, rng),
        [len(at) < axis.size for at, axis in zip(lines, problem.axes, strict=True)],
    )
    shortened = [axis for axis in problem.inferred if (cut[ROWS] if axis else any(cut[1:]))]
    with threads_for([table.data for table in part.tables]):
        best = search.ascend_from(search.first_starts())
        if max(best.state.counts) == 1 or search.doubt(best.state, shortened or [ROWS]) > DOUBT:
            return None
        return (best if search.distinct(best.state) else search.explore(best)).state


def _some_lines(problem: Problem, axis: int, size: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.choice(problem.axes[axis].size, size, replace=False))


def _extended(problem: Problem, lines: list[np.ndarray], state: State) -> Start:
    """Label every column from the sampled rows, then every row from the columns."""
    pairs = zip(problem.tables, state.blocks, strict=True)
    state = State(
        state.axes, tuple([blocks._replace(eta=table.estimator.eta(blocks.params)) for table, blocks in pairs])
    )
    sampled = state.axes[ROWS].members
    rows = problem.members(ROWS, sampled.phi.new_zeros(len(sampled.phi), problem.axes[ROWS].size)).map(Tensor.clone)
    for whole, part in zip((rows.phi, *rows.margins), (sampled.phi, *sampled.margins), strict=True):
        if whole is not None:
            whole[..., lines[ROWS]] = part
    members = [rows, *state.members[1:]]
    free = problem.unpinned()  # where the known lines would go if they were free tells which class is which
    for axis in problem.inferred[1:]:
        (view,) = problem.views(axis, members)
        # A column's margin must be judged by its total in the sampled rows, not in all rows.
        strip = View(COLS, view.margins.limited_to(view.reduced), view.reduced)
        members[axis] = update_axis(free, axis, state, [strip]).members
    members[ROWS] = update_axis(free, ROWS, state, problem.views(ROWS, members)).members
    return [align(axis, own) for axis, own in zip(problem.axes, members, strict=True)]
