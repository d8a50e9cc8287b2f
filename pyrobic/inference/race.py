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
    """Runs the races of one search."""

    def __init__(self, criterion: Criterion, max_sweeps: int) -> None:
        self.criterion, self.problem, self.max_sweeps = criterion, criterion.problem, max_sweeps
        self.least_pace = max(FINISHED * sum(self.problem.data.shape), 1e-3)

    def race(
        self, starts: Sequence[Start], bar: float = -math.inf, grace: int = 0, enough: float = math.inf
    ) -> Entry | None:
        """The winner, if it beats ``bar``.

        No candidate is dropped in the first ``grace`` sweeps. After ``enough`` sweeps, the first to pass the bar wins.
        """
        winner = None
        for heat in _batches(starts):
            winner = self._heat(heat, winner.score if winner else bar, grace, enough) or winner
            if winner and math.isfinite(bar + enough):  # heats are costly here, and the likeliest came first
                break
        return winner

    def _heat(self, starts: Sequence[Start], bar: float, grace: int, enough: float) -> Entry | None:
        problem = self.problem
        field, sweeps, bounds = self._field(starts), 0, None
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
            leader = max(range(len(scores)), key=scores.__getitem__)
            running = [
                index
                for index, (score, pace) in enumerate(zip(scores, paces, strict=True))
                if pace > self.least_pace and score + LOOKAHEAD * pace > max(bar, scores[leader])
            ]
            over = not running or sweeps >= self.max_sweeps
            if scores[leader] > bar and (over or sweeps >= enough):
                return Entry(scores[leader], field.run(leader), over or leader not in running)
            if over:
                return None
            kept = sorted({leader, *running})
            if len(kept) < len(scores):
                index = torch.tensor(kept, device=bounds.device)
                field, bounds = field.map(itemgetter(index)), bounds[index]

    def converge(self, starts: Sequence[Start], max_sweeps: int) -> dict[tuple[int, int], Entry]:
        """The best converged run at each pair of class counts. Counts at which none converges are left out."""
        best: dict[tuple[int, int], Entry] = {}
        for batch in _batches(starts):
            field, counts = self._field(batch), [(len(rows.phi), len(cols.phi)) for rows, cols in batch]
            bounds = elbo(self.problem, field)
            for _ in range(max_sweeps):
                field = sweep(self.problem, field)
                before, bounds = bounds, elbo(self.problem, field)
                paces, scores = (LEG * (bounds - before)).tolist(), self.criterion.score(field, bounds).tolist()
                kept = []
                for index, (pair, pace, score) in enumerate(zip(counts, paces, scores, strict=True)):
                    bar = best[pair].score if pair in best else -math.inf
                    if pace > self.least_pace and score + LOOKAHEAD * pace > bar:
                        kept.append(index)
                    elif score > bar:
                        best[pair] = Entry(score, field.run(index), True)
                if not kept:
                    break
                if len(kept) < len(counts):
                    field, bounds, counts = field.map(itemgetter(kept)), bounds[kept], [counts[k] for k in kept]
        return best

    def _field(self, starts: Sequence[Start]) -> State:
        rows, cols = (stack_sides(self.problem, members) for members in zip(*starts, strict=True))
        return start_sides(self.problem, (rows, cols))


def _batches(starts: Sequence[Start]) -> list[Sequence[Start]]:
    largest = max((rows.phi.numel() + cols.phi.numel() for rows, cols in starts), default=1)
    size = max(1, BATCH_CELLS // largest)
    return [starts[first : first + size] for first in range(0, len(starts), size)]
