"""The search for the best optimum, and for the class counts.

Spectral starts race each other, and the winner climbs by splits and merges. Where the classes are clear-cut, that is
the best optimum and the search ends. Where they are not, it explores: it races fresh starts, Dirichlet ones among
them, and random changes to the best fit, until several rounds in a row have found nothing better.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter

from pyrobic.inference.climb import GLANCE, Climber, Settings
from pyrobic.inference.proposals import kick, melted
from pyrobic.inference.race import Entry
from pyrobic.inference.starts import Start, dirichlet_start, embed, given_start, spectral_starts

FIRST_COUNTS = (2, 4, 8)
"""Class counts of the spectral starts on a side whose count is free."""

GROWTHS, FINE_STEPS = (1.0, 2.0, 1.25), 17
"""For later starts: factors on the best fit's counts, and the products that a weak signal's embedding needs."""

FLAT_SWEEPS = 12
"""Sweeps that a Dirichlet start is given to leave the flat stretch."""

DOUBT, SMALL_DOUBT, SMALL = 0.08, 0.002, 40_000
"""Classes are not clear-cut if more than this share of the labels is expected to be wrong.

With few cells single lines sway theta and local optima abound, so there far less doubt is enough.
"""

FIELD, FIELD_CELLS = 24, 100_000
"""A round of exploration races this many candidates, or as many as hold this many memberships."""

PATIENCE, WORTH_GOING_ON = 8, 0.2
"""The exploration of a small problem ends after this many rounds in a row that gain less than this many nats."""

score_of = attrgetter("score")


class Search(Climber):
    def run(self) -> Entry:
        best = self.climb_from(self.first_starts())
        if self.loose(best.state):
            best = self.look_closer(best)
        most = DOUBT if self.problem.data.n_observed > SMALL else SMALL_DOUBT
        clear_cut = self.effort <= 1 and self.doubt(best.state) <= most and self.distinct(best.state)
        if not clear_cut and (explored := self.explore(best)) is not best:
            best = self.look_closer(explored)
        return best

    def refine(self, starts: Sequence[Start]) -> Entry:
        """Go on from the answer for a submatrix. It explores only if that left some of the classes asked for unused."""
        best = self.climb_from(starts)
        forced = [mix for mix in self.mixtures(best.state) if 1 < mix.count == self.ranges[mix.mode][0]]
        unused = any(mix.removals[0].gain > 0 for mix in forced)
        return self.explore(best) if unused else best

    def explore(self, best: Entry) -> Entry:
        """Kick the better of ``best`` and a fresh start. On small data, also follow a second, independent line."""
        if self.ranges == (range(1, 2), range(1, 2)):
            return best
        cells = sum(side.phi.numel() for side in best.state.sides)
        effort = self.effort * self.problem.family.search_effort
        field = max(4, int(min(FIELD, FIELD_CELLS / cells) * self.problem.family.search_effort**0.5))
        patience = math.ceil(effort * max(1, PATIENCE * min(1, FIELD_CELLS / (FIELD * cells))))
        best = self.kicked(max(best, self.fresh(best, field), key=score_of), field, patience)
        for _ in range(int(effort) if self.problem.data.n_observed <= SMALL else 0):
            best = max(best, self.kicked(self.fresh(best, field), field, patience), key=score_of)
        return best

    def fresh(self, like: Entry, field: int) -> Entry:
        """The best of new starts. Where the counts are free some have more, since weak classes emerge together."""
        counts = [self.allowed([round(n * factor) + (factor > 1) for n in like.state.n_classes]) for factor in GROWTHS]
        counts = [counts[start % len(counts)] for start in range(field // 2)]
        starts = [dirichlet_start(self.problem, pair, self.rng) for pair in counts]
        starts += spectral_starts(
            self.problem, embed(self.problem, max(map(min, counts)), self.rng, FINE_STEPS), counts, self.rng
        )
        return self.climb_from([*self.borrowed(like.state.n_classes), *starts], FLAT_SWEEPS)

    def borrowed(self, counts: tuple[int, int]) -> list[Start]:
        """The classes that the family's simpler relative finds, if it has one."""
        if (relative := self.problem.family.relative) is None:
            return []
        rows, cols = (range(count, count + 1) for count in counts)
        settings = Settings((rows, cols), "elbo", 0.1, self.referee.max_sweeps)
        family, _ = relative().bind(self.problem.data, {} if self.problem.family.bayesian else None)
        state = Search(self.problem.under(family), settings, self.rng).run().state
        return [given_start(self.problem, [side.phi for side in state.sides])]

    def kicked(self, best: Entry, field: int, patience: int) -> Entry:
        idle = 0
        while idle < patience:
            self._mixtures = None  # new random splits
            kicks = [kick(self.mixtures(best.state), self.ranges, self.rng) for _ in range(field - 1)]
            better = self.challenge(best, [*kicks, melted(self.problem, best.state, self.rng)], GLANCE)
            idle = 0 if better and better.score > best.score + WORTH_GOING_ON else idle + 1
            best = self.climb(better) if better else best
        return best

    def allowed(self, counts: Sequence[int]) -> tuple[int, int]:
        rows, cols = (min(max(n, own[0]), own[-1]) for n, own in zip(counts, self.ranges, strict=True))
        return rows, cols

    def first_starts(self) -> list[Start]:
        counts = [self.allowed((n, n)) for n in FIRST_COUNTS]
        return spectral_starts(self.problem, embed(self.problem, min(counts[-1]), self.rng), counts, self.rng)
