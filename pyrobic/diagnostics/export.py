"""A fit as ArviZ's groups."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.diagnostics.cells import Sample, scattered
from pyrobic.diagnostics.draws import Draws, cell_distributions, centred, posterior_draws, prior_draws
from pyrobic.diagnostics.runs import rerun
from pyrobic.diagnostics.versions import container
from pyrobic.families.margins import MARGIN_SITES
from pyrobic.families.probability import log_probability, recorded_step
from pyrobic.inference.gibbs import LABEL_SITES
from pyrobic.randomness import seeded
from pyrobic.results.estimates import Estimates
from pyrobic.version import __version__

PRIOR_DRAWS = 250
"""The most draws from the prior. They are only looked at, so they need not be as many as the posterior's."""

MAX_VALUES = 250_000_000
"""The most values of one variable, which take 2 GB."""

LINE_DIMS = ("row", "col")

Arrays = dict[str, np.ndarray]


def to_arviz(
    fit: Estimates, *, draws: int = 1000, chains: int = 1, cells: int = 10_000, labels: bool = False, seed: int = 0
) -> Any:
    """The fit as ArviZ's groups. ``Fit.to_arviz`` describes the arguments."""
    fit.require_posterior()
    _check_sizes(fit, draws, chains, cells, labels)
    sample, complete = scattered(fit.data, cells, every_line=labels)
    with seeded(seed), torch.no_grad():
        by_chain = [
            _groups(run, posterior_draws(run, draws, sample, chain), sample, labels, "posterior")
            for run, chain in _chains(fit, chains)
        ]
        prior = _groups(fit, prior_draws(fit, min(draws, PRIOR_DRAWS), sample), sample, labels, "prior")
    attrs = _attributes(fit, len(sample.y), complete)
    groups = {
        name: _dataset(fit, sample, _stacked([one.pop(name) for one in source]), ("chain", "draw"), attrs)
        for source in (by_chain, [prior])
        for name in list(source[0])
    }
    constants = {"phi1": fit.phi1.copy(), "phi2": fit.phi2.copy()}
    constants |= {} if sample.exposure is None else {"exposure": sample.exposure.numpy()}
    groups["observed_data"] = _dataset(fit, sample, {"y": _values(fit, fit.family.observations(sample.y))}, (), attrs)
    groups["constant_data"] = _dataset(fit, sample, constants, (), attrs)
    return container(groups, attrs)


def _check_sizes(fit: Estimates, draws: Any, chains: Any, cells: Any, labels: bool) -> None:
    for name, value in (("draws", draws), ("chains", chains), ("cells", cells)):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    if fit.method == "gibbs":
        own_chains, own_draws = fit.draws["theta"].shape[:2]
        if chains > own_chains:
            raise ValueError(f"chains={chains}, but this Gibbs fit has {own_chains}: pass chains to pyrobic.fit")
        chains, draws = own_chains, min(draws, own_draws)
    widths = {"cells": min(cells, fit.record.n_observed), "labels": max(fit.shape) * labels, "theta": fit.theta.size}
    for name, width in widths.items():
        if (size := int(chains) * int(draws) * int(width)) > MAX_VALUES:
            raise ValueError(f"{name} would take {size:,} values, past the limit of {MAX_VALUES:,}: lower draws")


def _chains(fit: Estimates, chains: int) -> list[tuple[Estimates, int]]:
    """Each chain's fit, and its number within that fit."""
    if fit.method == "gibbs":
        return [(fit, chain) for chain in range(len(fit.draws["theta"]))]
    if chains == 1:
        return [(fit, 0)]
    problem = fit.problem()
    with torch.enable_grad():
        return [(fit, 0), *((rerun(fit, problem, number), 0) for number in range(1, chains))]


def _groups(fit: Estimates, draws: Draws, sample: Sample, labels: bool, name: str) -> dict[str, Arrays]:
    """One chain's unknowns and replicated cells, and for the posterior its log-likelihood."""
    shown = centred(fit, draws) if name == "posterior" else draws
    sites = dict(shown.sites)
    if labels:
        sites |= dict(zip(LABEL_SITES, draws.labels, strict=True))
        sites |= {MARGIN_SITES[mode]: level for mode, level in shown.levels.items()}
    y, replicated, scored = fit.family.observations(sample.y), [], []
    step = recorded_step(sample.y)
    for cells in cell_distributions(fit, draws, sample):
        replicated.append(_values(fit, cells.sample()))
        if name == "posterior":
            scored.append(log_probability(cells, y, step).numpy())
    groups = {name: {site: values.numpy() for site, values in sites.items()}}
    groups[f"{name}_predictive"] = {"y": np.concatenate(replicated)}
    return groups | ({"log_likelihood": {"y": np.concatenate(scored)}} if scored else {})


def _values(fit: Estimates, y: torch.Tensor) -> np.ndarray:
    """ArviZ tells discrete data by their dtype. Counts too large for an integer stay floats."""
    largest = float(y.abs().max())
    if not fit.family.discrete or not largest < 2**62:
        return y.numpy()
    return y.numpy().astype(np.int32 if largest < 2**31 else np.int64)


def _stacked(chains: list[Arrays]) -> Arrays:
    if len(chains) == 1:  # a view, where stacking would double the memory
        return {name: values[None] for name, values in chains[0].items()}
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}


def _dataset(fit: Estimates, sample: Sample, arrays: Arrays, leading: tuple[str, ...], attrs: dict[str, Any]) -> Any:
    import xarray

    variables = {name: (leading + _dims(fit, name, a.shape[len(leading) :]), a) for name, a in arrays.items()}
    dataset = xarray.Dataset(variables, attrs=dict(attrs))
    coords: dict[Any, Any] = {dim: np.arange(size) for dim, size in dataset.sizes.items()}
    for mode, line in enumerate(LINE_DIMS):
        if line in coords:
            coords[line] = _names(fit.record.index(mode), distinct=True)
        if "cell" in coords:
            coords[f"cell_{line}"] = ("cell", _names(fit.record.index(mode)[sample.positions(mode)]))
    coords |= {dim: fit.family.parameter_names for dim in ("level", "parameter") if dim in coords}
    return dataset.assign_coords(coords)


def _dims(fit: Estimates, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    component = ("parameter" if fit.levels is None else "level",) * len(fit.family.event_shape)
    known = {"theta": ("row_class", "col_class", *component), "y": ("cell",), "exposure": ("cell",)}
    for mode, line in enumerate(LINE_DIMS):
        known |= {f"pi{mode + 1}": (f"{line}_class",), f"phi{mode + 1}": (line, f"{line}_class")}
        known |= dict.fromkeys((LABEL_SITES[mode], MARGIN_SITES[mode]), (line,))
    if name in known and len(known[name]) == len(shape):
        return known[name]
    return tuple(f"{name}_dim_{axis}" for axis in range(len(shape)))


def _names(names: pd.Index, distinct: bool = False) -> np.ndarray:
    """Numbers or text, which is what netCDF holds. ArviZ looks names up, so a repeated one gains its position."""
    if distinct and names.has_duplicates:
        return np.array([f"{name} ({position})" for position, name in enumerate(names)])
    if isinstance(names.dtype, np.dtype) and names.dtype.kind in "iuf":
        return names.to_numpy()
    return np.array([str(name) for name in names])


def _attributes(fit: Estimates, n_cells: int, complete: bool) -> dict[str, Any]:
    """Only text and numbers: netCDF holds nothing else."""
    observed = fit.record.n_observed
    return {
        "inference_library": "pyrobic",
        "inference_library_version": __version__,
        "family": fit.family.name,
        "method": fit.method,
        "n_classes": f"{fit.n_classes[ROWS]} x {fit.n_classes[COLS]}",
        "cells": f"all {n_cells:,} cells" if complete else f"a sample of {n_cells:,} of {observed:,} observed cells",
        "n_cells": n_cells,
        "n_observed": observed,
    }
