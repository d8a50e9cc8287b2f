"""Checking the arguments of ``fit`` that say how to fit."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from pyrobic.data.containers import unpack
from pyrobic.data.names import by_name, has_names, match_names
from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.counts import checked_phi, count_ranges, fixed_counts
from pyrobic.families.problem import Problem
from pyrobic.inference.cavi import MAX_SWEEPS, TOL
from pyrobic.inference.criteria import CRITERIA
from pyrobic.inference.recipe import Recipe
from pyrobic.randomness import checked_seed
from pyrobic.results.estimates import Estimates

DEFAULTS = {"cavi": (MAX_SWEEPS, TOL), "svi": (5000, 1e-4), "natural": (500, 1e-4), "gibbs": (MAX_SWEEPS, TOL)}
"""Each method's ``max_iter`` and ``tol``."""

OPTIONS = {
    "update_order": ("cavi",),
    "batch_size": ("svi", "natural"),
    "step_size": ("svi", "natural"),
    "loss": ("svi",),
    "model": ("svi",),
    "autoguide": ("svi",),
    "chains": ("gibbs",),
    "draws": ("gibbs",),
}
"""The methods that each option belongs to."""


def make_recipe(
    problem: Problem,
    n_classes: Any,
    method: str,
    criterion: str | None = None,
    init: Any = "search",
    effort: float = 1.0,
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    **options: Any,
) -> Recipe:
    choice("method", method, DEFAULTS)
    family, shape = problem.family, problem.data.shape
    if method == "gibbs" and not (family.bayesian and family.conjugate_prior):
        raise ValueError("method='gibbs' needs a prior and a conjugate family: not prior=None, nor a general family")
    if criterion == "elbo" and not family.bayesian:
        raise ValueError("criterion='elbo' needs a prior: with prior=None the ELBO always prefers more classes")
    default = "elbo" if family.bayesian else "icl"
    criterion = default if criterion is None else choice("criterion", criterion, CRITERIA)
    start, init, n_classes = _checked_init(problem, init, n_classes)
    ranges = _with_known(problem, count_ranges(n_classes, shape))
    recipe = Recipe(
        ranges=ranges,
        method=method,
        init=init,
        start=start,
        criterion=criterion if max(map(len, ranges)) > 1 else "elbo",
        effort=number("effort", effort, above=0),
        max_iter=DEFAULTS[method][0] if max_iter is None else whole("max_iter", max_iter, 0),
        tol=DEFAULTS[method][1] if tol is None else number("tol", tol),
        seed=checked_seed(seed),
    )
    return replace(recipe, **_checked_options(method, shape, {k: v for k, v in options.items() if v is not None}))


def choice(argument: str, value: Any, allowed: Any) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def whole(argument: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{argument} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def number(argument: str, value: Any, above: float | None = None) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf or value == above:
        raise ValueError(
            f"{argument} must be a {'number of at least 0' if above is None else 'positive number'}, not {value!r}"
        )
    return float(value)


def _checked_init(problem: Problem, init: Any, n_classes: Any) -> tuple[str, Any, Any]:
    """The start's name, the start, and the class counts, which a start may imply."""
    shape = problem.data.shape
    if isinstance(init, str):
        if choice("init", init, ("search", "dirichlet", "spectral")) != "search":
            fixed_counts(n_classes, shape)
        return init, init, n_classes
    name, state = "given", None
    if isinstance(init, Estimates):
        name, earlier, init = "fit", init, [init.phi1, init.phi2]
        if earlier.shape != shape:
            raise ValueError(f"init is a fit of data with shape {earlier.shape}, but data has shape {shape}")
        same_order = True
        for mode, (ours, theirs) in enumerate(zip(problem.data.names, earlier.record.names, strict=True)):
            if (order := _init_order(ours, theirs, "init is a fit that")) is not None:
                init[mode], same_order = init[mode][order], False
        # Its margins carry over only to the same model of the same data.
        pairs = list(zip(problem.modes, earlier.record.modes, strict=True))
        if same_order and all(ours.same_margins(theirs) and ours.known is None for ours, theirs in pairs):
            state = earlier.state
    elif not isinstance(init, tuple | list) or len(init) != 2:
        raise ValueError("init must be 'search', 'dirichlet', 'spectral', a pair (phi1, phi2) or a Fit")
    counts = (None, None) if n_classes is None else fixed_counts(n_classes, shape)
    phis = [_given_phi(init[mode], problem, mode, counts[mode]) for mode in (ROWS, COLS)]
    return name, state or phis, [phi.shape[1] for phi in phis]


def _given_phi(given: Any, problem: Problem, mode: int, count: int | None) -> np.ndarray:
    argument = f"init's phi{mode + 1}"
    start = unpack(given, argument)
    phi = checked_phi(start, problem.data.shape[mode], count, argument)
    order = _init_order(problem.data.names[mode], start.names[0], argument) if has_names(start.names[0]) else None
    return phi if order is None else phi[order]


def _init_order(ours: pd.Index | None, theirs: pd.Index | None, subject: str) -> np.ndarray | None:
    """Where each of the data's lines lies in a start, or None if they go by position."""
    if ours is None or theirs is None or not by_name(ours, theirs) or ours.equals(theirs):
        return None
    order = match_names(theirs, ours, "the lines of init")
    if (order < 0).any():
        raise ValueError(f"{subject} has no line named {str(ours[order < 0][0])!r}")
    return order


def _with_known(problem: Problem, ranges: tuple[range, range]) -> tuple[range, range]:
    narrowed = []
    for mode, counts, argument in zip(problem.modes, ranges, ("known_rows", "known_cols"), strict=True):
        least = 1 if mode.known is None else int(mode.known.max()) + 1
        if least > counts[-1]:
            raise ValueError(f"{argument} holds class {least - 1}, but n_classes allows only {counts[-1]} classes")
        narrowed.append(range(max(least, counts[0]), counts[-1] + 1))
    return narrowed[ROWS], narrowed[COLS]


def _checked_options(method: str, shape: tuple[int, int], options: dict[str, Any]) -> dict[str, Any]:
    for name in options:
        choice("a method's option", name, OPTIONS)
        if name == "model" and method != "svi":
            raise ValueError(
                f"method={method!r} has closed forms only for the plain model: fit model with method='svi'"
            )
        if method not in OPTIONS[name]:
            raise ValueError(f"{name} belongs to method={' or '.join(map(repr, OPTIONS[name]))}, not to {method!r}")
    checks: dict[str, Any] = {
        "update_order": lambda value: choice("update_order", value, ("alternating", "simultaneous")),
        "batch_size": lambda value: _batch_size(value, shape),
        "step_size": lambda value: number("step_size", value, above=0),
        "loss": lambda value: choice("loss", value, ("factored", "enumerated")),
        "chains": lambda value: whole("chains", value, 1),
        "draws": lambda value: whole("draws", value, 4),
    }
    checked = {name: checks[name](value) if name in checks else _maker(name, value) for name, value in options.items()}
    if method == "natural" and checked.get("step_size", 1) > 1:
        raise ValueError(f"step_size must be at most 1 for method='natural', not {checked['step_size']}")
    return checked


def _batch_size(value: Any, shape: tuple[int, int]) -> tuple[int, int]:
    pair = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    rows, cols = (
        size if n is None else min(size, whole("batch_size", n, 1)) for n, size in zip(pair, shape, strict=True)
    )
    return rows, cols


def _maker(name: str, value: Any) -> Any:
    if not callable(value) or (hasattr(value, "named_parameters") and not isinstance(value, type)):
        raise ValueError(f"{name} must be a class, or a function that makes an instance, not {type(value).__name__}")
    return value
