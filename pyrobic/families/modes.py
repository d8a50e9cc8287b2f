"""The algebra of one mode, rows or columns, with and without margins.

Shapes: ``phi`` (..., J, lines); ``reduced`` (..., L, S, lines), the statistics of each line summed within each class
of the other mode; ``eta`` and ``stats`` (..., J, L, S), with this mode's classes first. ``q`` describes the margins.
Leading dimensions hold a batch of runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from pyrobic.families.margins import Margin, Margins


@dataclass(frozen=True)
class Mode:
    size: int
    known: Tensor | None = None  # each line's given class, or -1

    def take(self, lines: Tensor) -> Self:
        return replace(self, size=len(lines), known=None if self.known is None else self.known[lines])

    def cpu(self) -> Self:
        return replace(self, known=None if self.known is None else self.known.cpu())

    def same_margins(self, other: Mode) -> bool:
        return type(self) is type(other)

    def limited_to(self, reduced: Tensor) -> Self:
        """The same lines with only the cells that ``reduced`` sums, where it leaves out lines of the other mode."""
        return self

    def first_q(self, phi: Tensor) -> Tensor | None:
        """The margins with which a run starts."""
        return None

    def reduce(self, phi: Tensor, q: Any, product: Callable[[Tensor], Tensor]) -> Tensor:
        """The other mode's ``reduced``, through its product with the data."""
        sums = product(phi.reshape(-1, self.size))
        return sums.view(*phi.shape[:-1], *sums.shape[1:])

    def scores(self, eta: Tensor, reduced: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each line's expected log-likelihood in each class, and the best margins."""
        return eta.flatten(-2) @ reduced.flatten(-3, -2), None

    def block_stats(self, phi: Tensor, q: Any, reduced: Tensor) -> Tensor:
        return (phi @ reduced.flatten(-3, -2).mT).unflatten(-1, reduced.shape[-3:-1])

    def own_stats(self, q: Any, reduced: Tensor) -> Tensor:
        """``reduced`` once each line's own margin, ``q`` (Q, lines), has been taken out too."""
        return reduced

    def bonus(self, phi: Tensor, q: Any) -> Tensor | float:
        """The margins' part of the ELBO in each class."""
        return 0.0

    def merged_stats(self, phi: Tensor, q: Any, stats: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor | float]:
        """The blocks of each merged pair of classes (2, pairs), and what the merge adds to ``bonus``."""
        return stats[pairs].sum(0), 0.0

    def merged_q(self, phi: Tensor, q: Tensor, stats: Tensor, pair: list[int]) -> Tensor:
        """The margins (Q, lines) of one merged pair."""
        return q[:, pair[0]]

    def pin(self, logits: Tensor) -> Tensor:
        """Rule out every class but the given one, where one is given."""
        if self.known is None:
            return logits
        given = torch.arange(logits.shape[-2], device=logits.device)[:, None] == self.known
        return torch.where(self.known < 0, logits, torch.where(given, 0.0, -torch.inf))


@dataclass(frozen=True, kw_only=True)
class ModeWithMargin(Mode):
    """Margins that are held at their first estimate, and that the products already include."""

    margin: Margin
    first: Tensor  # q under a single block

    def take(self, lines: Tensor) -> Self:
        margin = self.margin.for_lines(self.margin.totals[:, lines])
        return replace(super().take(lines), margin=margin, first=self.first[..., lines])

    def cpu(self) -> Self:
        return replace(super().cpu(), margin=self.margin.for_lines(self.margin.totals.cpu()), first=self.first.cpu())

    def same_margins(self, other: Any) -> bool:
        if type(self) is not type(other) or self.first.shape != other.first.shape:
            return False
        return torch.allclose(self.first.cpu(), other.first, 1e-4, 1e-6)

    def first_q(self, phi: Tensor) -> Tensor:
        return self.first.expand(*phi.shape[:-2], -1, *phi.shape[-2:])

    def scores(self, eta: Tensor, reduced: Tensor) -> tuple[Tensor, Tensor]:
        scores = super().scores(eta, reduced)[0]
        return scores, self.first_q(scores)

    def bonus(self, phi: Tensor, q: Tensor) -> Tensor:
        return torch.linalg.vecdot(phi, self.margin.bonus(q))


class ModeWithFittedMargin(ModeWithMargin):
    """Margins that the sweep updates together with the memberships."""

    @cached_property
    def mixing(self) -> Tensor:
        return self.first.new_tensor(self.margin.mixing)

    def limited_to(self, reduced: Tensor) -> Self:
        return replace(self, margin=self.margin.for_lines(reduced.sum(0)))

    def reduce(self, phi: Tensor, q: Tensor, product: Callable[[Tensor], Tensor]) -> Tensor:
        sums = super().reduce(self.margin.coefficients(q) * phi.unsqueeze(-3), None, product)
        return torch.einsum("pst,...pltm->...lsm", self.mixing, sums).contiguous()

    def gains(self, eta: Tensor, reduced: Tensor) -> Tensor:
        """(..., P, J, lines): what multiplies each of the margin's coefficients in the log-likelihood."""
        mixed = eta.unsqueeze(-4) @ self.mixing[:, None]
        return Mode.scores(self, mixed.flatten(-4, -3), reduced)[0].unflatten(-2, (len(self.mixing), -1))

    def scores(self, eta: Tensor, reduced: Tensor) -> tuple[Tensor, Tensor]:
        gains = self.gains(eta, reduced)
        q = self.margin.update(gains)
        return (self.margin.coefficients(q) * gains).sum(-3) + self.margin.bonus(q), q

    def block_stats(self, phi: Tensor, q: Tensor, reduced: Tensor) -> Tensor:
        weights = self.margin.coefficients(q) * phi.unsqueeze(-3)
        stats = super().block_stats(weights.flatten(-3, -2), None, reduced).unflatten(-3, (len(self.mixing), -1))
        return (stats @ self.mixing.mT[:, None]).sum(-4)

    def own_stats(self, q: Tensor, reduced: Tensor) -> Tensor:
        return torch.einsum("pst,pm,ltm->lsm", self.mixing, self.margin.coefficients(q[:, None])[:, 0], reduced)

    def moved(self, stats: Tensor, move: Tensor) -> Tensor:
        """``stats`` once each class's margins have all been moved by ``move`` (..., J)."""
        coefficients = self.margin.coefficients(self.margin.certain(move[..., None]))[..., None]
        return (coefficients * (stats.unsqueeze(-4) @ self.mixing.mT[:, None])).sum(-4)

    def class_level(self, phi: Tensor, q: Any) -> Tensor:
        """How each class's margins compare with its members' under a single block, (..., J). NaN if it is empty."""
        weights = phi * self.margin.totals[0]
        own, first = (
            torch.linalg.vecdot(weights, self.margin.moments(one)[0]) / weights.sum(-1) for one in (q, self.first)
        )
        return self.margin.combined(own, self.margin.inverse(first))

    def merged_stats(self, phi: Tensor, q: Any, stats: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor | float]:
        # Classes that differ only in level are one class, so each is first brought to the level of the pair.
        moves, gains = self._levelling(phi, q, stats, pairs)
        return self.moved(stats[pairs], moves).sum(0), gains.sum(0)

    def merged_q(self, phi: Tensor, q: Any, stats: Tensor, pair: list[int]) -> Tensor:
        moves, _ = self._levelling(phi, q, stats, torch.tensor(pair, device=phi.device))
        shares = phi[pair] + 1e-100
        return (self.margin.moved(q[:, pair], moves) * shares).sum(1) / shares.sum(0)

    def _levelling(self, phi: Tensor, q: Tensor, stats: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        sizes, totals = phi.sum(-1), torch.linalg.vecdot(phi, q[0])
        return self.margin.levelling_move(stats[pairs], stats[pairs].sum(0), sizes[pairs], totals[pairs])


def make_mode(size: int, known: Tensor | None, found: tuple[Margin, Tensor] | None) -> Mode:
    if found is None:
        return Mode(size, known)
    margin, first = found
    return (ModeWithFittedMargin if margin.fitted else ModeWithMargin)(size, known, margin=margin, first=first)


def margins_of(modes: Sequence[Mode]) -> Margins:
    return {at: (mode.margin, mode.first) for at, mode in enumerate(modes) if isinstance(mode, ModeWithMargin)}
