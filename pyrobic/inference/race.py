"""Run many candidates at once, and drop each as soon as it cannot win."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import torch

from pyrobic.inference.cavi import start_sides, sweep
from pyrobic.inference.criteria import Criterion
from pyrobic.inference.elbo import elbo
from pyrobic.inference.starts import Start
from pyrobic.inference.state import State, stack_sides

LEG = 2
"""Sweeps between two looks at the field."""

LOOKAHEAD = 8
"""A candidate is dropped if this many more legs, at the pace of its last one, would not put it in front."""

FINISHED = 2e-6
"""Nats a line, in one leg, below which a candidate has finished."""

BATCH_CELLS = 1 << 22
"""The most memberships in one batch, which bounds the memory."""


class Entry(NamedTuple):
    score: float
    state: State
    finished: bool  # False if the race was called before it converged


class Referee:
    """Runs the races of one search, and notes the best score seen for each pair of class counts."""

    def __init__(self, criterion: Criterion, max_sweeps: int) -> None:
        self.criterion, self.problem, self.max_sweeps = criterion, criterion.problem, max_sweeps
        self.seen: dict[tuple[int, int], float] = {}

    def note(self, counts: tuple[int, int], score: float) -> None:
        self.seen[counts] = max(score, self.seen.get(counts, -math.inf))

    def race(
        self, starts: Sequence[Start], bar: float = -math.inf, grace: int = 0, enough: float = math.inf
    ) -> Entry | None:
        """The winner, if it beats ``bar``.

        No candidate is dropped in the first ``grace`` sweeps. After ``enough`` sweeps, the first to pass the bar wins.
        """
        largest = max((rows.phi.numel() + cols.phi.numel() for rows, cols in starts), default=1)
        per_batch = max(1, BATCH_CELLS // largest)
        winner = None
        for first in range(0, len(starts), per_batch):
            heat = starts[first : first + per_batch]
            winner = self._heat(heat, winner.score if winner else bar, grace, enough) or winner
            if winner and math.isfinite(bar + enough):  # heats are costly here, and the likeliest came first
                break
        return winner

    def _heat(self, starts: Sequence[Start], bar: float, grace: int, enough: float) -> Entry | None:
        problem = self.problem
        rows, cols = (stack_sides(problem, members) for members in zip(*starts, strict=True))
        field = start_sides(problem, (rows, cols))
        counts = [(len(rows.phi), len(cols.phi)) for rows, cols in starts]
        finished = max(FINISHED * sum(problem.data.shape), 1e-3)
        sweeps, bounds = 0, None
        while True:
            length = min(max(LEG, grace - sweeps), self.max_sweeps - sweeps)
            for left in range(length, 0, -1):
                if left == 1 and (
                    bounds is None or length > LEG
                ):  # the first sweeps of a start say nothing of its pace
                    bounds, length = elbo(problem, field), 1
                field, sweeps = sweep(problem, field), sweeps + 1
            before, bounds = bounds, elbo(problem, field)
            paces = ((bounds - (bounds if before is None else before)) * (LEG / max(length, 1))).tolist()
            scores = self.criterion.score(field, bounds).tolist()
            for pair, score in zip(counts, scores, strict=True):
                self.note(pair, score)
            leader = max(range(len(scores)), key=scores.__getitem__)
            running = [
                index
                for index, (score, pace) in enumerate(zip(scores, paces, strict=True))
                if pace > finished and score + LOOKAHEAD * pace > max(bar, scores[leader])
            ]
            over = not running or sweeps >= self.max_sweeps
            if scores[leader] > bar and (over or sweeps >= enough):
                return Entry(scores[leader], field.run(leader), over or leader not in running)
            if over:
                return None
            kept = sorted({leader, *running})
            if len(kept) < len(counts):
                index = torch.tensor(kept, device=bounds.device)
                field, bounds, counts = field.map(itemgetter(index)), bounds[index], [counts[k] for k in kept]
