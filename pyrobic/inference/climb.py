"""Climbing from a start by the splits and merges that are predicted to gain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.problem import Problem
from pyrobic.inference.criteria import CRITERIA
from pyrobic.inference.moves import Mixture, Move
from pyrobic.inference.proposals import LEAST_GAIN, long_shots, neighbours, promising, renumbered
from pyrobic.inference.race import LEG, Entry, Referee
from pyrobic.inference.starts import Start
from pyrobic.inference.state import State

RACE_SWEEPS = 200
"""The longest race. The final run finishes a winner that needs more."""

GLANCE = 4
"""Sweeps after which a winner is taken as it is, to be improved by further moves."""

NEAR = 25.0
"""Two classes are not distinct if merging them would cost fewer nats than this."""

SURE = 100.0
"""A move that is predicted to gain this many nats is tried on its own first."""

CHEAP_CELLS = 1 << 20
"""Up to this many stored cells all neighbouring class counts are fitted. Above it, those predicted to be near."""


class Settings(NamedTuple):
    ranges: tuple[range, range]
    criterion: str
    effort: float
    max_sweeps: int


class Found(NamedTuple):
    state: State
    compared: dict[tuple[int, int], Entry]  # the converged run at the chosen class counts, and at their neighbours


class Climber:
    def __init__(self, problem: Problem, settings: Settings, rng: np.random.Generator) -> None:
        if (family := problem.family.for_search()) is not problem.family:
            problem = replace(problem, family=family)
        self.problem, self.ranges, self.effort, self.rng = problem, settings.ranges, settings.effort, rng
        self.criterion = CRITERIA[settings.criterion](problem)
        self.referee = Referee(self.criterion, min(settings.max_sweeps, RACE_SWEEPS))
        self.max_sweeps, self.subtle = settings.max_sweeps, False
        self._mixtures: tuple[State, list[Mixture]] | None = None

    def climb_from(self, starts: Sequence[Start], grace: int = 0) -> Entry:
        return self.climb(self.enter(starts, grace, max(3 * grace, LEG)))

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
            options = promising(self.mixtures(best.state), self.ranges) if worth_a_look else []
            starts = [start for _, start in options]
            if starts and not best.finished:  # a move must beat going on without it
                starts.append(best.state.members)
            sure = starts[:1] if options and options[0][0] > SURE else []
            better = self.challenge(best, sure, enough=LEG)
            if better := better or self.challenge(best, starts[len(sure) :], enough=sweeps):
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
        """Fit the class counts next to the chosen ones, and go on from any that is better."""
        least = -math.inf if self.problem.data.cells.stored <= CHEAP_CELLS else -NEAR
        while True:
            mixtures = self.mixtures(best.state)
            better = self.challenge(best, renumbered(mixtures))
            near = {} if better else self.referee.converge(neighbours(mixtures, self.ranges, least), self.max_sweeps)
            if rivals := [run.state.members for run in near.values() if run.score > best.score + LEAST_GAIN]:
                better = self.challenge(best, rivals)
            if better is None or (better := self.climb(better)).score <= best.score + LEAST_GAIN:
                # A higher score belongs to a run with a class that has no members, which is never chosen.
                lower = {counts: run for counts, run in near.items() if run.score < best.score}
                return Found(best.state, lower | {best.state.n_classes: best})
            best = better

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
