"""Local search: ascending from a start by the splits and merges that are predicted to gain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from pyrobic.inference.search.criteria import CRITERIA
from pyrobic.inference.search.moves import Mixture, Move
from pyrobic.inference.search.proposals import LEAST_GAIN, losing_splits, neighbours, promising, renumbered
from pyrobic.inference.search.race import ROUND, Candidate, Runner
from pyrobic.inference.starts import Start
from pyrobic.model.problem import Problem
from pyrobic.model.state import State
from pyrobic.model.table import Table

MOST_SWEEPS = 200
"""The most sweeps of a candidate. The final run finishes a winner that needs more."""

FEW_SWEEPS = 4
"""Sweeps after which a winner is taken as it is, to be improved by further moves."""

NEAR = 25.0
"""Two classes are not distinct if merging them would cost fewer nats than this."""

SURE = 100.0
"""A move that is predicted to gain this many nats is tried on its own first."""

CHEAP_CELLS = 1 << 20
"""Up to this many stored cells all neighbouring class counts are fitted. Above it, those predicted to be near."""


class Settings(NamedTuple):
    ranges: tuple[range, ...]
    criterion: str
    effort: float
    max_sweeps: int


class Found(NamedTuple):
    state: State
    compared: dict[tuple[int, ...], Candidate]  # the converged run at the chosen class counts, and at their neighbours


class LocalSearch:
    def __init__(self, problem: Problem, settings: Settings, rng: np.random.Generator) -> None:
        problem = problem.map(Table.for_search)
        self.problem, self.ranges, self.effort, self.rng = problem, settings.ranges, settings.effort, rng
        self.criterion = CRITERIA[settings.criterion](problem)
        self.runner = Runner(self.criterion, min(settings.max_sweeps, MOST_SWEEPS))
        self.max_sweeps, self.careful = settings.max_sweeps, False
        self._mixtures: tuple[State, list[Mixture]] | None = None

    def ascend_from(self, starts: Sequence[Start], min_sweeps: int = 0) -> Candidate:
        return self.ascend(self.best_of(starts, min_sweeps, max(3 * min_sweeps, ROUND)))

    def best_of(self, starts: Sequence[Start], min_sweeps: int = 0, enough: float = math.inf) -> Candidate:
        winner = self.runner.best_of(starts, min_sweeps=min_sweeps, enough=enough)
        if winner is None:
            raise FloatingPointError("the ELBO is not a number at any start")
        return self.pruned(winner, enough)

    def challenge(
        self, best: Candidate, starts: Sequence[Start], min_sweeps: int = 0, enough: float = math.inf
    ) -> Candidate | None:
        winner = self.runner.best_of(starts, best.score + LEAST_GAIN, min_sweeps, enough)
        winner = winner and self.pruned(winner, enough)
        return winner if winner and winner.score > best.score + LEAST_GAIN else None

    def ascend(self, best: Candidate) -> Candidate:
        """Make the moves that are predicted to gain, for as long as they do.

        A fit with surplus classes converges slowly, so moves are tried on it long before it has.
        """
        sweeps, secured = FEW_SWEEPS, None
        while True:
            if best.finished:
                # The ICL can fall as a run converges, and so can any score when an unused class is dropped.
                if secured and best.score <= secured.score + LEAST_GAIN:
                    return secured
                secured = best
            worth_a_look = best.finished or self.has_room(best.state)
            options = promising(self.mixtures(best.state), self.ranges) if worth_a_look else []
            starts = [start for _, start in options]
            if starts and not best.finished:  # a move must beat going on without it
                starts.append(best.state.members)
            sure = starts[:1] if options and options[0][0] > SURE else []
            better = self.challenge(best, sure, enough=ROUND)
            if better := better or self.challenge(best, starts[len(sure) :], enough=sweeps):
                best, sweeps = better, sweeps + (not best.finished)
            elif not best.finished:
                sweeps *= 4
                best = self.best_of([best.state.members], enough=sweeps)

    def split_carefully(self, best: Candidate) -> Candidate:
        """Classes that overlap may hide within one. So split with more care, and try splits that seem to lose."""
        self.careful, self._mixtures = True, None
        best = self.ascend(best)
        while better := self.challenge(best, losing_splits(self.mixtures(best.state), self.ranges), 2 * FEW_SWEEPS):
            best = self.ascend(better)
        self.careful = False
        return best

    def finish(self, best: Candidate) -> Found:
        """Fit the class counts next to the chosen ones, and go on from any that is better."""
        least = -math.inf if self.problem.stored <= CHEAP_CELLS else -NEAR
        while True:
            mixtures = self.mixtures(best.state)
            better = self.challenge(best, renumbered(mixtures))
            near = {} if better else self.runner.converge(neighbours(mixtures, self.ranges, least), self.max_sweeps)
            if rivals := [run.state.members for run in near.values() if run.score > best.score + LEAST_GAIN]:
                better = self.challenge(best, rivals)
            if better is None or (better := self.ascend(better)).score <= best.score + LEAST_GAIN:
                # A higher score belongs to a run with a class that has no members, which is never chosen.
                lower = {counts: run for counts, run in near.items() if run.score < best.score}
                return Found(best.state, lower | {best.state.counts: best})
            best = better

    def doubt(self, state: State, axes: Sequence[int]) -> float:
        """The expected share of wrong labels among the lines that have cells, on the axis where it is largest."""
        mixtures = [self.mixtures(state)[axis] for axis in axes]
        return max(
            float(((1 - mix.members.phi.amax(0)) * (sum(view.line_weights() for view in mix.views) > 0)).mean())
            for mix in mixtures
        )

    def has_room(self, state: State) -> bool:
        """Whether there is room for another class: because a count is free, or because a merge would cost little."""
        return max(map(len, self.ranges)) > 1 or any(
            mix.count > 2 and mix.removals[0].gain > -2 * NEAR for mix in self.mixtures(state)
        )

    def distinct(self, state: State) -> bool:
        """Whether each class is one whole: no split gains, and no merge comes cheap."""
        return all(
            mix.splits[0].gain <= self.criterion.chance(mix.axis, state)
            and mix.removals
            and mix.removals[0].gain < -NEAR
            for mix in self.mixtures(state)
            if self.ranges[mix.axis][-1] > 1
        )

    def pruned(self, candidate: Candidate, enough: float) -> Candidate:
        """Without the classes that no line prefers, as far as the counts may fall."""
        members, changed = [], False
        for mixture, counts in zip(self.mixtures(candidate.state), self.ranges, strict=True):
            empty = []
            if mixture.count > counts[0]:
                labelled = torch.bincount(mixture.members.phi.max(0).indices, minlength=mixture.count)
                empty = (labelled == 0).nonzero()[: mixture.count - counts[0], 0].tolist()
            members.append(mixture.apply([Move(0.0, "dissolve", (k,)) for k in empty]) if empty else mixture.members)
            changed |= bool(empty)
        return self.best_of([members], enough=enough) if changed else candidate

    def mixtures(self, state: State) -> list[Mixture]:
        if self._mixtures is None or self._mixtures[0] is not state:
            self._mixtures = (
                state,
                [Mixture(self.criterion, state, axis, self.rng, self.careful) for axis in range(len(state.axes))],
            )
        return self._mixtures[1]
