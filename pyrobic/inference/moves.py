"""Splitting, merging and dissolving the classes of one mode.

With the other mode held still, the reduced statistics make the lines an ordinary small mixture. So every move is
scored there, without a pass over the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrobic.inference.cavi import class_logits, memberships
from pyrobic.inference.criteria import Criterion
from pyrobic.inference.elbo import entropy
from pyrobic.inference.starts import align
from pyrobic.inference.state import Members, State, facing

HALVING_STEPS, MIXTURE_STEPS = 3, 4
"""A split starts as a random halving, which a few re-halvings turn towards the direction of greatest spread.
It then becomes an ordinary two-class mixture."""

SUBTLE, SUBTLE_CUTS = 3, (-1.2, 0.0, 1.2)
"""Classes that overlap part slowly. A subtle split takes this many times the steps, and also cuts off each tail."""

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
    """One mode of a single run, and the moves that could be made in it."""

    def __init__(self, criterion: Criterion, state: State, mode: int, rng: np.random.Generator, subtle: bool) -> None:
        self.criterion, self.problem, self.state, self.mode, self.rng = criterion, criterion.problem, state, mode, rng
        self.subtle = subtle
        self.lines = self.problem.modes[mode]
        self.members = state.sides[mode].members
        self.count, self.other_count = len(self.members.phi), state.n_classes[1 - mode]
        self.stats, self.sizes = facing(mode, state.stats), self.members.phi.sum(-1)

    @cached_property
    def reduced(self) -> Tensor:
        return self.problem.reduce(self.mode, *self.state.sides[1 - self.mode].members)

    @cached_property
    def logits(self) -> Tensor:
        return class_logits(self.problem, self.mode, self.state, self.reduced)[0].clamp_min_(-1e200)

    @cached_property
    def values(self) -> Tensor:
        return self.criterion.of_class(self.mode, self.stats, self.sizes)

    @cached_property
    def removals(self) -> list[Move]:
        """Every way to lose one class, the best first."""
        if self.count == 1:
            return []
        saving = self.criterion.price(self.mode, self.count - 1, self.other_count)
        a, b = pairs = torch.triu_indices(self.count, self.count, 1, device=self.sizes.device)
        stats, bonus = self.lines.merged_stats(*self.members, self.stats, pairs)
        merged = self.criterion.of_class(self.mode, stats, self.sizes[a] + self.sizes[b]) + bonus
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
        price = self.criterion.price(self.mode, self.count, self.other_count)
        return sorted((Move(gain - price, "split", (k,)) for k, (gain, _) in enumerate(self._halves)), reverse=True)

    @cached_property
    def _halves(self) -> list[tuple[float, Tensor]]:
        """For each class, the gain of its best split and the share of each line that the new class takes."""
        phi = self.members.phi
        tries = [_Try(k, cut=cut) for k in range(self.count) for cut in (SUBTLE_CUTS if self.subtle else [0.0])]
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
        phi, q = self.members
        lines = self.lines.own_stats(None if q is None else (q * phi).sum(-2), self.reduced)
        stats, lines = self.problem.family.contrasts(self.stats, 2), self.problem.family.contrasts(lines, 1)
        means = (stats[..., 1:] / stats[..., :1].clamp_min(1e-100)).flatten(1)
        weights = lines[:, :1]
        squares = torch.addcmul(lines[:, 1:], weights, (means.T @ phi).view_as(lines[:, 1:]), value=-1).square_()
        squares = squares.div_(weights + (0.01 * weights.mean() + 1e-100)).flatten(0, 1)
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
        family, lines, reduced, members = self.problem.family, self.lines, self.reduced, self.members
        if self.subtle:  # under a prior, a small class would drain away before it had found its lines
            family = family.as_point()
        numbers = torch.arange(lines.size, device=reduced.device) if own is None else own
        if own is not None:
            lines, reduced, members = lines.take(own), reduced[..., own], members.select([tries[0].parent]).take(own)
        weights, parent_q = members.select([one.parent if own is None else 0 for one in tries])
        weights, parent_q = weights[:, None], None if parent_q is None else parent_q.movedim(-2, 0)[:, :, None]
        _, seeds, cuts = self.problem.tensor(tries).T[..., None, None]
        shares, halved = weights / weights.sum(-1, keepdim=True).clamp_min(1e-100), seeds < 0
        odds = torch.where(
            halved, self.problem.tensor(self.rng.random(weights.shape)), (numbers == seeds).double() - 0.5
        )
        q, params = parent_q, None
        halvings, steps = (n * (SUBTLE if self.subtle else 1) for n in (HALVING_STEPS, MIXTURE_STEPS))
        for step in range(halvings + steps + 1):
            if step <= halvings:
                odds = odds - (shares * odds).sum(-1, keepdim=True) * halved
                cut = cuts * (shares * odds * odds).sum(-1, keepdim=True).sqrt() if step == halvings else 0.0
                share = (odds > cut).to(odds.dtype)
            else:
                share = odds.sigmoid()
            taken = weights * share
            phi = torch.cat([weights - taken, taken], 1)
            stats = lines.block_stats(phi, q, reduced)
            if step == halvings + steps:
                break
            params = family.update(stats, params)
            scores, q = lines.scores(family.eta(params), reduced)
            odds = scores.add_((phi.sum(-1, keepdim=True) + 1e-100).log()).diff(dim=1)

        def value(phi: Tensor, q: Tensor | None, stats: Tensor) -> Tensor:
            own = self.criterion.entropy_weight * entropy(phi) + lines.bonus(phi, q)
            return (self.criterion.of_class(self.mode, stats, phi.sum(-1)) + own).sum(-1)

        whole = value(weights, parent_q, lines.block_stats(weights, parent_q, reduced))
        drained = phi.sum(-1).amin(-1) < 0.5
        return value(phi, q, stats) - whole - DRAINED * drained, share[:, 0]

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
        q = None if self.members.q is None else self.members.q.clone()
        parents, born = list(range(self.count)), []
        for move in moves:
            if move.kind == "merge":
                keep, lose = sorted(move.classes, key=lambda k: -float(self.sizes[k]))
                if q is not None:
                    q[:, keep] = self.lines.merged_q(self.members.phi, q, self.stats, [keep, lose])
                phi[keep] += phi[lose]
                gone.append(lose)
            elif move.kind == "split":
                (k,) = move.classes
                born.append(phi[k] * self._halves[k][1])
                phi[k] -= born[-1]
                parents.append(k)
        kept = [k for k in range(len(parents)) if k not in gone]
        q = None if q is None else q[:, [parents[k] for k in kept]]
        return align(self.lines, Members(torch.vstack([phi, *born])[kept], q))
