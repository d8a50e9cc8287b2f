"""The search for the best optimum, and for the class counts.

Spectral starts race each other, and the winner ascends by splits and merges. Where the classes are clear-cut, that is
the best optimum and the search ends. Where they are not, it explores: it races fresh starts, Dirichlet ones among
them, and random changes to the best fit, until several rounds in a row have found nothing better.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from pyrobic.inference.search.local import FEW_SWEEPS, LocalSearch, Settings
from pyrobic.inference.search.proposals import annealed, perturbed
from pyrobic.inference.search.race import Candidate, score_of
from pyrobic.inference.starts import Start, dirichlet_start, given_start, spectral_starts
from pyrobic.model.problem import remade
from pyrobic.model.table import Table

FIRST_COUNTS = (2, 4, 8)
"""Class counts of the spectral starts on an axis whose count is free."""

GROWTHS, FINE_STEPS = (1.0, 2.0, 1.25), 17
"""For later starts: factors on the best fit's counts, and the products that a weak signal's embedding needs."""

FLAT_SWEEPS = 12
"""Sweeps that a Dirichlet start is given to leave the flat stretch."""

DOUBT, SMALL_DOUBT, SMALL = 0.08, 0.002, 40_000
"""Classes are not clear-cut if more than this share of the labels is expected to be wrong.

With few cells single lines sway theta and local optima abound, so there far less doubt is enough.
"""

CANDIDATES, ROUND_CELLS = 24, 100_000
"""A round of exploration races this many candidates, or as many as hold this many memberships."""

PATIENCE, WORTH_GOING_ON = 8, 0.2
"""The exploration of a small problem ends after this many rounds in a row that gain less than this many nats."""


class Search(LocalSearch):
    def run(self) -> Candidate:
        best = self.ascend_from(self.first_starts())
        if self.has_room(best.state):
            best = self.split_carefully(best)
        most = DOUBT if self.problem.n_observed > SMALL else SMALL_DOUBT
        clear_cut = (
            self.effort <= 1 and self.doubt(best.state, self.problem.inferred) <= most and self.distinct(best.state)
        )
        if not clear_cut and (explored := self.explore(best)) is not best:
            best = self.split_carefully(explored)
        return best

    def refine(self, starts: Sequence[Start]) -> Candidate:
        """Go on from the answer for a submatrix. It explores only if that left some of the classes asked for unused."""
        best = self.ascend_from(starts)
        forced = [mix for mix in self.mixtures(best.state) if 1 < mix.count == self.ranges[mix.axis][0]]
        unused = any(mix.removals[0].gain > 0 for mix in forced)
        return self.explore(best) if unused else best

    def explore(self, best: Candidate) -> Candidate:
        """Perturb the better of ``best`` and a fresh start. On small data, also follow a second, independent line."""
        if all(counts[-1] == 1 for counts in self.ranges):
            return best
        cells = sum(best.state.axes[axis].phi.numel() for axis in self.problem.inferred)
        share = min(table.family.search_effort for table in self.problem.tables)
        effort = self.effort * share
        n_candidates = max(4, int(min(CANDIDATES, ROUND_CELLS / cells) * share**0.5))
        patience = math.ceil(effort * max(1, PATIENCE * min(1, ROUND_CELLS / (CANDIDATES * cells))))
        best = self.perturb(max(best, self.fresh(best, n_candidates), key=score_of), n_candidates, patience)
        for _ in range(int(effort) if self.problem.n_observed <= SMALL else 0):
            best = max(best, self.perturb(self.fresh(best, n_candidates), n_candidates, patience), key=score_of)
        return best

    def fresh(self, like: Candidate, n_candidates: int) -> Candidate:
        """The best of new starts. Where the counts are free some have more, since weak classes emerge together."""
        counts = [self.allowed([round(n * factor) + (factor > 1) for n in like.state.counts]) for factor in GROWTHS]
        counts = [counts[start % len(counts)] for start in range(n_candidates // 2)]
        starts = [dirichlet_start(self.problem, pair, self.rng) for pair in counts]
        starts += spectral_starts(self.problem, counts, self.rng, FINE_STEPS)
        return self.ascend_from([*self.borrowed(like.state.counts), *starts], FLAT_SWEEPS)

    def borrowed(self, counts: tuple[int, ...]) -> list[Start]:
        """The classes that the families' simpler relatives find, if any has one."""
        if not any(table.family.relative for table in self.problem.tables):
            return []
        settings = Settings(tuple([range(count, count + 1) for count in counts]), "elbo", 0.1, self.runner.max_sweeps)
        state = Search(self.problem.map(self._under_relative), settings, self.rng).run().state
        return [given_start(self.problem, [axis.phi for axis in state.axes])]

    def _under_relative(self, table: Table) -> Table:
        if table.family.relative is None:
            return table
        family, _ = table.family.relative().bind(table.data, {})
        return remade(table, family.posterior if self.problem.has_prior else family.point, table.data)

    def perturb(self, best: Candidate, n_candidates: int, patience: int) -> Candidate:
        idle = 0
        while idle < patience:
            self._mixtures = None  # new random splits
            changed = [perturbed(self.mixtures(best.state), self.ranges, self.rng) for _ in range(n_candidates - 1)]
            better = self.challenge(best, [*changed, annealed(self.problem, best.state, self.rng)], FEW_SWEEPS)
            idle = 0 if better and better.score > best.score + WORTH_GOING_ON else idle + 1
            best = self.ascend(better) if better else best
        return best

    def allowed(self, counts: Sequence[int]) -> list[int]:
        return [min(max(n, own[0]), own[-1]) for n, own in zip(counts, self.ranges, strict=True)]

    def first_starts(self) -> list[Start]:
        return spectral_starts(self.problem, [self.allowed([n] * len(self.ranges)) for n in FIRST_COUNTS], self.rng)
