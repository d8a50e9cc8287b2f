"""Finding the latent sites of an extended model that no guide would fit."""

from __future__ import annotations

from typing import Any

import torch
from pyro import poutine

from pyrobic.model.table import axis_site
from pyrobic.ppl.model import BiclusterModel


def global_sites(model: BiclusterModel, check_cells: bool) -> list[str]:
    """The latent sites outside the plates. Raises if one is discrete, or if the cells have any of their own."""
    problem, found = model.problem, _latent(poutine.trace(model).get_trace(only_globals=True))
    for name, site in found.items():
        if site["fn"].support.is_discrete:
            raise ValueError(
                f"the site {name!r} is discrete, and only the classes can be. Sum it out of the distribution that it "
                "switches, as dist.MixtureSameFamily and dist.ZeroInflatedPoisson do, or give it a continuous prior"
            )
    if check_cells and model.overrides("cell_likelihood", "cell_distribution", "forward"):
        known = {*found, *(axis_site(problem.tables, axis, "z") for axis in problem.inferred)}
        known |= {table.margin_site(side) for table in problem.tables for side in table.held_margins}
        first = [torch.zeros(1, dtype=torch.long, device=problem.device)] * len(problem.axes)
        for name, site in _latent(poutine.trace(model).get_trace(first)).items():
            if name not in known:
                raise ValueError(_not_fitted(name, site["fn"].support.is_discrete))
    return list(found)


def _latent(trace: Any) -> dict[str, Any]:
    return dict(poutine.util.prune_subsample_sites(trace).iter_stochastic_nodes())


def _not_fitted(name: str, discrete: bool) -> str:
    inside = f"the site {name!r} is sampled inside the plates, where the guide cannot fit it. "
    if discrete:
        return inside + "It is discrete, so sum it out, as dist.MixtureSameFamily and dist.ZeroInflatedPoisson do"
    attribute = name if name.isidentifier() else "effect"
    return inside + (
        f"Declare it in __init__ as self.{attribute} = pyro.nn.PyroSample(prior), and use self.{attribute}. "
        f"For a value in each row, give it prior.expand([self.shape[0]]).to_event(1), and use self.{attribute}[rows]"
    )
