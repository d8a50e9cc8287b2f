"""Run many candidates at once, and drop each as soon as it cannot win."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

import torch

from pyrobic.inference.cavi import sweep
from pyrobic.inference.elbo import elbo
from pyrobic.inference.search.criteria import Criterion
from pyrobic.inference.starts import Start
from pyrobic.model.state import State

ROUND = 2
"""Sweeps between two comparisons of the runs."""

LOOKAHEAD = 8
"""A candidate is dropped if this many more rounds, at the pace of its last one, would not put it in front."""

FINISHED = 2e-6
"""Nats a line, in one round, below which a candidate has finished."""

BATCH_CELLS = 1 << 22
"""The most memberships in one batch, which bounds the memory."""


class Candidate(NamedTuple):
    score: float
    state: State
    finished: bool  # False if the race was called before it converged


score_of = attrgetter("score")


class Runner:
    """Runs the candidates of one search."""

    def __init__(self, criterion: Criterion, max_sweeps: int) -> None:
        self.criterion, self.problem, self.max_sweeps = criterion, criterion.problem, max_sweeps
        self.least_pace = max(FINISHED * self.problem.n_lines, 1e-3)

    def best_of(
        self, starts: Sequence[Start], to_beat: float = -math.inf, min_sweeps: int = 0, enough: float = math.inf
    ) -> Candidate | None:
        """The winner, if it beats ``to_beat``.

        No candidate is dropped in the first ``min_sweeps`` sweeps. After ``enough`` sweeps, the first to beat it wins.
        """
        winner = None
        for batch in _batches(starts):
            winner = self._best_of_batch(batch, winner.score if winner else to_beat, min_sweeps, enough) or winner
            if winner and math.isfinite(to_beat + enough):  # batches are costly here, and the likeliest came first
                break
        return winner

    def _best_of_batch(
        self, starts: Sequence[Start], to_beat: float, min_sweeps: int, enough: float
    ) -> Candidate | None:
        problem = self.problem
        runs, sweeps, bounds = self.problem.start_batch(starts), 0, None
        while True:
            length = min(max(ROUND, min_sweeps - sweeps), self.max_sweeps - sweeps)
            for left in range(length, 0, -1):
                # The first sweeps of a start say nothing of its pace.
                if left == 1 and (bounds is None or length > ROUND):
                    bounds, length = elbo(problem, runs), 1
                runs, sweeps = sweep(problem, runs), sweeps + 1
            before, bounds = bounds, elbo(problem, runs)
            paces = ((bounds - (bounds if before is None else before)) * (ROUND / max(length, 1))).tolist()
            scores = self.criterion.score(runs, bounds).tolist()
            leader = max(range(len(scores)), key=scores.__getitem__)
            running = [
                index
                for index, (score, pace) in enumerate(zip(scores, paces, strict=True))
                if pace > self.least_pace and score + LOOKAHEAD * pace > max(to_beat, scores[leader])
            ]
            over = not running or sweeps >= self.max_sweeps
            if scores[leader] > to_beat and (over or sweeps >= enough):
                return Candidate(scores[leader], runs.run(leader), over or leader not in running)
            if over:
                return None
            kept = sorted({leader, *running})
            if len(kept) < len(scores):
                index = torch.tensor(kept, device=bounds.device)
                runs, bounds = runs.map(itemgetter(index)), bounds[index]

    def converge(self, starts: Sequence[Start], max_sweeps: int) -> dict[tuple[int, ...], Candidate]:
        """The best converged run at each choice of class counts. Counts at which none converges are left out."""
        best: dict[tuple[int, ...], Candidate] = {}
        for batch in _batches(starts):
            runs, counts = self.problem.start_batch(batch), [tuple([len(own.phi) for own in start]) for start in batch]
            bounds = elbo(self.problem, runs)
            for _ in range(max_sweeps):
                runs = sweep(self.problem, runs)
                before, bounds = bounds, elbo(self.problem, runs)
                paces, scores = (ROUND * (bounds - before)).tolist(), self.criterion.score(runs, bounds).tolist()
                kept = []
                for index, (pair, pace, score) in enumerate(zip(counts, paces, scores, strict=True)):
                    to_beat = best[pair].score if pair in best else -math.inf
                    if pace > self.least_pace and score + LOOKAHEAD * pace > to_beat:
                        kept.append(index)
                    elif score > to_beat:
                        best[pair] = Candidate(score, runs.run(index), True)
                if not kept:
                    break
                if len(kept) < len(counts):
                    runs, bounds, counts = runs.map(itemgetter(kept)), bounds[kept], [counts[k] for k in kept]
        return best


def _batches(starts: Sequence[Start]) -> list[Sequence[Start]]:
    largest = max((sum(own.phi.numel() for own in start) for start in starts), default=1)
    size = max(1, BATCH_CELLS // largest)
    return [starts[first : first + size] for first in range(0, len(starts), size)]
