"""Checks of the computation: whether it finished, whether it repeats, and whether mean-field is too sure."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pyrobic.data.storage import LINES
from pyrobic.diagnostics.alternatives import Alternatives
from pyrobic.diagnostics.check import COMPUTATION, INTERVALS, LABELS, Check, Remedy, judged
from pyrobic.diagnostics.classes import inferred_lines, occupied_classes, read_as_groups
from pyrobic.diagnostics.remedies import THE_FIT, harder_search, refit
from pyrobic.diagnostics.runs import sweep_work
from pyrobic.errors import spell
from pyrobic.families.smooth import SmoothPosterior
from pyrobic.inference import gibbs
from pyrobic.inference.alignment import adjusted_rand_index
from pyrobic.inference.mixing import mixing
from pyrobic.model.problem import Problem
from pyrobic.model.state import State, facing
from pyrobic.model.table import Table, TableModel
from pyrobic.results.estimates import Estimates

SMALL = 7.5e5
"""Up to this much work in a sweep, a check affords several chains."""

BUDGET = 1.5e8
"""The work that the sweeps of the short Gibbs run may take together: about half a second."""

FEWEST_SWEEPS, MOST_SWEEPS = 8, 60
"""Bounds on those sweeps, whatever the budget allows."""

NUMERICAL_SWEEPS = 24
"""The most Gibbs sweeps where each solves for theta numerically."""

SAME_CLASSES = 0.8
"""Two runs agree on a side if their adjusted Rand index is at least this."""

CHAINS = 4
"""Of the short Gibbs run, on data so small that they cost little more than one."""

THETA_DRAWS = 100_000
"""Values of theta drawn in all. Given each sweep's labels they are cheap, and many of them take out their noise."""

MASS, LEAST_MASS = 0.9, 0.8
"""Mean-field's intervals of the first mass must hold the second under the exact posterior."""

CERTAIN = 0.01
"""With a smaller share of every class in doubt, the guide is as good as exact, and no Gibbs run is needed."""


def check_convergence(fit: Estimates) -> Check:
    recipe, affects = fit.record.recipe, [] if fit.converged and not fit.record.outcome.cut_short else [COMPUTATION]
    if fit.method == "gibbs":
        r_hat, size = mixing(fit.record.tables, fit.record.outcome.draws)
        finding = (
            f"The chains have {'' if fit.converged else 'not '}mixed: the largest split R-hat is {r_hat:.3f}, "
            f"and the smallest effective sample size is {size:,.0f}."
        )
        remedy = refit(draws=max(4 * recipe.draws, 500))
        return judged("convergence", r_hat, finding, "Raise draws, or fit fewer classes.", affects, remedy)
    trace = fit.elbo_trace
    gain = trace[-1] - trace[-2] if len(trace) > 1 else 0.0
    last = f"the ELBO last changed by {gain:.2g} nats" if len(trace) > 1 else "it took no step"
    if fit.record.outcome.cut_short:
        advice = f"Raise {spell('max_time')}, which was {recipe.max_time:g}."
        return judged("convergence", gain, f"The fit was cut short: {last}.", advice, affects, refit(max_time=None))
    finding = f"The fit {'converged' if fit.converged else 'has not converged'}: {last}."
    advice = f"Raise {spell('max_iter')}, which was {recipe.max_iter}, and keep tol above 0."
    stopping: dict[str, Any] = {} if recipe.tol else {"tol": None}
    remedy = refit(init=THE_FIT, max_iter=max(4 * recipe.max_iter, 5000), **stopping)
    return judged("convergence", gain, finding, advice, affects, remedy)


def check_agreement(fit: Estimates, alternatives: Alternatives, whole: Estimates) -> Check:
    """``fit`` is the part of the ``whole`` fit that could be run again."""
    (run, gain), indices, differing = alternatives.independent, [], []
    for side, seen in enumerate(inferred_lines(fit)):
        if not seen.any():
            continue
        ours, theirs = (_labels(fit, state, side)[seen] for state in (fit.state, run))
        indices.append(index := adjusted_rand_index(ours, theirs))
        numbers = f"{index:.2f} for the {LINES[side]}s"
        if index < SAME_CLASSES and not alternatives.matters(gain) and read_as_groups(fit, side):
            groups = fit.grouped(side)[0][seen]
            index = adjusted_rand_index(groups, _nearest(theirs, groups))
            numbers += f" ({index:.2f} for their {fit.n_groups[side]} groups)"
        differing.append((numbers, index < SAME_CLASSES))
    numbers = f"adjusted Rand index {' and '.join(text for text, _ in differing)}, ELBO {gain:+,.1f} nats"
    affects = [LABELS[side] for side, (_, differs) in enumerate(differing) if differs]
    if alternatives.matters(gain) and min(indices) < 1:
        advice = f"The fit is at a local optimum: refit with {spell('init', 'search')} and a higher effort."
        finding, remedy = f"An independent run found better classes: {numbers}.", harder_search(whole, gain)
        return judged("agreement", min(indices), finding, advice, [COMPUTATION, *affects], remedy)
    if affects and alternatives.matters(-gain):  # a quick run may well stop short of the search
        return judged("agreement", min(indices), f"An independent run found nothing as good: {numbers}.", "", ())
    found = "other classes that are about as good" if affects else "much the same classes"
    advice = "The data support several groupings: an ensemble shows which lines stay together."
    finding = f"An independent run found {found}: {numbers}."
    return judged("agreement", min(indices), finding, advice, affects, Remedy("pyrobic.ensemble(fit)"))


def _labels(fit: Estimates, state: State, side: int) -> np.ndarray:
    rows, *cols = (own.phi.max(0).indices.numpy() for own in state.axes)
    return fit.by_column([own + first for own, first in zip(cols, fit.first_classes, strict=True)]) if side else rows


def _nearest(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each line, the group to which most of its class belongs."""
    return sp.csr_array((np.ones(len(labels)), (labels, groups))).argmax(1).ravel()[labels]


def check_mean_field(fit: Estimates, problem: Problem) -> Check:
    intervals = f"{MASS:.0%} intervals for theta" + (", given each class's level," if fit.margins else "")
    if max(_doubt(fit, axis) for axis in problem.inferred) < CERTAIN:
        finding = f"The labels are all but certain, so the {intervals} lose next to nothing to mean-field."
        return judged("mean_field", MASS, finding, "", ())
    held = []
    for part, stats in zip(fit.parts, zip(*_drawn_statistics(fit, problem), strict=True), strict=True):
        posterior, blocks = part.family.posterior, part.blocks
        # Where the statistics are only bins, both sides of the comparison must come from the bins.
        low, high = posterior.interval(blocks.params if part.family.exact else posterior.update(blocks.stats), MASS)
        params = posterior.update(torch.cat(stats), blocks.params if part.model.shifts else None)
        params = _unshifted(part.model, params, blocks.params) if part.model.shifts else params
        theta = posterior.distribution(params).sample((max(1, THETA_DRAWS // params.numel()),)).numpy()
        occupied = np.ix_(*(part.class_sizes(side) > 0 for side in range(2)))
        held.append(((low <= theta) & (theta <= high)).mean((0, 1))[occupied].ravel())
    mass = np.concatenate(held).mean()
    finding = f"The {intervals} hold {mass:.0%} of the draws of a short Gibbs run."
    exact = gibbs.obstacle(problem) is None
    advice = "The intervals are too narrow: " + (
        f"take them from {spell('method', 'gibbs')}." if exact else "widen them."
    )
    remedy = refit(method="gibbs", init=THE_FIT) if exact else None
    return judged("mean_field", mass, finding, advice, [INTERVALS] * bool(mass < LEAST_MASS), remedy)


def _doubt(fit: Estimates, axis: int) -> float:
    """The largest share of an occupied class that is expected to belong elsewhere."""
    phi = fit.state.axes[axis].phi[occupied_classes(fit, axis)]
    return float((1 - torch.linalg.vecdot(phi, phi) / phi.sum(1)).max())


def _drawn_statistics(fit: Estimates, problem: Problem) -> Iterator[list[Tensor]]:
    """Each table's statistics (chains, J1, J2, S) under the labels of each Gibbs sweep, in the fit's class order."""
    sweeps = _sweeps(fit) if problem.conjugate else min(_sweeps(fit), NUMERICAL_SWEEPS)
    state = gibbs.begin(problem, [fit.state] * (CHAINS if sweep_work(fit) <= SMALL else 1))
    for index in range(sweeps):
        state, conditionals = gibbs.step(problem, state, collapse=False)
        if index >= sweeps // 4:
            orders = gibbs.class_orders(problem, [axis.phi for axis in fit.state.axes], conditionals)
            yield [
                _at_baselines(table, gibbs.reordered_blocks(table, drawn.stats, orders), fitted.stats)
                for table, drawn, fitted in zip(problem.tables, state.blocks, fit.state.blocks, strict=True)
            ]


def _at_baselines(table: Table, stats: Tensor, fitted: Tensor) -> Tensor:
    """Only the priors say how a class's baseline divides between theta and its margins, so it is held at the fit's."""
    for side, margins in () if table.shifts else [*table.fitted_margins.items()] * 2:
        own, nothing = facing(side, stats), stats.new_zeros(())
        move, _ = margins.prior.aligning_move(own, facing(side, fitted), nothing, nothing)
        stats = facing(side, margins.moved(own, move))
    return stats


def _unshifted(table: TableModel, params: Tensor, fitted: Tensor) -> Tensor:
    """The same for margins on a link scale, which statistics cannot follow. Each block counts by its precision."""
    estimator, weights = cast(SmoothPosterior, table.estimator), fitted[..., 0, 1] ** -2
    for side in [*table.shifts] * 2:
        gaps = (estimator.position(fitted) - estimator.position(params))[..., 0] * weights
        params = estimator.moved(params, gaps.sum(-1 - side, keepdim=True) / weights.sum(-1 - side, keepdim=True))
    return params


def _sweeps(fit: Estimates) -> int:
    return int(np.clip(BUDGET / sweep_work(fit), FEWEST_SWEEPS, MOST_SWEEPS))
