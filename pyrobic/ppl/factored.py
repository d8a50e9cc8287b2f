"""The loss of ``TraceEnum_ELBO`` through the two products, so that it scales to large and sparse data."""

from __future__ import annotations

from typing import Any

import torch
from pyro import poutine
from pyro.infer import ELBO
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.modes import Mode, ModeWithFittedMargin
from pyrobic.families.problem import Problem
from pyrobic.ppl.guide import MeanFieldGuide
from pyrobic.ppl.model import Batch, BiclusterModel, of_lines


class FactoredELBO(ELBO):
    """A drop-in for ``TraceEnum_ELBO`` with the same value and gradients, given the same draws.

    It never forms an array over cells and blocks. It accepts a ``BiclusterModel`` with any prior on theta and any
    class probabilities, and raises ``ValueError`` for anything that it cannot factor.
    """

    def __init__(self, num_particles: int = 1, max_plate_nesting: int = 2) -> None:
        super().__init__(num_particles=num_particles, max_plate_nesting=max_plate_nesting)

    def differentiable_loss(self, model: Any, guide: Any, batch: Batch = None) -> Tensor:
        if reason := obstacle(model, guide):
            raise ValueError(f"FactoredELBO cannot factor this model: {reason}. Use pyro.infer.TraceEnum_ELBO.")
        return -torch.stack([_elbo(model, guide, batch) for _ in range(self.num_particles)]).mean()

    def loss(self, model: Any, guide: Any, batch: Batch = None) -> float:
        with torch.no_grad():
            return float(self.differentiable_loss(model, guide, batch))

    def loss_and_grads(self, model: Any, guide: Any, batch: Batch = None) -> float:
        loss = self.differentiable_loss(model, guide, batch)
        loss.backward()
        return loss.item()

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError("FactoredELBO forms no trace of the cells")


def obstacle(model: Any, guide: Any) -> str | None:
    """Why the loss of this model and guide cannot be factored, if it cannot."""
    if not isinstance(model, BiclusterModel) or not isinstance(guide, MeanFieldGuide) or guide.model is not model:
        return "it needs a BiclusterModel and its own MeanFieldGuide, not wrapped in anything"
    if changed := model.overrides("forward", "__call__", "cell_likelihood", "cell_distribution", "cells"):
        return f"it overrides {changed[0]}"
    if getattr(guide.forward, "__func__", None) is not MeanFieldGuide.forward:
        return "its guide overrides forward"
    if not model.family.exact:
        return f"the {model.family.name} family has no sufficient statistics on data with so many distinct values"
    if model.family.bayesian and not all(margin.fitted for margin, _ in model.margins.values()):
        return f"the margins of the {model.family.name} family do not act on its statistics"
    if not all(isinstance(handler, TraceMessenger) for handler in _PYRO_STACK):
        return "it runs inside an effect handler"
    return None


def _elbo(model: BiclusterModel, guide: MeanFieldGuide, batch: Batch) -> Tensor:
    guide_trace: Any = poutine.trace(guide).get_trace(only_globals=True)
    plates = model.plates(batch)
    model_trace: Any = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(only_globals=True)
    for name, site in model_trace.iter_stochastic_nodes():
        drawn = name in guide_trace and guide_trace.nodes[name]["fn"].has_rsample
        if not drawn and not poutine.util.site_is_subsample(site):
            raise ValueError(f"FactoredELBO cannot factor this model: the guide has no reparameterised site {name!r}")
    theta, pis = model_trace.nodes["_RETURN"]["value"]
    total = model_trace.log_prob_sum() - guide_trace.log_prob_sum()

    lines = [plate.indices for plate in plates]
    scales = [size / len(taken) for size, taken in zip(model.shape, lines, strict=True)]
    problem = model.problem
    if batch is not None:
        problem = problem.restricted(lines[ROWS].cpu().numpy(), lines[COLS].cpu().numpy())
    phis, levels = [], []
    for mode, (logits, q) in enumerate(guide_trace.nodes["_RETURN"]["value"]):
        log_phi = logits[lines[mode]].log_softmax(-1).T
        prior = torch.distributions.Categorical(of_lines(pis[mode], lines[mode]), validate_args=False)
        own, level = (prior.logits - log_phi.T).T, None
        if mode in model.margins:
            posterior = guide.margin_distribution(mode, q, torch.arange(len(log_phi))[:, None], lines[mode])
            level = posterior.rsample()
            own = own + model.margins[mode][0].prior().log_prob(level) - posterior.log_prob(level)
        phis.append(log_phi.exp())
        levels.append(level)
        total = total + scales[mode] * (phis[mode] * own).sum()
    eta = problem.family.natural(theta)
    return total + scales[ROWS] * scales[COLS] * (_log_likelihood(problem, eta, phis, levels) + problem.constant)


def _log_likelihood(problem: Problem, eta: Tensor, phis: list[Tensor], levels: list[Any]) -> Tensor:
    """Linear in each mode's weights, so each mode's gradient needs one product, with the other mode held fixed."""
    weights, mixings = [], []
    for lines, phi, level in zip(problem.modes, phis, levels, strict=True):
        if isinstance(lines, ModeWithFittedMargin):
            weights.append(lines.margin.coefficients(lines.margin.certain(level / lines.margin.unit)) * phi)
            mixings.append(lines.mixing)
        else:
            weights.append(phi[None])
            mixings.append(torch.eye(eta.shape[-1]).to(eta)[None])
    mixed = ((eta @ mixings[ROWS][:, None])[:, None] @ mixings[COLS][:, None]).permute(0, 2, 1, 3, 4)
    mixed = mixed.flatten(0, 1).flatten(1, 2)  # (P1 J1, P2 J2, S)
    rows, cols = (w.flatten(0, 1) for w in weights)
    total, plain = eta.new_zeros(()), Mode(0)
    for mode, own, other in ((ROWS, rows, cols), (COLS, cols, rows)):
        problem.meter.count(problem.share)
        reduced = problem.products(mode, other.detach())
        if mode == ROWS:
            total = total + (plain.block_stats(own, None, reduced) * mixed).sum()
        else:  # adds nothing to the value, only the columns' gradient
            total = (
                total + (plain.block_stats(own - own.detach(), None, reduced) * mixed.detach().transpose(0, 1)).sum()
            )
        if isinstance(lines := problem.modes[mode], ModeWithFittedMargin):
            totals = reduced[: len(phis[1 - mode])].sum(0)
            total = total + (phis[mode] * lines.margin.outside_blocks(levels[mode], totals)).sum()
    return total
