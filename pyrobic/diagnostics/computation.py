"""Checks of the computation: whether it finished, whether it repeats, and whether mean-field is too sure."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pyrobic.diagnostics.check import Check, judged
from pyrobic.diagnostics.classes import occupied_classes
from pyrobic.diagnostics.runs import rerun, sweep_work
from pyrobic.inference import gibbs
from pyrobic.inference.alignment import adjusted_rand_index
from pyrobic.inference.mixing import mixing
from pyrobic.model.problem import Problem
from pyrobic.model.state import facing
from pyrobic.model.table import Table
from pyrobic.results.estimates import Estimates

SMALL = 3e6
"""Up to this much work in a sweep, a check affords a search or several chains."""

BUDGET = 6e8
"""The work that the sweeps of one check may take together: about two seconds."""

FEWEST_SWEEPS, MOST_SWEEPS = 8, 150
"""Bounds on the sweeps of one check, whatever its budget allows."""

NUMERICAL_SWEEPS = 24
"""The most Gibbs sweeps where each solves for theta numerically."""

RUNS, EFFORT, TOL = 2, 0.1, 1e-5
"""The independent runs on small data. They need only find the optimum's classes, so they stop early."""

SAME_CLASSES = 0.9
"""Two runs agree if the adjusted Rand index of each axis is at least this."""

RIVAL = 3.0
"""Runs whose ELBOs differ by at most this many nats explain the data about equally well."""

CHAINS = 4
"""Of the short Gibbs run, on data so small that they cost little more than one."""

THETA_DRAWS = 200_000
"""Values of theta drawn in all. Given each sweep's labels they are cheap, and many of them take out their noise."""

MASS, LEAST_MASS = 0.9, 0.85
"""Mean-field's intervals of the first mass must hold the second under the exact posterior."""

CERTAIN = 1e-3
"""With a smaller share of every class in doubt, the guide is as good as exact, and no Gibbs run is needed."""


def check_convergence(fit: Estimates) -> Check:
    if fit.method == "gibbs":
        r_hat = mixing(fit.record.tables, fit.record.outcome.draws).r_hat
        finding = f"The chains {'agree' if fit.converged else 'disagree'}: the largest split R-hat is {r_hat:.3f}."
        return judged("convergence", fit.converged, r_hat, finding, "Raise draws, or fit fewer classes.")
    trace = fit.elbo_trace
    gain = trace[-1] - trace[-2] if len(trace) > 1 else np.nan
    last = f"the ELBO last changed by {gain:.2g} nats" if len(trace) > 1 else "it took no step"
    finding = f"The fit {'converged' if fit.converged else 'has not converged'}: {last}."
    advice = f"Raise max_iter, which was {fit.record.recipe.max_iter}, and keep tol above 0."
    return judged("convergence", fit.converged, gain, finding, advice)


def check_agreement(fit: Estimates, problem: Problem, seed: int) -> Check:
    small = sweep_work(fit) <= SMALL
    index, gain = _against_new_runs(fit, problem, seed, small, EFFORT)
    if small and index < SAME_CLASSES and gain < -RIVAL:  # quick searches that fall short are no evidence
        index, gain = _against_new_runs(fit, problem, seed, small, 1.0)
    numbers = f"(adjusted Rand index {index:.2f}, ELBO {gain:+,.1f} nats)"
    if index >= SAME_CLASSES:
        return judged("agreement", True, index, f"Independent runs find the same classes {numbers}.", "")
    if gain < -RIVAL and not small:  # one plain run may well stop short of a search
        return judged("agreement", True, index, f"One quick independent run found nothing as good {numbers}.", "")
    advice = "The data support several groupings: report none as the only one, or fit fewer classes."
    if abs(gain) > RIVAL:
        cause = "The fit is at a local optimum" if gain > 0 else "The best optimum is hard to find"
        advice = f"{cause}: refit with init='search' and a higher effort."
    return judged("agreement", False, index, f"An independent run found other classes {numbers}.", advice)


def _against_new_runs(fit: Estimates, problem: Problem, seed: int, small: bool, effort: float) -> tuple[float, float]:
    """How well the run that matters most agrees with the fit, and how much higher its ELBO is."""
    settings = {"method": "cavi", "init": "search" if small else "spectral", "effort": effort, "tol": TOL}
    runs = [
        rerun(fit, problem, seed * RUNS + number + 1, max_iter=_sweeps(fit), **settings)
        for number in range(RUNS if small else 1)
    ]
    # A rival that disagrees matters most. Without one, the run that came nearest speaks for all.
    rivals = [run for run in runs if run.elbo > fit.elbo - RIVAL] or [max(runs, key=lambda run: run.elbo)]
    return min((_agreement(fit, run), run.elbo - fit.elbo) for run in rivals)


def _agreement(fit: Estimates, run: Estimates) -> float:
    labels = ([axis.phi.max(0).indices.numpy() for axis in one.state.axes] for one in (fit, run))
    return min(map(adjusted_rand_index, *labels))


def check_mean_field(fit: Estimates, problem: Problem) -> Check:
    intervals = f"{MASS:.0%} intervals for theta" + (", given each class's level," if fit.margins else "")
    if max(_doubt(fit, axis) for axis in problem.inferred) < CERTAIN:
        finding = f"The labels are all but certain, so the {intervals} lose nothing to mean-field."
        return judged("mean_field", True, MASS, finding, "")
    held = []
    for part, stats in zip(fit.parts, zip(*_drawn_statistics(fit, problem), strict=True), strict=True):
        posterior, blocks = part.family.posterior, part.blocks
        # Where the statistics are only bins, both sides of the comparison must come from the bins.
        low, high = posterior.interval(blocks.params if part.family.exact else posterior.update(blocks.stats), MASS)
        params = posterior.update(torch.cat(stats))
        theta = posterior.distribution(params).sample((max(1, THETA_DRAWS // params.numel()),)).numpy()
        occupied = np.ix_(*(part.class_sizes(side) > 0 for side in range(2)))
        held.append(((low <= theta) & (theta <= high)).mean((0, 1))[occupied].ravel())
    mass = np.concatenate(held).mean()
    finding = f"The {intervals} hold {mass:.0%} of the draws of a short Gibbs run."
    remedy = "take them from method='gibbs'" if problem.conjugate else "widen them, or fit fewer classes"
    return judged("mean_field", mass >= LEAST_MASS, mass, finding, f"The intervals are too narrow: {remedy}.")


def _doubt(fit: Estimates, axis: int) -> float:
    """The largest share of an occupied class that is expected to belong elsewhere."""
    phi = fit.state.axes[axis].phi[occupied_classes(fit, axis)]
    return float((1 - torch.linalg.vecdot(phi, phi) / phi.sum(1)).max())


def _drawn_statistics(fit: Estimates, problem: Problem) -> Iterator[list[Tensor]]:
    """Each table's statistics (chains, J1, J2, S) under the labels of each Gibbs sweep, in the fit's class order."""
    sweeps = _sweeps(fit) if problem.conjugate else min(_sweeps(fit), NUMERICAL_SWEEPS)
    state = gibbs.begin(problem, [fit.state] * (CHAINS if sweep_work(fit) <= SMALL / CHAINS else 1))
    for index in range(sweeps):
        state, conditionals = gibbs.step(problem, state)
        if index >= sweeps // 4:
            orders = gibbs.class_orders(problem, [axis.phi for axis in fit.state.axes], conditionals)
            yield [
                _at_baselines(table, gibbs.reordered_blocks(table, drawn.stats, orders), fitted.stats)
                for table, drawn, fitted in zip(problem.tables, state.blocks, fit.state.blocks, strict=True)
            ]


def _at_baselines(table: Table, stats: Tensor, fitted: Tensor) -> Tensor:
    """Only the priors say how a class's baseline divides between theta and its margins, so it is held at the fit's."""
    for side, margins in [*table.fitted_margins.items()] * 2:
        own, nothing = facing(side, stats), stats.new_zeros(())
        move, _ = margins.prior.aligning_move(own, facing(side, fitted), nothing, nothing)
        stats = facing(side, margins.moved(own, move))
    return stats


def _sweeps(fit: Estimates) -> int:
    return int(np.clip(BUDGET / sweep_work(fit), FEWEST_SWEEPS, MOST_SWEEPS))
