"""The algebra of a block for a general family: Newton's method, with derivatives from autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrobic.families import newton
from pyrobic.families.levels import against_first, level_counts
from pyrobic.families.unconstrained import REACH, LaplacePosterior, Maximum, MaximumLikelihood, Peak

if TYPE_CHECKING:
    from pyrobic.families.general import General  # noqa: F401

LEAST_WEIGHT, ROUGH_LEAST_WEIGHT = 1e-10, 1e-5
"""Terms of less weight than this are left out of step 3: in a fit, and in a search."""


class Terms(NamedTuple):
    """Weighted cells, each assigned to a block by its number."""

    block: Tensor
    y: Tensor
    t: Tensor
    weight: Tensor


class Numerical(Maximum["General"]):
    def eta_at(self, point: Tensor) -> Tensor:
        theta = self.family.constrain(point.unsqueeze(-2))
        return against_first(self.family.log_likelihood(theta, *self._coded(theta)).clamp_min(-1e100))

    def peak(self, stats: Tensor, near: Tensor | None) -> Peak:
        counts = level_counts(stats).reshape(-1, stats.shape[-1])
        rounding = 1e-13 * counts.sum(-1, keepdim=True)
        block, code = (counts > (ROUGH_LEAST_WEIGHT if self.rough else LEAST_WEIGHT) + rounding).nonzero().unbind(-1)
        y, t = self._coded(stats)
        terms = [Terms(block, y[code], t[code], counts[block, code])]
        return self.maximise(lambda: terms, stats.shape[:-1], near, stats.device)

    def maximise(
        self, terms: Callable[[], Iterable[Terms]], shape: Sequence[int], near: Tensor | None = None, device: Any = None
    ) -> Peak:
        """The peaks of blocks of this shape, for these weighted cells."""
        family, transform = self.family, self.family.transform
        origin, units = torch.tensor([family.origin, family.units], dtype=torch.float64, device=device)

        def objective(point: Tensor, active: Tensor) -> Iterator[Tensor]:
            yield from self.log_prior(origin + units * point)
            for part in terms():
                kept = active[part.block].nonzero()[:, 0]
                block, y, t, weight = (values.index_select(0, kept) for values in part)
                theta = transform(origin + units * point).index_select(0, block).view(len(block), *family.event_shape)
                yield point.new_zeros(len(point)).index_add(0, block, weight * family.log_likelihood(theta, y, t))

        start = origin.new_zeros(*shape, family.n_free) + (0.0 if near is None else (near - origin) / units)
        limit = origin.new_tensor([np.inf if real else REACH for real in family.unbounded])
        point, curvature = newton.maximise(
            objective, start.reshape(-1, family.n_free).clamp(-limit, limit), limit, self.tolerance(near is not None)
        )
        return Peak(origin + units * point.view_as(start), (curvature / units / units[:, None]).view(*start.shape, -1))

    def _coded(self, like: Tensor) -> Tensor:
        """The value and the exposure of each statistic, (2, S)."""
        return like.new_tensor([self.family.coding["values"], self.family.coding["exposures"]])


class NumericalEstimate(Numerical, MaximumLikelihood["General"]):
    def baseline_stats(self, stats: Tensor) -> Tensor:
        return level_counts(stats) @ self._coded(stats).flip(0).T


class NumericalPosterior(Numerical, LaplacePosterior["General"]):
    pass
