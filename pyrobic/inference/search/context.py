"""What all steps of one search share, and what they hand each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np

from pyrobic.families.smooth import Smooth
from pyrobic.inference.search.criteria import Criterion
from pyrobic.limits import FREE_CLASSES
from pyrobic.model.problem import Problem
from pyrobic.model.state import State
from pyrobic.model.table import Table

SECONDS = {"table": 3e-4, "block": 4e-7, "membership": 2.4e-8, "cell": 5e-10}
"""About what one core takes in a sweep for each of these. A cell takes that again for every eight classes."""

SMOOTH_SECONDS = {"table": 5e-4, "series": 1.2e-3, "node": 8e-8, "power": 1.2e-8, "term": 6e-11}
"""What a smooth family adds: for its table, and for series in it; for each statistic of each block, each power of a
line's offset in each class, and each multiplication in a product.
"""

ALLOWANCE = {"least": 1.0, "cell": 1.3e-6, "ample": 15.0}
"""The seconds of such work after which a search tries nothing optional: at least, and for each stored cell.

Past an ample number, further cells add only a tenth as much, since a submatrix has then been searched first.
"""


CHEAP_SWEEP = 3e-3
"""Where a sweep takes fewer seconds than this, every run converges in full, whatever the allowance."""

LAST_SWEEPS = 15
"""The allowance must leave time for this many sweeps, in which the fit converges."""


FEWEST_SWEEPS, LOWEST_CEILING = 25, 20
"""The default ceiling falls until the allowance pays for this many sweeps, but not below this many classes."""


class Candidate(NamedTuple):
    score: float
    state: State
    finished: bool  # False if it was stopped before it converged


score_of = attrgetter("score")


class Found(NamedTuple):
    problem: Problem  # with the shared values that were learnt
    state: State
    compared: dict[tuple[int, ...], Candidate]  # the converged run at the chosen class counts, and at their neighbours
    rough: bool = False  # whether the search used up its allowance


@dataclass(frozen=True)
class Search:
    problem: Problem
    criterion: Criterion
    ranges: tuple[range, ...]
    open_ended: Sequence[int]
    effort: float
    max_sweeps: int
    rng: np.random.Generator

    def on(self, problem: Problem) -> Search:
        return replace(self, problem=problem, criterion=type(self.criterion)(problem))

    def allowed(self, counts: Sequence[float]) -> list[int]:
        return [min(max(round(n), own[0]), own[-1]) for n, own in zip(counts, self.ranges, strict=True)]

    def memberships(self, counts: Sequence[int]) -> int:
        """Each further table on the rows adds about a third of their work again."""
        sizes = [counts[axis] * self.problem.axes[axis].size for axis in self.problem.inferred]
        return sum(sizes) + sizes[0] * (len(self.problem.tables) - 1) // 3

    def values(self, counts: Sequence[int]) -> int:
        """About the numbers that a run holds for its lines."""
        return self.memberships(counts) + sum(_powers(table, counts) for table in self.problem.tables) * 2

    def sweep_work(self, counts: Sequence[int], n_runs: int = 1) -> float:
        work = self._plain_work(counts, n_runs) + sum(
            _smooth_work(table, counts, n_runs) for table in self.problem.tables
        )
        return work / min(table.family.search_effort for table in self.problem.tables)

    def slowness(self, counts: Sequence[int]) -> float:
        """How much more the work of a move counts than under conjugate families."""
        return self.sweep_work(counts) / self._plain_work(counts, 1)

    def _plain_work(self, counts: Sequence[int], n_runs: int) -> float:
        problem = self.problem
        own = SECONDS["membership"] * self.memberships(counts) + SECONDS["cell"] * problem.stored * max(counts) / 8
        own += SECONDS["block"] * counts[0] * sum(counts[1:])
        return SECONDS["table"] * len(problem.tables) + SECONDS["cell"] * problem.stored + n_runs * own

    @property
    def allowance(self) -> float:
        seconds = ALLOWANCE["cell"] * self.problem.stored
        return self.effort * max(ALLOWANCE["least"], min(seconds, ALLOWANCE["ample"] + seconds / 10))

    def has_time(self, counts: Sequence[int]) -> bool:
        """Whether the allowance leaves time for more than converging at these counts."""
        meter = self.problem.meter
        return meter.work + LAST_SWEEPS * self.sweep_work(counts) < self.allowance and not meter.late()

    def hurried(self, counts: Sequence[int]) -> bool:
        """Whether runs must make do with the rough tolerance."""
        return self.sweep_work(counts) > CHEAP_SWEEP and not self.has_time(counts)

    def report(self, stage: str, state: State) -> None:
        self.problem.meter.stage = f"{stage} at {counts_text(state)}"


def affordable(search: Search) -> tuple[range, ...]:
    """The ranges of the class counts, with a lower default ceiling where a smooth family's sweeps would be too slow."""
    ranges = search.ranges
    for most in (
        range(FREE_CLASSES, LOWEST_CEILING - 1, -5) if any(t.has_offsets for t in search.problem.tables) else ()
    ):
        ranges = tuple(
            range(own[0], max(own[0], min(own[-1], most)) + 1) if axis in search.open_ended else own
            for axis, own in enumerate(search.ranges)
        )
        if FEWEST_SWEEPS * search.sweep_work([own[-1] for own in ranges]) < search.allowance:
            break
    return ranges


def _terms(table: Table, counts: Sequence[int]) -> list[int]:
    """For each side, its classes times the terms of its series."""
    family = cast(Smooth, table.family)
    return [counts[axis] * family.span(name).terms for axis, name in zip(table.axes, ("rows", "cols"), strict=True)]


def _powers(table: Table, counts: Sequence[int]) -> int:
    return int(np.dot(_terms(table, counts), table.data.shape)) if table.has_offsets else 0


def _smooth_work(table: Table, counts: Sequence[int], n_runs: int) -> float:
    if not isinstance(family := table.family, Smooth):
        return 0.0
    n_blocks, varying = (
        counts[0] * (table.data.shape[1] if table.each else counts[table.number + 1]),
        len(family.levels or (0, 1)),
    )
    own = (
        SMOOTH_SECONDS["node"]
        * n_blocks
        * (family.span("sum").terms * varying + family.n_fixed + 20)
        * family.n_free
        / 2
    )
    if table.has_offsets:
        (rows, cols), (n_rows, n_cols) = _terms(table, counts), table.data.shape
        terms = (
            3 * rows * min(cols, n_cols) * n_rows + 3 * cols * rows * n_cols + (rows + cols) * table.data.cells.cost / 2
        )
        own += SMOOTH_SECONDS["power"] * _powers(table, counts) + SMOOTH_SECONDS["term"] * terms * varying / 2
    return SMOOTH_SECONDS["table"] + SMOOTH_SECONDS["series"] * table.has_offsets + n_runs * own


def counts_text(state: State) -> str:
    return f"{state.counts[0]} x {sum(blocks.stats.shape[-2] for blocks in state.blocks)} classes"
