"""Splitting, merging and dissolving the classes of one axis.

With the other axes held still, the reduced statistics make the lines an ordinary small mixture. So every move is
scored there, without a pass over the data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import groupby
from operator import attrgetter, iadd
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrobic.inference.cavi import class_logits, memberships
from pyrobic.inference.elbo import entropy
from pyrobic.inference.search.criteria import Criterion
from pyrobic.inference.starts import align
from pyrobic.model.margins import Margins
from pyrobic.model.problem import side_of
from pyrobic.model.state import Members, State, facing
from pyrobic.model.views import View

HALVING_STEPS, MIXTURE_STEPS = 3, 4
"""A split starts as a random halving, which a few re-halvings turn towards the direction of greatest spread.
It then becomes an ordinary two-class mixture."""

CAREFUL, CAREFUL_CUTS = 3, (-1.2, 0.0, 1.2)
"""Classes that overlap part slowly. A careful split takes this many times the steps, and also cuts off each tail."""

DRAINED = 30.0
"""Nats taken off a split that left one class empty. It costs little, but should not rank above a real one."""

SPLIT_CELLS = 1 << 16
"""Past this many memberships in all tries, classes are split one at a time, each on its own lines."""


class Move(NamedTuple):
    gain: float  # predicted
    kind: str  # "split", "merge" or "dissolve"
    classes: tuple[int, ...]


class _Try(NamedTuple):
    """One start for the split of a class."""

    parent: int
    seed: int = -1  # the line that the new class starts as, in place of a half
    cut: float = 0.0  # where the last halving cuts, in standard deviations from the middle


class Mixture:
    """One axis of a single run, and the moves that could be made in it."""

    def __init__(self, criterion: Criterion, state: State, axis: int, rng: np.random.Generator, careful: bool) -> None:
        self.criterion, self.problem, self.state, self.axis, self.rng = criterion, criterion.problem, state, axis, rng
        self.careful = careful
        self.lines, self.tables = self.problem.axes[axis], self.problem.tables_on(axis)
        self.members = state.axes[axis].members
        self.count, self.sizes = len(self.members.phi), self.members.phi.sum(-1)
        self.stats = [facing(side_of(axis), blocks.stats) for blocks in state.blocks_on(axis)]

    @cached_property
    def views(self) -> list[View]:
        return self.problem.views(self.axis, self.state.members)

    @cached_property
    def logits(self) -> Tensor:
        return class_logits(self.problem, self.axis, self.state, self.views)[0].clamp_min_(-1e200)

    @cached_property
    def values(self) -> Tensor:
        return self.criterion.of_class(self.axis, self.stats, self.sizes)

    @property
    def _margins(self) -> Iterator[tuple[Margins, Any, Tensor]]:
        """For each table: its margins on this axis, their params, and its blocks' statistics."""
        return zip(self.problem.margins_on(self.axis), self.members.margins, self.stats, strict=True)

    @cached_property
    def removals(self) -> list[Move]:
        """Every way to lose one class, the best first."""
        if self.count == 1:
            return []
        saving = self.criterion.price(self.axis, self.count - 1, self.state)
        a, b = pairs = torch.triu_indices(self.count, self.count, 1, device=self.sizes.device)
        by_table = [own.merged_stats(self.members.phi, params, stats, pairs) for own, params, stats in self._margins]
        merged = self.criterion.of_class(self.axis, [stats for stats, _ in by_table], self.sizes[a] + self.sizes[b])
        merged = merged + sum(gain for _, gain in by_table)
        # The entropy lost, (x + y) H(x / (x + y)) a line, is close to 1.96 (x y) ** 0.75: one product for all pairs.
        root = self.members.phi.sqrt()
        root = root * root.sqrt()
        lost = 1.96 * self.criterion.entropy_weight * (root @ root.T)[a, b]
        gains = merged - self.values[a] - self.values[b] - lost + saving
        moves = [Move(g, "merge", (i, j)) for g, i, j in zip(gains.tolist(), a.tolist(), b.tolist(), strict=True)]
        return sorted(moves, reverse=True)

    @cached_property
    def splits(self) -> list[Move]:
        """The split of each class, the best first."""
        price = self.criterion.price(self.axis, self.count, self.state)
        return sorted((Move(gain - price, "split", (k,)) for k, (gain, _) in enumerate(self._halves)), reverse=True)

    @cached_property
    def _halves(self) -> list[tuple[float, Tensor]]:
        """For each class, the gain of its best split and the share of each line that the new class takes."""
        phi = self.members.phi
        tries = [_Try(k, cut=cut) for k in range(self.count) for cut in (CAREFUL_CUTS if self.careful else [0.0])]
        tries += self._outliers()
        best = [(-np.inf, phi[0])] * self.count
        at_once = len(tries) * self.lines.size <= SPLIT_CELLS
        for batch in [tries] if at_once else [list(own) for _, own in groupby(sorted(tries), attrgetter("parent"))]:
            weights = phi[batch[0].parent]
            own = None if at_once else (weights >= 0.05 * weights.max()).nonzero()[:, 0]
            gains, shares = self._split(batch, own)
            for one, gain, share in zip(batch, gains.tolist(), shares, strict=True):
                if gain > best[one.parent][0]:
                    whole = share if own is None else torch.zeros_like(weights).index_copy_(0, own, share)
                    best[one.parent] = (gain, whole)
        return best

    def _outliers(self) -> list[_Try]:
        """A try for each class that holds a line far from the others. Halving would not find so small a class."""
        phi, parts = self.members.phi, []
        for table, view, (own, params, stats) in zip(self.tables, self.views, self._margins, strict=True):
            if view.reduced is not None:
                contrasts = table.family.point.contrasts
                stats, lines = contrasts(stats, 2), contrasts(own.own_stats(phi, params, view.reduced), 1)
                means, weights = (stats[..., 1:] / stats[..., :1].clamp_min(1e-100)).flatten(1), lines[:, :1]
                part = torch.addcmul(lines[:, 1:], weights, (means.T @ phi).view_as(lines[:, 1:]), value=-1).square_()
                parts.append(part.div_(weights + (0.01 * weights.mean() + 1e-100)).flatten(0, 1))
        if not parts:
            return []
        squares = torch.cat(parts) if len(parts) > 1 else parts[0]
        variances = squares @ phi.T / (self.sizes + 1e-100)
        distances = ((variances + 0.01 * variances.mean() + 1e-100).reciprocal_().T @ squares).mul_(phi)
        farthest, which = distances.max(1)
        # About the most that the chi-squared distance of an ordinary line reaches.
        reach = np.log(self.lines.size) + 3
        ordinary = len(squares) + 2 * np.sqrt(len(squares) * reach) + 2 * reach
        pairs = zip(farthest.tolist(), which.tolist(), strict=True)
        return [_Try(k, seed=line) for k, (distance, line) in enumerate(pairs) if distance > ordinary]

    def _split(self, tries: Sequence[_Try], own: Tensor | None) -> tuple[Tensor, Tensor]:
        """Fit two classes in each try, on the lines ``own`` (None: all). Returns the gains and the shares."""
        # Under a prior, a small class would drain away before it had found its lines.
        estimators = [table.family.point.for_search() if self.careful else table.estimator for table in self.tables]
        views, members = self.views, self.members
        numbers = torch.arange(self.lines.size, device=self.sizes.device) if own is None else own
        if own is not None:
            views, members = [view.take(own) for view in views], members.select([tries[0].parent]).take(own)
        parents = members.select([one.parent if own is None else 0 for one in tries])
        weights, parent_margins = parents.map(lambda array: array.movedim(-2, 0).unsqueeze(-2))
        _, seeds, cuts = self.problem.tensor(tries).T[..., None, None]
        shares, halved = weights / weights.sum(-1, keepdim=True).clamp_min(1e-100), seeds < 0
        odds = torch.where(
            halved, self.problem.tensor(self.rng.random(weights.shape)), (numbers == seeds).double() - 0.5
        )
        margins = parent_margins
        params: list[Any] = [None] * len(views)
        halvings, steps = (n * (CAREFUL if self.careful else 1) for n in (HALVING_STEPS, MIXTURE_STEPS))
        for step in range(halvings + steps + 1):
            if step <= halvings:
                odds = odds - (shares * odds).sum(-1, keepdim=True) * halved
                cut = cuts * (shares * odds * odds).sum(-1, keepdim=True).sqrt() if step == halvings else 0.0
                share = (odds > cut).to(odds.dtype)
            else:
                share = odds.sigmoid()
            taken = weights * share
            phi = torch.cat([weights - taken, taken], 1)
            stats = [view.block_stats(phi, own) for view, own in zip(views, margins, strict=True)]
            if step == halvings + steps:
                break
            params = [estimator.update(*pair) for estimator, *pair in zip(estimators, stats, params, strict=True)]
            scored = [view.scores_at(one.eta(own)) for view, one, own in zip(views, estimators, params, strict=True)]
            scores, margins = zip(*scored, strict=True)
            odds = reduce(iadd, scores).add_((phi.sum(-1, keepdim=True) + 1e-100).log()).diff(dim=1)

        def value(phi: Tensor, margins: Sequence[Any], stats: list[Tensor]) -> Tensor:
            own = sum(view.margins.value(phi, params) for view, params in zip(views, margins, strict=True))
            own = self.criterion.entropy_weight * entropy(phi) + own
            return (self.criterion.of_class(self.axis, stats, phi.sum(-1)) + own).sum(-1)

        unsplit = [view.block_stats(weights, own) for view, own in zip(views, parent_margins, strict=True)]
        drained = phi.sum(-1).amin(-1) < 0.5
        return value(phi, margins, stats) - value(weights, parent_margins, unsplit) - DRAINED * drained, share[:, 0]

    def with_empty_class(self) -> Members:
        members = self.members.select([*range(self.count), 0])
        members.phi[-1] = 0.0
        return members

    def apply(self, moves: Sequence[Move], phi: Tensor | None = None) -> Members:
        """The members after moves that share no class, made on ``phi`` in place of the current memberships."""
        phi = (self.members.phi if phi is None else phi).clone()
        gone = [move.classes[0] for move in moves if move.kind == "dissolve"]
        if gone:
            logits = self.logits.clone()
            logits[gone] = -torch.inf
            phi += phi[gone].sum(0) * memberships(logits)
        margins, parents, born = list(self.members.margins), list(range(self.count)), []
        for move in moves:
            if move.kind == "merge":
                keep, lose = sorted(move.classes, key=lambda k: -float(self.sizes[k]))
                for slot, (own, _, stats) in enumerate(self._margins):
                    margins[slot] = own.merge(self.members.phi, margins[slot], stats, [keep, lose])
                phi[keep] += phi[lose]
                gone.append(lose)
            elif move.kind == "split":
                (k,) = move.classes
                born.append(phi[k] * self._halves[k][1])
                phi[k] -= born[-1]
                parents.append(k)
        kept = [k for k in range(len(parents)) if k not in gone]
        inherited = Members(phi, tuple(margins)).select([parents[k] for k in kept])
        return align(self.lines, inherited._replace(phi=torch.vstack([phi, *born])[kept]))
