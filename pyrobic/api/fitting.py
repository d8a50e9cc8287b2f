"""``pyrobic.fit``."""

from __future__ import annotations

import math
import time
import warnings
from contextlib import nullcontext
from typing import Any

import torch

from pyrobic.api.arguments import make_recipe
from pyrobic.api.progress import progress_bar
from pyrobic.api.result import Fit
from pyrobic.api.starts import with_each_of, with_shared_of
from pyrobic.inference.driver import infer, learn, too_narrow
from pyrobic.inference.recipe import Outcome, Recipe
from pyrobic.inference.threads import threads_for
from pyrobic.model.building import given_data, make_problem
from pyrobic.model.column_families import with_levels
from pyrobic.model.dataset import as_dataset
from pyrobic.model.problem import Problem
from pyrobic.results.record import make_record
from pyrobic.results.summary import confounded, unconverged


class FitWarning(UserWarning):
    """A fit stopped before it converged, or cannot tell a batch from a class."""


def fit(
    data: Any,
    family: Any,
    n_classes: Any = None,
    *,
    method: str = "cavi",
    exposure: Any = None,
    margins: Any = None,
    levels: Any = None,
    row_batches: Any = None,
    row_covariates: Any = None,
    col_covariates: Any = None,
    unlisted: Any = None,
    prior: Any = "weak",
    criterion: str | None = None,
    init: Any = "search",
    effort: float = 1.0,
    known_rows: Any = None,
    known_cols: Any = None,
    by: str | None = None,
    max_iter: int | None = None,
    max_time: float | None = None,
    tol: float | None = None,
    seed: int = 0,
    device: Any = "cpu",
    dtype: torch.dtype | None = None,
    progress: bool | None = None,
    update_order: str | None = None,
    batch_size: Any = None,
    step_size: float | None = None,
    loss: str | None = None,
    model: Any = None,
    autoguide: Any = None,
    chains: int | None = None,
    draws: int | None = None,
) -> Fit:
    """Find classes of rows and classes of columns at once.

    Parameters
    ----------
    data
        An array, tensor, data frame, sparse matrix, ``DataArray``, ``AnnData``, Dask array or ``Data``. NaN, a null
        or a mask means missing. Or a dict of such *tables*, whose rows are matched by name.
    family
        ``"bernoulli"``, ``"binomial"``, ``"poisson"``, ``"negative_binomial"``, ``"poisson_process"``,
        ``"categorical"``, ``"ordinal"``, ``"gaussian"``, or a ``Family``. ``"mixed"`` takes each column's family from
        its type. A dict gives families by column, or by table if ``data`` is a dict, and its key ``"*"`` stands for
        all the others.
    n_classes
        ``(J1, J2)``, each a number, a range to choose from, or None to choose it (up to 50, unless more are
        clear-cut). None chooses both.
        ``J2`` may be ``"each"``, which makes each column a class of its own. Like ``exposure``, ``margins``,
        ``unlisted``, ``prior`` and ``known_cols``, it may be a dict by table.
    method
        ``"cavi"``, ``"svi"`` (Pyro), ``"natural"`` (stochastic natural gradient) or ``"gibbs"``.
    exposure
        For counts, or a binomial's trials: a matrix, or anything that broadcasts to one. A DataFrame or Series is
        matched by name.
    margins
        ``"rows"``, ``"cols"`` or ``"both"``: take out each line's overall level, so that classes reflect patterns and
        not totals. A margin is a factor for counts, an offset for Gaussian data, and an offset on the logit scale for
        Bernoulli, binomial and ordinal data.
    levels
        For the ordinal family, a list of the levels from the lowest to the highest. Numbers and ordered categoricals
        need none.
    row_batches
        A label for each row. Each batch then has column margins of its own. A Series is matched by name.
    row_covariates, col_covariates
        A frame with a line for each row, or for each column, that predicts its class. It is matched by name.
    unlisted
        Whether the absent cells of sparse data are ``"zero"`` (the default) or ``"missing"``.
    prior
        ``"weak"``, None for point estimates, or a dict of hyperparameters that replace the weak ones.
    criterion
        What chooses the class counts: ``"elbo"`` (the default under a prior) or ``"icl"`` (the default without).
    init
        ``"search"`` looks for the best optimum. Anything else is one plain run that keeps its start's class order:
        ``"dirichlet"``, ``"spectral"``, a pair of memberships or of labels, or a ``Fit``.
    effort
        How long the search goes on when classes are not clear-cut. Above 1 it also explores when they are.
    known_rows, known_cols
        Labels to hold fixed: one for each line with -1 for unknown, or a dict or Series from name to label.
    by
        Whether whole numbers that stand for lines in those are each a ``"name"`` or a ``"position"``. It is needed
        only if the data's names are whole numbers too, and the two readings differ.
    max_iter
        The most sweeps (CAVI, 2000), epochs (natural, 500) or steps (SVI, 5000). 0 evaluates the start.
    max_time
        The seconds after which the best fit so far is returned. Its summary then says that it was cut short.
    tol
        In nats for each row and column. CAVI stops when a sweep gains less (1e-7, or 3e-4 once a large search has
        used up its ``effort``); SVI and natural stop when less is left to gain (1e-4). 0 never stops early.
    seed
        Seeds the starts and all other randomness.
    device
        A torch device, such as ``"cuda"``.
    dtype
        The precision of the products with the data. The default is float32 on large data, where that changes nothing.
    progress
        Whether to show a bar. By default, long work shows one in a terminal or a notebook.
    update_order
        CAVI: ``"alternating"``, or ``"simultaneous"`` to update both sides from the previous sweep.
    batch_size
        SVI and natural: the numbers of rows and of columns in a minibatch.
    step_size
        SVI: Adam's first step size (0.1). Natural: a constant step size in place of the falling one.
    loss
        SVI: ``"factored"`` or ``"enumerated"``. By default, the faster one that applies.
    model
        CAVI and SVI: a subclass of ``BiclusterModel``, or a function of ``(data, family, n_classes)`` that makes one.
    autoguide
        SVI: a Pyro autoguide class for the continuous global sites.
    chains, draws
        Gibbs: the number of chains (4), and of draws in each (500) after half as many for warm-up.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import pyrobic
    >>> truth = pyrobic.simulate("bernoulli", [[0.8, 0.2], [0.3, 0.6], [0.1, 0.1]], (120, 80))
    >>> pyrobic.fit(truth.y, "bernoulli").n_classes
    (3, 2)
    """
    began, dataset = time.perf_counter(), as_dataset(data, with_levels(family, levels), exposure, unlisted)
    # Enumeration does gain from threads.
    threads = nullcontext() if method == "svi" else threads_for([source.data for source in dataset.sources])
    with threads, torch.inference_mode(False):  # some methods take gradients, whatever side the caller is in
        problem = make_problem(
            dataset,
            with_each_of(init, n_classes),
            margins=margins,
            prior=prior,
            known=(known_rows, known_cols),
            by=by,
            row_batches=row_batches,
            row_covariates=row_covariates,
            col_covariates=col_covariates,
            device=device,
            dtype=dtype,
        )
        problem = with_shared_of(init, problem)
        recipe = make_recipe(
            problem,
            dataset.layout,
            n_classes,
            method,
            criterion=criterion,
            init=init,
            effort=effort,
            max_iter=max_iter,
            max_time=max_time,
            tol=tol,
            seed=seed,
            update_order=update_order,
            batch_size=batch_size,
            step_size=step_size,
            loss=loss,
            model=model,
            autoguide=autoguide,
            chains=chains,
            draws=draws,
        )
        problem.meter.deadline = began + (recipe.max_time or math.inf)
        with progress_bar(problem.meter, progress, f"fitting ({method})"):
            problem, outcome = _solved(problem, recipe)
            if dtype is None and not outcome.cut_short and too_narrow(problem, outcome.state):
                problem, outcome = _solved(problem.with_new_products(torch.float64), recipe)
        result = Fit(make_record(problem, dataset.layout, recipe, outcome), given_data(dataset, problem))
    if not result.converged and recipe.max_iter and recipe.tol and not outcome.cut_short:
        warnings.warn(unconverged(result), FitWarning, stacklevel=2)
    for note in confounded(result):
        warnings.warn(note, FitWarning, stacklevel=2)
    return result


def _solved(problem: Problem, recipe: Recipe) -> tuple[Problem, Outcome]:
    found = learn(problem, recipe)
    return found.problem, infer(found.problem, recipe, found)
