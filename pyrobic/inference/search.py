"""The search for the best optimum, and for the class counts.

Spectral starts race each other, and the winner climbs by splits and merges. Where the classes are clear-cut, that is
the best optimum and the search ends. Where they are not, it explores: it races fresh starts, Dirichlet ones among
them, and random changes to the best fit, until several rounds in a row have found nothing better.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.problem import Problem
from pyrobic.inference.criteria import CRITERIA
from pyrobic.inference.moves import Mixture, Move
from pyrobic.inference.proposals import LEAST_GAIN, kick, long_shots, melted, neighbours, promising
from pyrobic.inference.race import Entry, Referee
from pyrobic.inference.starts import Start, dirichlet_start, embed, given_start, spectral_starts
from pyrobic.inference.state import State

RACE_SWEEPS = 200
"""The longest race. The final run finishes a winner that needs more."""

FIRST_COUNTS = (2, 4, 8)
"""Class counts of the spectral starts on a side whose count is free."""

GROWTHS, FINE_STEPS = (1.0, 2.0, 1.25), 17
"""For later starts: factors on the best fit's counts, and the products that a weak signal's embedding needs."""

GLANCE = 4
"""Sweeps after which a winner is taken as it is, to be improved by further moves."""

FLAT_SWEEPS = 12
"""Sweeps that a Dirichlet start is given to leave the flat stretch."""

DOUBT, SMALL_DOUBT, SMALL = 0.08, 0.002, 40_000
"""Classes are not clear-cut if more than this share of the labels is expected to be wrong.

With few cells single lines sway theta and local optima abound, so there far less doubt is enough.
"""

NEAR = 25.0
"""Nor are they if a merge would cost fewer nats than this."""

NARROW = 8.0
"""Nats by which a prediction may well understate a split or a merge."""

FIELD, FIELD_CELLS = 24, 100_000
"""A round of exploration races this many candidates, or as many as hold this many memberships."""

PATIENCE, WORTH_GOING_ON = 8, 0.2
"""The exploration of a small problem ends after this many rounds in a row that gain less than this many nats."""

score_of = attrgetter("score")


class Settings(NamedTuple):
    ranges: tuple[range, range]
    criterion: str
    effort: float
    max_sweeps: int


class Found(NamedTuple):
    state: State
    seen: dict[tuple[int, int], float]  # the best score at each pair of counts tried


class Search:
    def __init__(self, problem: Problem, settings: Settings, rng: np.random.Generator) -> None:
        if (family := problem.family.for_search()) is not problem.family:
            problem = replace(problem, family=family)
        self.problem, self.ranges, self.effort, self.rng = problem, settings.ranges, settings.effort, rng
        self.criterion = CRITERIA[settings.criterion](problem)
        self.referee = Referee(self.criterion, min(settings.max_sweeps, RACE_SWEEPS))
        self.subtle = False
        self._mixtures: tuple[State, list[Mixture]] | None = None

    def run(self) -> Found:
        best = self.climb_from(self.first_starts())
        if self.loose(best.state):
            best = self.look_closer(best)
        most = DOUBT if self.problem.data.n_observed > SMALL else SMALL_DOUBT
        clear_cut = self.effort <= 1 and self.doubt(best.state) <= most and self.distinct(best.state)
        if not clear_cut and (explored := self.explore(best)) is not best:
            best = self.look_closer(explored)
        return self.finish(best)

    def refine(self, starts: Sequence[Start]) -> Found:
        """Go on from the answer for a submatrix. It explores only if that left some of the classes asked for unused."""
        best = self.climb_from(starts)
        forced = [mix for mix in self.mixtures(best.state) if 1 < mix.count == self.ranges[mix.mode][0]]
        unused = any(mix.removals[0].gain > 0 for mix in forced)
        return self.finish(self.explore(best) if unused else best)

    def climb_from(self, starts: Sequence[Start], grace: int = 0) -> Entry:
        return self.climb(self.enter(starts, grace, max(3 * grace, GLANCE)))

    def enter(self, starts: Sequence[Start], grace: int = 0, enough: float = math.inf) -> Entry:
        winner = self.referee.race(starts, grace=grace, enough=enough)
        if winner is None:
            raise FloatingPointError("the ELBO is not a number at any start")
        return self.pruned(winner, enough)

    def challenge(self, best: Entry, starts: Sequence[Start], grace: int = 0, enough: float = math.inf) -> Entry | None:
        winner = self.referee.race(starts, best.score + LEAST_GAIN, grace, enough)
        winner = winner and self.pruned(winner, enough)
        return winner if winner and winner.score > best.score + LEAST_GAIN else None

    def climb(self, best: Entry) -> Entry:
        """Make the moves that are predicted to gain, for as long as they do.

        A fit with surplus classes converges slowly, so moves are tried on it long before it has.
        """
        sweeps, secured = GLANCE, None
        while True:
            if best.finished:
                # The ICL can fall as a run converges, and so can any score when an unused class is dropped.
                if secured and best.score <= secured.score + LEAST_GAIN:
                    return secured
                secured = best
            worth_a_look = best.finished or self.loose(best.state)
            starts = promising(self.mixtures(best.state), self.ranges) if worth_a_look else []
            if starts and not best.finished:  # a move must beat going on without it
                starts.append(best.state.members)
            if better := self.challenge(best, starts, enough=sweeps):
                best, sweeps = better, sweeps + (not best.finished)
            elif not best.finished:
                sweeps *= 4
                best = self.enter([best.state.members], enough=sweeps)

    def look_closer(self, best: Entry) -> Entry:
        """Classes that overlap may hide within one. So split with more care, and try long shots."""
        self.subtle, self._mixtures = True, None
        best = self.climb(best)
        while better := self.challenge(best, long_shots(self.mixtures(best.state), self.ranges), 2 * GLANCE):
            best = self.climb(better)
        self.subtle = False
        return best

    def finish(self, best: Entry) -> Found:
        """Try the counts next to the chosen ones if they are predicted to lose narrowly. Note all their scores."""
        while True:
            near = []
            for gain, counts, start in neighbours(self.mixtures(best.state), self.ranges):
                if gain > -NARROW:
                    near.append(start)
                else:
                    self.referee.note(counts, best.score + gain)
            if not (better := self.challenge(best, near)):
                # Any higher score belonged to a run that had not converged, or that had a class without members.
                seen = {counts: score for counts, score in self.referee.seen.items() if score < best.score}
                return Found(best.state, seen | {best.state.n_classes: best.score})
            best = self.climb(better)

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
        state = Search(self.problem.under(relative()), settings, self.rng).run().state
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

    def doubt(self, state: State, modes: Sequence[int] = (ROWS, COLS)) -> float:
        """The expected share of wrong labels among the lines that have cells, in the mode where it is largest."""
        return max(
            float(((1 - mixture.members.phi.amax(0)) * (mixture.reduced[:, 0].sum(0) > 0)).mean())
            for mixture in self.mixtures(state)
            if mixture.mode in modes
        )

    def loose(self, state: State) -> bool:
        """Whether there is room for another class: because a count is free, or because a merge would cost little."""
        return max(map(len, self.ranges)) > 1 or any(
            mix.count > 2 and mix.removals[0].gain > -2 * NEAR for mix in self.mixtures(state)
        )

    def distinct(self, state: State) -> bool:
        """Whether each class is one whole: no split gains, and no merge comes cheap."""
        return all(
            mix.splits[0].gain <= self.criterion.chance(mix.other_count)
            and mix.removals
            and mix.removals[0].gain < -NEAR
            for mix in self.mixtures(state)
            if self.ranges[mix.mode][-1] > 1
        )

    def pruned(self, entry: Entry, enough: float) -> Entry:
        """Without the classes that no line prefers, as far as the counts may fall."""
        members, changed = [], False
        for mixture, counts in zip(self.mixtures(entry.state), self.ranges, strict=True):
            empty = []
            if mixture.count > counts[0]:
                labelled = torch.bincount(mixture.members.phi.max(0).indices, minlength=mixture.count)
                empty = (labelled == 0).nonzero()[: mixture.count - counts[0], 0].tolist()
            members.append(mixture.apply([Move(0.0, "dissolve", (k,)) for k in empty]) if empty else mixture.members)
            changed |= bool(empty)
        return self.enter([(members[ROWS], members[COLS])], enough=enough) if changed else entry

    def mixtures(self, state: State) -> list[Mixture]:
        if self._mixtures is None or self._mixtures[0] is not state:
            self._mixtures = (
                state,
                [Mixture(self.criterion, state, mode, self.rng, self.subtle) for mode in (ROWS, COLS)],
            )
        return self._mixtures[1]

    def allowed(self, counts: Sequence[int]) -> tuple[int, int]:
        rows, cols = (min(max(n, own[0]), own[-1]) for n, own in zip(counts, self.ranges, strict=True))
        return rows, cols

    def first_starts(self) -> list[Start]:
        counts = [self.allowed((n, n)) for n in FIRST_COUNTS]
        return spectral_starts(self.problem, embed(self.problem, min(counts[-1]), self.rng), counts, self.rng)


def canonical(problem: Problem, state: State) -> State:
    """Number the classes by falling size, then by first member, so that equal partitions get equal labels.

    A class that holds known labels keeps its number.
    """
    orders = []
    for mode, side in zip(problem.modes, state.sides, strict=True):
        labels, count = side.phi.max(0).indices.cpu().numpy(), len(side.phi)
        first = np.full(count, mode.size)
        np.minimum.at(first, labels, np.arange(mode.size))
        ranked = np.lexsort((-side.pi.cpu().numpy(), first, -np.bincount(labels, minlength=count)))
        order = np.arange(count)
        free = ~np.isin(order, [] if mode.known is None else mode.known.cpu().numpy())
        order[free] = ranked[free[ranked]]
        orders.append(torch.from_numpy(order).to(side.phi.device))
    return state.select(*orders)
