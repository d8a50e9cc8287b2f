"""``pyrobic.compare``."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pyrobic.api.arguments import choice, make_recipe, number, whole
from pyrobic.api.progress import progress_bar
from pyrobic.api.result import Fit
from pyrobic.api.starts import with_each_of
from pyrobic.errors import spell
from pyrobic.inference import cavi, driver
from pyrobic.inference.alignment import adjusted_rand_index, matching
from pyrobic.inference.recipe import Recipe
from pyrobic.meter import Reading
from pyrobic.model.building import given_data, make_problem
from pyrobic.model.column_families import with_levels
from pyrobic.model.dataset import Dataset, as_dataset
from pyrobic.model.problem import Problem
from pyrobic.model.state import State
from pyrobic.results.record import make_record

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

METHODS = ("cavi", "svi", "natural")
OF_THE_MODEL = ("margins", "prior", "levels", "row_batches", "row_covariates", "col_covariates", "device", "dtype")
STARTS = ("rough", "spectral", "dirichlet", "search")

LEAST_WORK, REDRAWN = 10.0, 0.5
"""If CAVI gains under this many tolerances from a spectral start, the default shuffles this share of its labels."""


class _Run(NamedTuple):
    method: str
    seed: int
    fit: Fit
    readings: list[Reading]
    finished: float  # the ELBO that CAVI reaches from its result


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of ``pyrobic.compare``.

    Attributes
    ----------
    table
        One line for each method and seed. Its ``gap``, label agreement and ``theta_error`` (the largest difference,
        once classes are aligned) are measured from the best run with the same seed.
    fits
        Each method's best fit.
    traces
        The full-data ELBO of each run against seconds and passes over the data.
    tolerance
        The gap, in nats, within which a run counts as having reached the best ELBO.
    """

    table: pd.DataFrame
    fits: dict[str, Fit]
    traces: pd.DataFrame
    tolerance: float

    @property
    def notes(self) -> list[str]:
        """What a reader must know to read the table."""
        starts = self.traces.groupby("seed", sort=False)["gap"].first()
        idle = ", ".join(map(str, starts.index[starts <= self.tolerance]))
        which = "The start" if len(starts) == 1 else f"The start of seed {idle}"
        note = (
            f"{which} was already within the tolerance of the best ELBO. It left nothing to do, so its runs say "
            f"nothing of the methods' speed: try a rougher start, such as {spell('init', 'dirichlet')}."
        )
        return [note] * bool(idle)

    def plot(self, ax: Sequence[Axes] | None = None) -> Figure:
        """Draw the gap to the best ELBO against seconds and against passes, on two axes."""
        from pyrobic.plots.comparison import plot_comparison

        return plot_comparison(self.traces, self.tolerance, ax)

    def __repr__(self) -> str:
        layouts = {"elbo": "{:,.2f}", "gap": "{:,.2f}", "finished_gap": "{:,.2f}", "passes": "{:,.0f}"}
        layouts["passes_to_best"] = layouts["passes"]
        formatters = {name: layout.format for name, layout in layouts.items()}
        table = self.table.to_string(index=False, formatters=formatters, float_format="{:.3g}".format, na_rep="-")
        rule = f"A run has reached the best ELBO if its gap is at most {self.tolerance:.3g} nats."
        return "\n".join([table, "", rule, *(textwrap.fill(f"Note: {note}", 110) for note in self.notes)])


def compare(
    data: Any,
    family: Any,
    n_classes: Any,
    methods: Sequence[str] | None = None,
    *,
    init: Any = "rough",
    seeds: int | Sequence[int] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    known_rows: Any = None,
    known_cols: Any = None,
    by: str | None = None,
    exposure: Any = None,
    unlisted: str | None = None,
    progress: bool | None = None,
    model: Any = None,
    **arguments: Any,
) -> Comparison:
    """Run several methods on the same data and model, from the same start.

    Each is scored on its own final theta and memberships. Making the start and evaluating the ELBO are not timed.

    Parameters
    ----------
    data, family, n_classes, init, known_rows, known_cols, by, exposure, unlisted, progress
        As in ``fit``. The default start, ``"rough"``, is an unrefined spectral one. If that leaves next to nothing to
        do, half of its labels are shuffled.
    methods
        Any of ``"cavi"``, ``"svi"`` and ``"natural"``. By default all, or with a ``model`` the first two.
    seeds, seed
        Several seeds, or how many to count up from ``seed``. Each gives one start, which all methods share.
    tolerance
        The gap in nats that counts as reaching the best ELBO. The default is 0.002 for each row and column, or 1
        if that is more.
    options
        Further arguments of ``fit`` for each method, such as ``{"svi": {"batch_size": (200, 100)}}``.
    max_iter, tol
        For every method that ``options`` gives none.
    model
        An extended model, as in ``fit``.
    **arguments
        ``margins``, ``prior``, ``levels``, ``row_batches``, ``row_covariates``, ``col_covariates``, ``device`` and
        ``dtype``, as in ``fit``.
    """
    methods = METHODS[: 3 if model is None else 2] if methods is None else methods
    methods = [choice("methods", method, METHODS) for method in ([methods] if isinstance(methods, str) else methods)]
    if stray := set(arguments) - set(OF_THE_MODEL):
        raise ValueError(f"compare takes no argument {min(stray)!r}: give one method's own arguments in options")
    count = 1 if seeds is None else seeds
    seeds = list(count) if isinstance(count, Iterable) else range(seed, seed + whole("seeds", count, 1))
    for argument, values in (("methods", methods), ("seeds", seeds)):
        if not values or len(set(values)) < len(values):
            raise ValueError(f"{argument} must hold at least one entry, and none twice")
    options = {choice("each key of options", key, methods): value for key, value in (options or {}).items()}
    if any({"model", "init", "seed"} & set(own) for own in options.values()):
        raise ValueError("options cannot give a method its own model, init or seed: those are what the methods share")
    dataset = as_dataset(data, with_levels(family, arguments.pop("levels", None)), exposure, unlisted)
    problem = make_problem(dataset, with_each_of(init, n_classes), known=(known_rows, known_cols), by=by, **arguments)
    tolerance = max(1.0, 0.002 * problem.n_lines) if tolerance is None else number("tolerance", tolerance, 0)

    rough = isinstance(init, str) and choice("init", init, STARTS) == "rough"

    def recipe(method: str, seed: int, **own: Any) -> Recipe:
        return make_recipe(
            problem,
            dataset.layout,
            n_classes,
            method,
            init="spectral" if rough else init,
            seed=seed,
            model=model,
            **own,
        )

    runs: list[_Run] = []
    unlearnt = problem
    with progress_bar(problem.meter, progress, "comparing"):
        for one in seeds:
            recipes = [recipe(m, one, **{"max_iter": max_iter, "tol": tol, **options.get(m, {})}) for m in methods]
            plain = recipe("cavi", one)
            problem, start, *_ = driver.learn(unlearnt, plain)
            ahead = driver.run_cavi(problem, plain, start)
            if arguments.get("dtype") is None and driver.too_narrow(problem, ahead.state):
                problem = problem.with_new_products(torch.float64)
            if rough and ahead.trace[-1] - ahead.trace[0] < LEAST_WORK * tolerance:
                start = _perturbed(problem, start, one)
                recipes = [replace(own, init=start, start="given") for own in recipes]
            runs += [_run(problem, dataset, own, plain, start, warm_up=not runs) for own in recipes]
    best = {one: max((run for run in runs if run.seed == one), key=lambda run: run.fit.elbo) for one in seeds}
    traces = [
        (run.method, run.seed, *reading, best[run.seed].fit.elbo - reading.elbo)
        for run in runs
        for reading in run.readings
    ]
    return Comparison(
        pd.DataFrame([_line(run, best[run.seed], tolerance) for run in runs]),
        {m: max((run.fit for run in runs if run.method == m), key=lambda fit: fit.elbo) for m in methods},
        pd.DataFrame(traces, columns=["method", "seed", *Reading._fields, "gap"]),
        tolerance,
    )


def _perturbed(problem: Problem, state: State, seed: int) -> State:
    """Some lines swap their labels at random, so that every class keeps its size. Known labels stay."""
    rng, phis = np.random.default_rng([seed, 1]), []
    for axis, own in zip(problem.axes, state.axes, strict=True):
        free = np.arange(axis.size) if axis.known is None else np.flatnonzero(axis.known.cpu() < 0)
        chosen, order = rng.permutation(free)[: math.ceil(REDRAWN * len(free))], np.arange(axis.size)
        order[chosen] = rng.permutation(chosen)
        phis.append(own.phi[:, order])
    return cavi.refined(problem, problem.start([problem.members(axis, phi) for axis, phi in enumerate(phis)]))


def _run(problem: Problem, dataset: Dataset, recipe: Recipe, plain: Recipe, start: State, warm_up: bool) -> _Run:
    method = driver.METHODS[recipe.method]
    if warm_up:  # so that imports and first calls are not timed
        method(problem, replace(recipe, max_iter=1), start)
    problem = problem.with_new_products()  # products remember their last weights, which must not favour a later run
    problem.meter.reset()
    outcome = method(problem, recipe, start)
    readings = problem.meter.readings
    onward = problem.on_cells.start(outcome.state.members)
    finished = driver.run_cavi(problem, plain, onward).trace[-1]
    problem.meter.reset()
    fit = Fit(make_record(problem, dataset.layout, recipe, outcome), given_data(dataset, problem))
    return _Run(recipe.method, recipe.seed, fit, readings[: len(outcome.trace)], finished)


def _line(run: _Run, best: _Run, tolerance: float) -> dict[str, Any]:
    fit, reference = run.fit, best.fit
    close = [reading for reading in run.readings if reading.elbo >= reference.elbo - tolerance]
    orders = [matching(a.phi, b.phi).numpy() for a, b in zip(reference.state.axes, fit.state.axes, strict=True)]
    errors = []
    for part, best_part in zip(fit.parts, reference.parts, strict=True):
        theta = part.theta[orders[0]][:, slice(None) if part.model.each else orders[part.axis]]
        errors.append(float(np.abs(theta - best_part.theta).max()))
    if run.finished > fit.elbo + tolerance:
        status = "not converged"
    else:
        status = "best optimum" if max(run.finished, fit.elbo) >= reference.elbo - tolerance else "another optimum"
    return {
        "method": run.method,
        "seed": run.seed,
        "elbo": fit.elbo,
        "gap": reference.elbo - fit.elbo,
        "seconds": run.readings[-1].seconds,
        "passes": run.readings[-1].passes,
        "seconds_to_best": close[0].seconds * bool(close[0].passes) if close else np.nan,
        "passes_to_best": close[0].passes if close else np.nan,
        "row_ari": adjusted_rand_index(reference.row_labels, fit.row_labels),
        "col_ari": adjusted_rand_index(reference.col_labels, fit.col_labels),
        "theta_error": max(errors),
        "finished_gap": reference.elbo - run.finished,
        "status": status,
    }
