"""Splitting, merging and dissolving the classes of one mode.

With the other mode held still, the reduced statistics make the lines an ordinary small mixture. So every move is
scored there, without a pass over the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrobic.families.modes import Mode
from pyrobic.inference.cavi import class_logits, memberships
from pyrobic.inference.criteria import Criterion
from pyrobic.inference.elbo import entropy
from pyrobic.inference.starts import align
from pyrobic.inference.state import Members, State, facing

HALVING_STEPS, MIXTURE_STEPS = 3, 4
"""A split starts as a random halving, which a few re-halvings turn towards the direction of greatest spread.
It then becomes an ordinary two-class mixture."""

SPLIT_CELLS = 1 << 18
"""Past this many memberships, classes are split one at a time, each on its own lines."""


class Move(NamedTuple):
    gain: float  # predicted
    kind: str  # "split", "merge" or "dissolve"
    classes: tuple[int, ...]


class Mixture:
    """One mode of a single run, and the moves that could be made in it."""

    def __init__(self, criterion: Criterion, state: State, mode: int, rng: np.random.Generator) -> None:
        self.criterion, self.problem, self.state, self.mode, self.rng = criterion, criterion.problem, state, mode, rng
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
        a, b = torch.triu_indices(self.count, self.count, 1, device=self.sizes.device)
        merged = self.criterion.of_class(self.mode, self.stats[a] + self.stats[b], self.sizes[a] + self.sizes[b])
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
        phi, q = self.members
        tries = [(k, -1) for k in range(self.count)] + self._outliers()
        best = [(-np.inf, phi[0])] * self.count
        small = phi.numel() <= SPLIT_CELLS
        for batch in [tries] if small else [[one] for one in tries]:
            classes, seeds = (torch.tensor(part, device=phi.device) for part in zip(*batch, strict=True))
            weights, margins = phi[classes, None], None if q is None else q.movedim(-2, 0)[classes, :, None]
            seeded = torch.arange(self.lines.size, device=phi.device) == seeds[:, None, None]
            if small:
                gains, shares = self._split(self.lines, weights, margins, self.reduced, seeded)
            else:
                own = (weights[0, 0] >= 0.05 * weights.max()).nonzero()[:, 0]
                margins = None if margins is None else margins[..., own]
                gains, taken = self._split(
                    self.lines.take(own), weights[..., own], margins, self.reduced[..., own], seeded[..., own]
                )
                shares = torch.full_like(weights[0], 0.5 * (batch[0][1] < 0)).index_copy_(1, own, taken)
            for (k, _), gain, share in zip(batch, gains.tolist(), shares, strict=True):
                best[k] = (gain, share) if gain > best[k][0] else best[k]
        return best

    def _outliers(self) -> list[tuple[int, int]]:
        """The classes that hold a line far from the others, with that line. Halving would not find so small a class."""
        phi, q = self.members
        lines = self.lines.own_stats(None if q is None else (q * phi).sum(-2), self.reduced)
        stats, lines = self.problem.family.contrasts(self.stats, 2), self.problem.family.contrasts(lines, 1)
        means = (stats[..., 1:] / stats[..., :1].clamp_min(1e-100)).flatten(1)
        weights = lines[:, :1]
        squares = torch.addcmul(lines[:, 1:], weights, (means.T @ phi).view_as(lines[:, 1:]), value=-1).square_()
        squares = squares.div_(weights + 0.01 * weights.mean() + 1e-100).flatten(0, 1)
        variances = squares @ phi.T / (self.sizes + 1e-100)
        distances = ((variances + 0.01 * variances.mean() + 1e-100).reciprocal_().T @ squares).mul_(phi)
        farthest, which = distances.max(1)
        # About the most that the chi-squared distance of an ordinary line reaches.
        reach = np.log(self.lines.size) + 3
        ordinary = len(squares) + 2 * np.sqrt(len(squares) * reach) + 2 * reach
        pairs = zip(farthest.tolist(), which.tolist(), strict=True)
        return [(k, line) for k, (distance, line) in enumerate(pairs) if distance > ordinary]

    def _split(
        self, lines: Mode, weights: Tensor, parent_q: Tensor | None, reduced: Tensor, seeded: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Fit two classes to each of a batch of weighted sets of lines, (batch, 1, lines).

        The second class starts as the line that ``seeded`` marks, or else as a random half.
        """
        family = self.problem.family
        sizes, halved = weights.sum(-1, keepdim=True).clamp_min(1e-100), ~seeded.any(-1, keepdim=True)
        odds = torch.where(halved, self.problem.tensor(self.rng.standard_normal(lines.size)), seeded.double() - 0.5)
        q, params = parent_q, None
        for step in range(HALVING_STEPS + MIXTURE_STEPS + 1):
            if step <= HALVING_STEPS:
                share = (odds > (weights * odds).sum(-1, keepdim=True) / sizes * halved).to(odds.dtype)
            else:
                share = odds.sigmoid()
            taken = weights * share
            phi = torch.cat([weights - taken, taken], 1)
            stats, halves = lines.block_stats(phi, q, reduced), phi.sum(-1)
            if step == HALVING_STEPS + MIXTURE_STEPS:
                break
            params = family.update(stats, params)
            scores, q = lines.scores(family.eta(params), reduced)
            odds = scores.add_((halves + 1e-100).log()[..., None]).diff(dim=1)

        def value(phi: Tensor, q: Tensor | None, stats: Tensor) -> Tensor:
            own = self.criterion.entropy_weight * entropy(phi) + lines.bonus(phi, q)
            return (self.criterion.of_class(self.mode, stats, phi.sum(-1)) + own).sum(-1)

        whole = value(weights, parent_q, lines.block_stats(weights, parent_q, reduced))
        return value(phi, q, stats) - whole, share[:, 0]

    def apply(self, moves: Sequence[Move], phi: Tensor | None = None) -> Members:
        """The members after moves that share no class, made on ``phi`` in place of the current memberships."""
        phi = (self.members.phi if phi is None else phi).clone()
        gone = [move.classes[0] for move in moves if move.kind == "dissolve"]
        if gone:
            logits = self.logits.clone()
            logits[gone] = -torch.inf
            phi += phi[gone].sum(0) * memberships(logits)
        parents, born = list(range(self.count)), []
        for move in moves:
            if move.kind == "merge":
                keep, lose = sorted(move.classes, key=lambda k: -float(self.sizes[k]))
                phi[keep] += phi[lose]
                gone.append(lose)
            elif move.kind == "split":
                (k,) = move.classes
                born.append(phi[k] * self._halves[k][1])
                phi[k] -= born[-1]
                parents.append(k)
        kept = [k for k in range(len(parents)) if k not in gone]
        q = self.members.select([parents[k] for k in kept]).q
        return align(self.lines, Members(torch.vstack([phi, *born])[kept], q))
