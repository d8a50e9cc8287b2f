"""Newton's method for many small, independent maximisations at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

Objective = Callable[[Tensor, Tensor], Iterable[Tensor]]
"""Maps points (n, P), and a mask of those that matter, to terms (n,) whose sum is each point's value.

One term is held in memory at a time.
"""

MAX_STEPS, MAX_RETREATS = 100, 8

KINK_STEP = 0.1
"""Half the distance over which a curvature is measured where the second derivative is zero."""

FIRST_STRIDE = 2.0
"""The longest first step. It doubles each time that it is taken in full."""


def maximise(objective: Objective, start: Tensor, limit: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """The maxima within ``+-limit``, and the curvature there (n, P, P). No point ends lower than it started.

    A point's last step is the first that promises to gain less than ``tolerance``.
    """
    point, stride = start, torch.full_like(start[:, :1], FIRST_STRIDE)
    active, curvature = torch.ones_like(start[:, 0], dtype=torch.bool), start.new_zeros(())
    for _ in range(MAX_STEPS):
        value, gradient, bend = _derivatives(objective, point, active)
        curvature = torch.where(active[:, None, None], bend, curvature)
        free = ~((point.abs() >= limit) & (gradient * point > 0))
        # Taking the size of each curvature gives an ascent direction where the objective is not concave.
        sizes, axes = torch.linalg.eigh(bend * (free[:, :, None] & free[:, None, :]))
        step = (axes @ ((gradient * free)[:, None] @ axes / sizes.abs().clamp_min(1e-12)[:, None]).mT)[..., 0]
        promise, length = torch.linalg.vecdot(step, gradient), step.norm(dim=-1, keepdim=True)
        step = step * (stride / length).clamp_max(1.0)
        stride = torch.where(length > stride, 2 * stride, stride)
        pending = active = active & (promise > 1e-13 * value.abs())
        for _ in range(MAX_RETREATS):
            if not pending.any():
                break
            trial = torch.where(pending[:, None], (point + step).clamp(-limit, limit), point)
            better = pending & (sum(objective(trial, pending)) > value)
            point, pending = torch.where(better[:, None], trial, point), pending & ~better
            active = active & (promise > tolerance)
            pending, step, stride = pending & active, step / 4, torch.where(pending[:, None], FIRST_STRIDE, stride)
        active = active & ~pending
        if not active.any():
            break
    return point, curvature


def _derivatives(
    objective: Objective, point: Tensor, active: Tensor, second: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    n, size = point.shape
    value, gradient, curvature = point.new_zeros(n), torch.zeros_like(point), point.new_zeros(n, size, size)
    kinked = set()
    with torch.enable_grad():
        at = point.detach().requires_grad_()
        for term in objective(at, active):
            (slope,) = torch.autograd.grad(term.sum(), at, create_graph=second)
            for p in range(size if second else 0):
                bend = torch.zeros_like(point)
                if slope.requires_grad:
                    (bend,) = torch.autograd.grad(slope[:, p].sum(), at, retain_graph=True, materialize_grads=True)
                curvature[:, p] -= bend
                if slope[:, p].any() and not bend[:, p].any():
                    kinked.add(p)
            value, gradient = value + term.detach(), gradient + slope.detach()
    # A log-density such as Laplace's bends only at kinks, which show in how its slope changes over a distance.
    for p in kinked:
        step = KINK_STEP * torch.eye(size).to(point)[p]
        below, above = (_derivatives(objective, point + side * step, active, False)[1] for side in (-1, 1))
        curvature[:, p, p] = (below - above)[:, p] / (2 * KINK_STEP)
    return value, gradient.nan_to_num(0.0, 0.0, 0.0), curvature.nan_to_num(0.0, 0.0, 0.0)
