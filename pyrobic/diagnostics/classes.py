"""Checks of the classes themselves: whether each is used, distinct, more than a level, and certain."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.powers import Powers
from pyrobic.data.storage import COLS, LINES, ROWS, Backend
from pyrobic.diagnostics.check import Check, judged
from pyrobic.families.modes import margins_of
from pyrobic.inference.state import facing
from pyrobic.results.estimates import Estimates
from pyrobic.results.summary import BY_TOTALS, level_share

UNCERTAIN = 0.1
"""Labels are uncertain if more than this share of one side's is expected to be wrong."""

BLURRED = 0.02
"""Two classes run into each other, as slices of a continuous level do, if they confuse this share of their lines."""

NEAREST_PAIRS = 5
"""Only this many pairs of classes, the most alike, are examined."""


def margin_advice(mode: int) -> str:
    return f"To classify by pattern and not by level, refit with margins={('rows', 'cols')[mode]!r} or 'both'."


def lacks_margins(fit: Estimates, mode: int) -> bool:
    """Whether the family could have margins on this side, and the fit has none."""
    return fit.family.margin is not None and mode not in margins_of(fit.record.modes)


def occupied_classes(fit: Estimates, mode: int) -> Tensor:
    return torch.from_numpy(np.flatnonzero(fit.class_sizes(mode)))


def check_labels(fit: Estimates) -> Check:
    wrong, products = [], fit.data.products(Powers(0), Backend(fit.record.dtype))
    for mode, side in enumerate(fit.state.sides):
        weight = products(mode, torch.ones(1, fit.shape[1 - mode], dtype=torch.float64))[0, 0]
        has_cells = weight > 1e-9 * weight.max()
        wrong.append(float((1 - side.phi.amax(0))[has_cells].mean().clamp_min(0.0)))
    finding = f"About {wrong[ROWS]:.1%} of the row labels and {wrong[COLS]:.1%} of the column labels are likely wrong."
    advice = "Use the probabilities in phi1 and phi2 in place of the labels, or fit fewer classes."
    return judged("labels", max(wrong) <= UNCERTAIN, max(wrong), finding, advice)


def check_classes(fit: Estimates) -> Check:
    faults = []
    for mode, line in enumerate(LINES):
        faults += [f"{line} class {k} is empty" for k in np.flatnonzero(fit.class_sizes(mode) == 0)]
        faults += [f"{line} classes {a} and {b} cannot be told apart" for a, b in _duplicates(fit, mode)]
    listed = "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")
    finding = f"Some classes are not needed: {listed}." if faults else "No class is empty, and no two are alike."
    return judged("classes", not faults, len(faults), finding, "Fit fewer classes, or let n_classes=None choose them.")


def _duplicates(fit: Estimates, mode: int) -> list[tuple[int, int]]:
    """Pairs of occupied classes for which one set of blocks is better supported than two."""
    occupied = occupied_classes(fit, mode)
    if len(occupied) < 2:
        return []
    stats, eta = (facing(mode, blocks)[occupied] for blocks in (fit.state.stats, fit.state.eta))
    fits = stats.flatten(1) @ eta.flatten(1).T  # the log-likelihood of each class's cells under each class's blocks
    losses = fits.diagonal()[:, None] - fits
    pairs = torch.triu_indices(len(occupied), len(occupied), 1)
    a, b = pairs[:, (losses + losses.T)[pairs[0], pairs[1]].argsort()[:NEAREST_PAIRS]]
    first, second, merged = fit.family.best_value(torch.stack([stats[a], stats[b], stats[a] + stats[b]])).sum(-1)
    # Point estimates pay nothing for the second set, so they are charged what BIC asks.
    price = 0.0 if fit.family.bayesian else stats.shape[1] * fit.family.n_free * np.log(fit.record.n_observed) / 2
    alike = first + second - merged <= price
    return list(zip(occupied[a[alike]].tolist(), occupied[b[alike]].tolist(), strict=True))


def check_levels(fit: Estimates) -> Check | None:
    """Classes may truly differ in level alone. It is a fault only where they also run into each other."""
    modes = [mode for mode in (ROWS, COLS) if lacks_margins(fit, mode) and len(occupied_classes(fit, mode)) > 1]
    if not modes:
        return None
    share, mode = max((_sliced_share(fit, mode), mode) for mode in modes)
    if share >= BY_TOTALS:
        finding = f"The {LINES[mode]} totals make up {share:.0%} of how two classes that run into each other differ."
        return judged("levels", False, share, finding, margin_advice(mode))
    share, mode = max((level_share(fit, mode), mode) for mode in modes)
    finding = f"The {LINES[mode]} totals make up {share:.0%} of how the {LINES[mode]} classes differ."
    if share >= BY_TOTALS:
        finding += " The classes are distinct all the same; margins would take the totals out."
    return judged("levels", True, share, finding, "")


def _sliced_share(fit: Estimates, mode: int) -> float:
    """The largest ``level_share`` among the pairs of occupied classes that run into each other most."""
    occupied = occupied_classes(fit, mode)
    phi, stats = fit.state.sides[mode].phi[occupied], facing(mode, fit.family.level_stats(fit.state.stats))[occupied]
    sizes = phi.sum(1)
    blur = (2 * phi @ phi.T / (sizes + sizes[:, None])).triu(1).flatten()
    shares = [0.0]
    for pair in blur.argsort(descending=True)[:NEAREST_PAIRS].tolist():
        if blur[pair] > BLURRED and fit.family.margin is not None:
            whole, beyond = fit.family.margin.level_only(stats[list(divmod(pair, len(phi)))])
            shares.append(float(1 - beyond / whole) if whole > 1e-9 else 0.0)
    return max(shares)
