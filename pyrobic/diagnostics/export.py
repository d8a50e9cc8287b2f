"""A fit as ArviZ's groups."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.diagnostics.cells import Sample, scattered_tables
from pyrobic.diagnostics.draws import Draws, as_shown, cell_distributions, log_priors, posterior_draws, prior_draws
from pyrobic.diagnostics.pointwise import log_likelihood
from pyrobic.diagnostics.runs import rerun
from pyrobic.diagnostics.versions import container
from pyrobic.randomness import seeded
from pyrobic.results.estimates import Estimates
from pyrobic.results.prediction import TablePredictor
from pyrobic.version import __version__

PRIOR_DRAWS = 250
"""The most draws from the prior. They are only looked at, so they need not be as many as the posterior's."""

MAX_VALUES = 250_000_000
"""The most values of one variable, which take 2 GB."""

Arrays = dict[str, np.ndarray]


def to_arviz(
    fit: Estimates, *, draws: int = 1000, chains: int = 1, cells: int = 10_000, labels: bool = False, seed: int = 0
) -> Any:
    """The fit as ArviZ's groups. ``Fit.to_arviz`` describes the arguments."""
    fit.require_posterior()
    _check_sizes(fit, draws, chains, cells, labels)
    samples, complete = scattered_tables([part.cells for part in fit.parts], cells, every_line=labels)
    with seeded(seed), torch.no_grad():
        by_chain = [_posterior_groups(run, chain, draws, samples, labels) for run, chain in _chains(fit, chains)]
        prior = _groups(fit, prior_draws(fit, min(draws, PRIOR_DRAWS), samples), samples, labels, "prior")
    attrs = _attributes(fit, sum(len(sample.y) for sample in samples), complete)
    groups = {
        name: _dataset(fit, samples, _stacked([one.pop(name) for one in source]), ("chain", "draw"), attrs)
        for source in (by_chain, [prior])
        for name in list(source[0])
    }
    observed, constants = {}, {"phi1": fit.phi1.copy()}
    for part, sample in zip(fit.parts, samples, strict=True):
        observed[part.model.site("y")] = _values(part, sample, part.family.observations(sample.y))
        constants |= {} if part.model.each else {part.model.site("phi2"): part.phi2.copy()}
        constants |= {} if sample.exposure is None else {part.model.site("exposure"): sample.exposure.numpy()}
    groups["observed_data"] = _dataset(fit, samples, observed, (), attrs)
    groups["constant_data"] = _dataset(fit, samples, constants, (), attrs)
    return container(groups, attrs)


def _check_sizes(fit: Estimates, draws: Any, chains: Any, cells: Any, labels: bool) -> None:
    for name, value in (("draws", draws), ("chains", chains), ("cells", cells)):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    if fit.method == "gibbs":
        own_chains, own_draws = fit.draws["pi1"].shape[:2]
        if chains > own_chains:
            raise ValueError(f"chains={chains}, but this Gibbs fit has {own_chains}: pass chains to pyrobic.fit")
        chains, draws = own_chains, min(draws, own_draws)
    widths = {
        "cells": min(cells, fit.n_observed),
        "labels": max(fit.shape) * labels,
        "theta": max(part.theta.size for part in fit.parts),
    }
    for name, width in widths.items():
        if (size := int(chains) * int(draws) * int(width)) > MAX_VALUES:
            raise ValueError(f"{name} would take {size:,} values, past the limit of {MAX_VALUES:,}: lower draws")


def _chains(fit: Estimates, chains: int) -> list[tuple[Estimates, int]]:
    """Each chain's fit, and its number within that fit."""
    if fit.method == "gibbs":
        return [(fit, chain) for chain in range(len(fit.draws["pi1"]))]
    if chains == 1:
        return [(fit, 0)]
    problem = fit.problem()
    with torch.enable_grad():
        return [(fit, 0), *((rerun(fit, problem, number), 0) for number in range(1, chains))]


def _posterior_groups(fit: Estimates, chain: int, n: int, samples: list[Sample], labels: bool) -> dict[str, Arrays]:
    draws = posterior_draws(fit, n, samples, chain)
    groups = _groups(fit, draws, samples, labels, "posterior")
    n_draws = len(next(iter(groups["posterior"].values())))
    groups["posterior"] |= {name: np.repeat(value[None], n_draws, 0) for name, value in fit.parameters.items()}
    return groups | {
        "log_likelihood": {"y": log_likelihood(fit, draws.sites, samples, chain).numpy()},
        "log_prior": {site: values.numpy() for site, values in log_priors(fit, draws).items()},
    }


def _groups(fit: Estimates, draws: Draws, samples: list[Sample], labels: bool, name: str) -> dict[str, Arrays]:
    """One chain's unknowns and replicated cells, of all tables together."""
    shown = as_shown(fit, draws, name == "posterior")
    replicated = {
        part.model.site("y"): np.concatenate(
            [_values(part, sample, cells.sample()) for cells in cell_distributions(part, draws, sample)]
        )
        for part, sample in zip(fit.parts, samples, strict=True)
    }
    sites = {site: values.numpy() for site, values in shown.items() if labels or site in draws.sites}
    return {name: sites, f"{name}_predictive": replicated}


def _values(part: TablePredictor, sample: Sample, y: torch.Tensor) -> np.ndarray:
    """ArviZ tells discrete data by their dtype. Counts too large for an integer stay floats."""
    largest = float(y.abs().max())
    if part.family.discrete and largest < 2**62:
        return y.numpy().astype(np.int32 if largest < 2**31 else np.int64)
    units = part.model.units and part.model.units.take(sample.positions(COLS))
    return y.numpy() if units is None else units.origin + units.unit * y.numpy()


def _stacked(chains: list[Arrays]) -> Arrays:
    if len(chains) == 1:  # a view, where stacking would double the memory
        return {name: values[None] for name, values in chains[0].items()}
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}


def _dataset(
    fit: Estimates, samples: list[Sample], arrays: Arrays, leading: tuple[str, ...], attrs: dict[str, Any]
) -> Any:
    import xarray

    known, variables = _dims(fit), {}
    for name, array in arrays.items():
        own = _added_dims(fit, name, array.shape[len(leading) :])
        variables[name] = (leading + (known[name] if name in known and len(known[name]) == len(own) else own), array)
    dataset = xarray.Dataset(variables, attrs=dict(attrs))
    coords: dict[Any, Any] = {dim: np.arange(size) for dim, size in dataset.sizes.items()}
    coords |= {"row": _names(fit.index(ROWS), distinct=True)} if "row" in coords else {}
    dims = ["row_covariate", *(part.model.site("col_covariate") for part in fit.parts)]
    for dim, axis in zip(dims, fit.record.axes, strict=True):
        coords |= {dim: axis.regression.encoding.terms} if axis.regression and dim in coords else {}
    cells: dict[str, list[np.ndarray]] = {"cell_row": [], "cell_col": [], "cell_table": []}
    for part, sample in zip(fit.parts, samples, strict=True):
        site = part.model.site
        coords |= {site("col"): _names(part.index(COLS), distinct=True)} if site("col") in coords else {}
        coords |= {site(dim): part.family.parameter_names for dim in ("level", "parameter") if site(dim) in coords}
        for side, name in enumerate(("cell_row", "cell_col")):
            cells[name].append(_names(part.index(side)[sample.positions(side)]))
            coords |= {site(name): (site("cell"), cells[name][-1])} if site("cell") in coords else {}
        cells["cell_table"].append(np.full(len(sample.y), part.name))
    if fit.several and "cell" in coords:
        coords |= {name: ("cell", np.concatenate(parts)) for name, parts in cells.items()}
    return dataset.assign_coords(coords)


def _added_dims(fit: Estimates, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    """A dimension as long as the rows, or as one table's columns, is theirs unless something else is as long."""
    lines = {"row": fit.shape[ROWS]} | {part.model.site("col"): part.shape[COLS] for part in fit.parts}
    sizes = [*lines.values(), *fit.state.counts]
    named = {size: dim for dim, size in lines.items() if sizes.count(size) == 1 == shape.count(size)}
    return tuple(named.get(size, f"{name}_dim_{at}") for at, size in enumerate(shape))


def _dims(fit: Estimates) -> dict[str, tuple[str, ...]]:
    """The dimensions of the plain model's variables."""
    known: dict[str, tuple[str, ...]] = {
        "y": ("cell",),
        "pi1": ("row_class",),
        "phi1": ("row", "row_class"),
        "z1": ("row",),
        "beta1": ("row_class", "row_covariate"),
    }
    for part in fit.parts:
        site = part.model.site
        col, col_class, cell = site("col"), site("col" if part.model.each else "col_class"), site("cell")
        component = (
            site("parameter" if part.family.parameter_names != list(map(str, part.levels or ())) else "level"),
        ) * len(part.family.event_shape)
        own = {"theta": ("row_class", col_class, *component), "y": (cell,), "exposure": (cell,), "pi2": (col_class,)}
        own |= {"phi2": (col, col_class), "z2": (col,), "row_margin": ("row",), "col_margin": (col,)}
        own["beta2"] = (col_class, site("col_covariate"))
        known |= {site(name): dims for name, dims in own.items()}
    return known


def _names(names: pd.Index, distinct: bool = False) -> np.ndarray:
    """Numbers or text, which is what netCDF holds. ArviZ looks names up, so a repeated one gains its position."""
    if distinct and names.has_duplicates:
        return np.array([f"{name} ({position})" for position, name in enumerate(names)])
    if isinstance(names.dtype, np.dtype) and names.dtype.kind in "iuf":
        return names.to_numpy()
    return np.array([str(name) for name in names])


def _attributes(fit: Estimates, n_cells: int, complete: bool) -> dict[str, Any]:
    """Only text and numbers: netCDF holds nothing else."""
    observed = fit.n_observed
    return {
        "inference_library": "pyrobic",
        "inference_library_version": __version__,
        "family": ", ".join(dict.fromkeys(part.family.name for part in fit.parts)),
        "method": fit.method,
        "n_classes": f"{fit.n_classes[ROWS]} x {fit.n_classes[COLS]}",
        "cells": f"all {n_cells:,} cells" if complete else f"a sample of {n_cells:,} of {observed:,} observed cells",
        "n_cells": n_cells,
        "n_observed": observed,
    }
