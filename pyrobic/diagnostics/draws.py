"""Draws of a fit's unknowns, and the distribution that each draw gives to a sample of cells.

All of it draws from torch's generator, which the caller seeds.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.diagnostics.cells import Sample
from pyrobic.families.margins import MARGIN_SITES
from pyrobic.families.modes import margins_of
from pyrobic.inference.bridge import draw_globals
from pyrobic.inference.gibbs import LABEL_SITES, draw_labels
from pyrobic.results.estimates import Estimates
from pyrobic.results.prediction import Predictor

CHUNK = 1 << 20
"""Values of one batch of draws, which bounds the temporary arrays."""


class Draws(NamedTuple):
    sites: dict[str, Tensor]  # theta, pi1, pi2 and an extension's own, (draw, ...)
    labels: list[Tensor]  # of each mode, (draw, the sample's lines)
    levels: dict[int, Tensor]  # the margins of the modes that have them, likewise


def is_extended(fit: Estimates) -> bool:
    """Whether the fit has a model or a guide of its own, which only Pyro can run."""
    return bool(fit.record.outcome.parameters)


def posterior_draws(fit: Estimates, n: int, sample: Sample, chain: int = 0) -> Draws:
    """``n`` draws from the guide, or up to ``n`` evenly spaced draws of a Gibbs chain."""
    sites = {name: values[chain] for name, values in fit.record.outcome.draws.items()}
    if not sites:
        drawn = _plain_sites(fit.family.posterior(fit.state.params), [side.pi for side in fit.state.sides], n)
    elif is_extended(fit) and n > len(sites["theta"]):
        drawn = draw_globals(*fit.to_pyro(), n)
    else:
        n = min(n, stored := len(sites["theta"]))
        drawn = {name: torch.tensor(values[np.arange(n) * stored // n]) for name, values in sites.items()}
    labels, levels = [], {}
    for mode, lines in enumerate(sample.lines):
        kept = drawn.pop(LABEL_SITES[mode], None)
        labels.append(
            _labels(fit.state.sides[mode].phi[:, lines].expand(n, -1, -1)) if kept is None else kept[:, lines]
        )
    for mode, (margin, _) in margins_of(fit.record.modes).items():
        if (kept := drawn.pop(MARGIN_SITES[mode], None)) is None:
            moments = _margin_moments(fit, mode, sample)
            given = ([moment.gather(0, batch.long()) for moment in moments] for batch in _batches(labels[mode]))
            levels[mode] = torch.cat([margin.posterior(*pair).sample() for pair in given])
        else:
            levels[mode] = kept[:, sample.lines[mode]].double()
    return Draws(drawn, labels, levels)


def centred(fit: Estimates, draws: Draws) -> Draws:
    """Posterior draws as users see them, with each class's level in its margins."""
    levels = {mode: fit.centring.margins(mode, level, draws.labels[mode]) for mode, level in draws.levels.items()}
    return Draws(draws.sites | {"theta": fit.centring.theta(draws.sites["theta"])}, draws.labels, levels)


def prior_draws(fit: Estimates, n: int, sample: Sample) -> Draws:
    if is_extended(fit):
        model = fit.to_pyro()[0]
        sites = draw_globals(model, None, n)
    else:
        concentrations = [side.prior for side in fit.state.sides]
        sites = _plain_sites(fit.family.prior().expand(fit.n_classes), concentrations, n)
    by_draw = []
    for draw in range(n):
        pis = sites["pi1"][draw], sites["pi2"][draw]
        if is_extended(fit):  # its class probabilities may differ between lines
            with model.given({name: values[draw] for name, values in sites.items()}) as given:
                pis = given.pi
        by_line = [pi.expand(size, -1)[lines].T for pi, size, lines in zip(pis, fit.shape, sample.lines, strict=True)]
        by_draw.append([_labels(phi[None]) for phi in by_line])
    margins = margins_of(fit.record.modes)
    levels = {mode: margin.prior().sample((n, len(sample.lines[mode]))) for mode, (margin, _) in margins.items()}
    return Draws(sites, [torch.cat(labels) for labels in zip(*by_draw, strict=True)], levels)


def typical_draw(fit: Predictor, sample: Sample) -> Draws:
    """One draw of the labels, with everything else at its estimate. It needs neither a prior nor Pyro."""
    family, params = fit.predictive_family
    drawn = fit.record.outcome.draws if is_extended(fit) else {}
    sites = {name: torch.tensor(values.mean(1)[:1]) for name, values in drawn.items()}
    labels = [_labels(side.phi[None, :, lines]) for side, lines in zip(fit.state.sides, sample.lines, strict=True)]
    levels = {
        mode: _margin_moments(fit, mode, sample)[0].gather(0, labels[mode].long())
        for mode in margins_of(fit.record.modes)
    }
    return Draws(sites | {"theta": family.theta(params)[None]}, labels, levels)


def cell_distributions(fit: Estimates, draws: Draws, sample: Sample) -> Iterator[Any]:
    """The distributions (draws, cells) of the sample's cells, for one batch of draws after another."""
    own_likelihood = "cell_likelihood" in fit.record.outcome.overrides
    model, family = fit.to_pyro()[0] if own_likelihood else None, fit.family.as_point()
    step = 1 if own_likelihood else max(1, CHUNK // (max(len(sample.y), 1) * len(family.parameter_names)))
    for start in range(0, len(draws.sites["theta"]), step):
        span = slice(start, start + step)
        z1, z2 = (labels[span, at].long() for labels, at in zip(draws.labels, sample.at, strict=True))
        levels = [level[span, sample.at[mode]] for mode, level in draws.levels.items()]
        if model is None:
            theta = draws.sites["theta"][span][torch.arange(len(z1))[:, None], z1, z2]
            yield family.predictive(theta, sample.exposure, [(level, torch.zeros(())) for level in levels])
            continue
        rows, cols = (torch.tensor(sample.positions(mode))[None] for mode in (ROWS, COLS))
        with torch.no_grad(), model.given({name: values[start] for name, values in draws.sites.items()}) as given:
            cells = model.cell_distribution(given.theta[z1, z2], rows, cols, sample.exposure, levels)
        yield cells.expand(z1.shape)


def _plain_sites(theta: Any, concentrations: list[Tensor], n: int) -> dict[str, Tensor]:
    pi1, pi2 = (torch.distributions.Dirichlet(concentration).sample((n,)) for concentration in concentrations)
    return {"theta": theta.sample((n,)), "pi1": pi1, "pi2": pi2}


def _labels(phi: Tensor) -> Tensor:
    """Labels (draws, lines) from memberships (draws, J, lines)."""
    return torch.cat([draw_labels(batch).short() for batch in _batches(phi)])


def _batches(draws: Tensor) -> tuple[Tensor, ...]:
    return draws.split(max(1, CHUNK // draws[0].numel()))


def _margin_moments(fit: Estimates, mode: int, sample: Sample) -> list[Tensor]:
    """The mean and the variance (J, lines) of each line's margin, were it in each class."""
    margin, q = margins_of(fit.record.modes)[mode][0], fit.state.members[mode].q
    assert q is not None
    return [moment[:, sample.lines[mode]] for moment in margin.moments(q)]
