"""Carrying values between CAVI's state and Pyro's model and guide. Pyro is imported on first use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrobic.inference.recipe import Recipe
from pyrobic.model.problem import Problem
from pyrobic.model.state import AxisState, Blocks, State
from pyrobic.model.table import axis_site
from pyrobic.randomness import GLOBAL_STATE

CHANGEABLE = ("block_parameters", "class_probabilities", "cell_likelihood", "forward")


def to_pyro(
    problem: Problem, recipe: Recipe, state: State, parameters: Mapping[str, np.ndarray] | None = None
) -> tuple[Any, Any]:
    """A new model and guide at ``state``, or at the ``parameters`` of an extended model."""
    from pyrobic.ppl.guide import MeanFieldGuide
    from pyrobic.ppl.model import BiclusterModel

    with GLOBAL_STATE:
        model = (recipe.model or BiclusterModel)(problem, problem.family, problem.n_classes(state.counts))
        if not isinstance(model, BiclusterModel):
            made = type(model).__name__
            raise ValueError(f"model must be a subclass of BiclusterModel or make one, but it made {made}")
        guide = MeanFieldGuide(model, autoguide=recipe.autoguide, _state=state)
    if parameters:
        own = _named_parameters(model, guide)
        if {name: tuple(p.shape) for name, p in own.items()} != {name: p.shape for name, p in parameters.items()}:
            raise ValueError("model and autoguide must be those with which the fit was made")
        for name, parameter in own.items():
            parameter.detach().copy_(torch.tensor(parameters[name]))
    return model, guide


def parameters_of(model: Any, guide: Any) -> dict[str, np.ndarray]:
    return {name: value.detach().cpu().numpy() for name, value in _named_parameters(model, guide).items()}


def _named_parameters(model: Any, guide: Any) -> dict[str, Tensor]:
    return dict(model.named_parameters("model")) | dict(guide.named_parameters("guide"))


@torch.no_grad()
def read_guide(model: Any, guide: Any) -> State:
    """The plain model's own memberships, theta and pi. The statistics are left for the caller to fill in."""
    from pyrobic.ppl.model import attribute, axis_attribute

    problem, blocks = model.problem, []
    axes: list[AxisState] = [axis.state(own) for axis, own in zip(problem.axes, guide.members(), strict=True)]
    for axis in problem.inferred:
        regression = problem.axes[axis].regression
        fitted = getattr(*guide.holder(axis_attribute(problem.axes[axis].site, problem, axis))).clone()
        if regression is None:
            axes[axis] = axes[axis]._replace(pi=fitted)
        else:
            mode = fitted[:, 0].reshape(len(axes[axis].pi), -1) if problem.has_prior else fitted
            axes[axis] = axes[axis]._replace(regression=regression.params_at(mode))
    for table in problem.tables:
        params = table.estimator.clamp(getattr(*guide.holder(attribute("theta", table)))).clone()
        eta = table.estimator.eta(params)
        blocks.append(Blocks(params, eta, torch.zeros_like(eta)))
    return State(tuple(axes), tuple(blocks))


@torch.no_grad()
def draw_globals(model: Any, guide: Any, n: int) -> dict[str, Tensor]:
    """``n`` draws of theta, pi and every other global site: from the guide, or from the prior if it is None."""
    from pyro import poutine

    draws, tables = defaultdict(list), model.problem.tables
    for _ in range(n):
        replayed = model if guide is None else poutine.replay(model, poutine.trace(guide).get_trace(only_globals=True))
        trace: Any = poutine.util.prune_subsample_sites(poutine.trace(replayed).get_trace(only_globals=True))
        thetas, pis = trace.nodes["_RETURN"]["value"]
        values = {table.site("theta"): theta for table, theta in zip(tables, thetas, strict=True)}
        values |= {axis_site(tables, axis, "pi"): pi.reshape(-1, pi.shape[-1]).mean(0) for axis, pi in pis.items()}
        values |= {name: site["value"] for name, site in trace.nodes.items() if site["type"] == "sample"}
        for name, value in values.items():
            draws[name].append(value)
    return {name: torch.stack(values) for name, values in draws.items()}
