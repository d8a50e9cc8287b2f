"""Newton's method for many small, independent maximisations at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

Objective = Callable[[Tensor], Iterable[Tensor]]
"""Maps points (n, P) to terms (n,) whose sum is each point's value. One term is held in memory at a time."""

MAX_STEPS = 100
MAX_STRIDE = 2.0
"""The longest first step. It doubles each time that it is taken in full."""

GAIN = 1e-9
"""A maximisation has finished when a step promises less than this."""


def maximise(objective: Objective, start: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
    """The maxima within ``+-limit``, and the curvature there (n, P, P). No point ends lower than it started."""
    point, stride = start, torch.full_like(start[:, :1], MAX_STRIDE)
    finished = torch.zeros_like(start[:, 0], dtype=torch.bool)
    for _ in range(MAX_STEPS):
        value, gradient, curvature = _derivatives(objective, point)
        free = ~((point.abs() >= limit) & (gradient * point > 0))
        # Taking the size of each curvature gives an ascent direction where the objective is not concave.
        sizes, axes = torch.linalg.eigh(curvature * (free[:, :, None] & free[:, None, :]))
        step = (axes @ ((gradient * free)[:, None] @ axes / sizes.abs().clamp_min(1e-12)[:, None]).mT)[..., 0]
        finished |= ~(torch.linalg.vecdot(step, gradient) > GAIN + 1e-13 * value.abs())
        if finished.all():
            break
        length = step.norm(dim=-1, keepdim=True)
        step = step * (stride / length).clamp_max(1.0)
        stride = torch.where(length > stride, 2 * stride, stride)
        pending = ~finished
        for _ in range(12):
            trial = torch.where(pending[:, None], (point + step).clamp(-limit, limit), point)
            better = pending & (sum(objective(trial)) > value)
            point, pending = torch.where(better[:, None], trial, point), pending & ~better
            if not pending.any():
                break
            step, stride = step / 4, torch.where(pending[:, None], MAX_STRIDE, stride)
        finished |= pending
    return point, curvature


def _derivatives(objective: Objective, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    n, size = point.shape
    value, gradient, curvature = point.new_zeros(n), torch.zeros_like(point), point.new_zeros(n, size, size)
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        for term in objective(point):
            (slope,) = torch.autograd.grad(term.sum(), point, create_graph=True)
            for p in range(size if slope.requires_grad else 0):
                (bend,) = torch.autograd.grad(slope[:, p].sum(), point, retain_graph=True, materialize_grads=True)
                curvature[:, p] -= bend
            value, gradient = value + term.detach(), gradient + slope.detach()
    return value, gradient.nan_to_num(0.0, 0.0, 0.0), curvature.nan_to_num(0.0, 0.0, 0.0)
