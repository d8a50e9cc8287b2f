"""Checks of the classes themselves: whether each is used, distinct, more than a level, and certain."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.diagnostics.check import Check, judged
from pyrobic.families.modes import margins_of
from pyrobic.families.problem import Problem
from pyrobic.inference.elbo import icl_block_price
from pyrobic.inference.state import facing
from pyrobic.results.estimates import Estimates
from pyrobic.results.summary import BY_TOTALS, LINES, level_share

UNCERTAIN = 0.1
"""Labels are uncertain if more than this share of one side's is expected to be wrong."""

BLURRED = 0.02
"""With more wrong labels than this, classes run into each other, as slices of a continuous level do."""

NEAREST_PAIRS = 5
"""Only this many pairs of classes, the most alike, are tested for being one class."""

MARGIN_ADVICE = "To classify by pattern and not by level, refit with margins={!r} or 'both'."


def margin_advice(mode: int) -> str:
    return MARGIN_ADVICE.format(("rows", "cols")[mode])


def lacks_margins(fit: Estimates, mode: int) -> bool:
    """Whether the family could have margins on this side, and the fit has none."""
    return fit.family.margin is not None and mode not in margins_of(fit.record.modes)


def wrong_labels(fit: Estimates, problem: Problem) -> list[float]:
    """Each side's expected share of wrong labels, among the lines that have cells."""
    shares = []
    for mode, side in enumerate(fit.state.sides):
        weight = problem.products(mode, torch.ones(1, fit.shape[1 - mode], dtype=torch.float64))[0, 0]
        shares.append(float((1 - side.phi.amax(0))[weight > 1e-9 * weight.max()].mean().clamp_min(0.0)))
    return shares


def check_labels(wrong: list[float]) -> Check:
    finding = f"About {wrong[ROWS]:.1%} of the row labels and {wrong[COLS]:.1%} of the column labels are likely wrong."
    advice = "Use the probabilities in phi1 and phi2 in place of the labels, or fit fewer classes."
    return judged("labels", max(wrong) <= UNCERTAIN, max(wrong), finding, advice)


def check_classes(fit: Estimates, problem: Problem) -> Check:
    faults = []
    for mode, line in enumerate(LINES):
        faults += [f"{line} class {k} is empty" for k in np.flatnonzero(fit.class_sizes(mode) == 0)]
        faults += [f"{line} classes {a} and {b} cannot be told apart" for a, b in _duplicates(fit, problem, mode)]
    listed = "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")
    finding = f"Some classes are not needed: {listed}." if faults else "No class is empty, and no two are alike."
    return judged("classes", not faults, len(faults), finding, "Fit fewer classes, or let n_classes=None choose them.")


def _duplicates(fit: Estimates, problem: Problem, mode: int) -> list[tuple[int, int]]:
    """Pairs of occupied classes for which one set of blocks is better supported than two."""
    occupied = torch.from_numpy(np.flatnonzero(fit.class_sizes(mode)))
    if len(occupied) < 2:
        return []
    stats, eta = (facing(mode, blocks)[occupied] for blocks in (fit.state.stats, fit.state.eta))
    fits = stats.flatten(1) @ eta.flatten(1).T  # the log-likelihood of each class's cells under each class's blocks
    losses = fits.diagonal()[:, None] - fits
    pairs = torch.triu_indices(len(occupied), len(occupied), 1)
    a, b = pairs[:, (losses + losses.T)[pairs[0], pairs[1]].argsort()[:NEAREST_PAIRS]]
    first, second, merged = fit.family.best_value(torch.stack([stats[a], stats[b], stats[a] + stats[b]])).sum(-1)
    price = 0.0 if fit.family.bayesian else stats.shape[1] * icl_block_price(problem)
    alike = first + second - merged <= price
    return list(zip(occupied[a[alike]].tolist(), occupied[b[alike]].tolist(), strict=True))


def check_levels(fit: Estimates, wrong: list[float]) -> Check | None:
    """Classes may truly differ in level alone. It is a fault only where they also run into each other."""
    modes = [mode for mode in (ROWS, COLS) if lacks_margins(fit, mode) and np.count_nonzero(fit.class_sizes(mode)) > 1]
    if not modes:
        return None
    found = []
    for mode in modes:
        blurred, share = wrong[mode] > BLURRED, level_share(fit, mode)
        share = max(share, _neighbours_level_share(fit, mode)) if blurred else share
        found.append((blurred and share >= BY_TOTALS, share, mode))
    sliced, share, mode = max(found)
    line = LINES[mode]
    finding = f"Overall levels make up {share:.0%} of how the {line} classes differ."
    if sliced:
        finding = f"The {line} totals drive the classes: they make up {share:.0%} of how neighbouring classes differ."
    elif share >= BY_TOTALS:
        finding += " The classes are distinct all the same; margins would take the levels out."
    return judged("levels", not sliced, share, finding, margin_advice(mode))


def _neighbours_level_share(fit: Estimates, mode: int) -> float:
    """``level_share`` for the two classes that share the most lines."""
    phi: Tensor = fit.state.sides[mode].phi
    pair = list(divmod(int((phi @ phi.T).triu(1).argmax()), len(phi)))
    assert fit.family.margin is not None
    whole, beyond = fit.family.margin.level_only(facing(mode, fit.family.level_stats(fit.state.stats))[pair])
    return float(1 - beyond / whole) if whole > 1e-9 else 0.0
