"""``pyrobic.cross_validate``."""

from __future__ import annotations

import itertools
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyrobic.api.arguments import whole
from pyrobic.api.fitting import fit
from pyrobic.data.data import Data, as_data
from pyrobic.data.storage import COLS, ROWS
from pyrobic.diagnostics.cells import scattered
from pyrobic.families.base import BaseFamily
from pyrobic.families.counts import count_ranges
from pyrobic.families.probability import log_probability, recorded_step
from pyrobic.families.registry import get_family
from pyrobic.randomness import checked_seed

Fold = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The rows, columns and stored values of the cells that are held out together."""


def cross_validate(
    data: Any,
    family: Any,
    n_classes: Any = None,
    *,
    folds: int = 5,
    cells: int = 200_000,
    exposure: Any = None,
    unlisted: str | None = None,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Compare families and class counts by how well they predict cells that they were not fitted to.

    Every candidate is scored on the same event. For whole numbers that is the probability of the number, which under
    a continuous family is the probability of lying within 0.5 of it.

    Parameters
    ----------
    data, exposure, unlisted
        As in ``fit``.
    family, n_classes
        As in ``fit``, or a list of such. Every family is tried with every entry of ``n_classes``.
    folds
        The observed cells are divided into this many parts, and each is held out in turn.
    cells
        The most cells in all folds together. Larger data are sampled.
    seed
        Seeds the folds and the fits. Calls with the same data, ``folds``, ``cells`` and ``seed`` share their folds.
    **options
        Passed to every ``fit``, such as ``margins`` or ``prior``.

    Returns
    -------
    pandas.DataFrame
        One line for each candidate, best first: its ``family``, the ``n_classes`` that most of its folds ended with,
        the mean ``log_loss`` of a held-out cell in nats and its standard error ``se``, and the ``difference`` from
        the best with its paired standard error ``difference_se``.

    Examples
    --------
    >>> import pyrobic
    >>> y = pyrobic.simulate("poisson", [[6, 1], [1, 5], [0.3, 0.3]], (60, 50)).y
    >>> pyrobic.cross_validate(y, "poisson", [(1, 1), (2, 2), (3, 2)])["n_classes"].tolist()
    [(3, 2), (2, 2), (1, 1)]
    """
    data = as_data(data, exposure, unlisted)
    families = list(family) if isinstance(family, list | tuple) else [family]
    counts = _candidate_counts(n_classes, data)
    if not families:
        raise ValueError("family is an empty list")
    # Bound to all the data, a family checks every cell, and keeps a level that only held-out cells have.
    bound = [get_family(one).bind(data, {}) for one in families]
    held_out = _folds(data, whole("folds", folds, 2), whole("cells", cells, 2), checked_seed(seed))
    candidates, step = list(itertools.product([one for one, _ in bound], counts)), _step(bound, held_out)
    scored = [_losses(data, one, pair, held_out, step, options | {"seed": seed}) for one, pair in candidates]
    losses = np.array([losses for losses, _ in scored])
    excess, root = losses - losses[losses.mean(1).argmin()], np.sqrt(losses.shape[1])
    table = {
        "family": [one.name for one, _ in candidates],
        "n_classes": [found for _, found in scored],
        "log_loss": losses.mean(1),
        "se": losses.std(1, ddof=1) / root,
        "difference": excess.mean(1),
        "difference_se": excess.std(1, ddof=1) / root,
    }
    return pd.DataFrame(table).sort_values("log_loss", kind="stable", ignore_index=True)


def _candidate_counts(n_classes: Any, data: Data) -> list[Any]:
    several = isinstance(n_classes, list | tuple) and any(isinstance(one, list | tuple) for one in n_classes)
    counts = list(n_classes) if several else [n_classes]
    for pair in counts:  # before the first fit, not after many
        count_ranges(pair, data.shape)
    return counts


def _folds(data: Data, folds: int, cells: int, seed: int) -> list[Fold]:
    sample, _ = scattered(data, cells)
    if len(sample.y) < folds:
        raise ValueError(f"folds={folds} is more than the {len(sample.y)} cells that can be held out")
    parts = np.array_split(np.random.default_rng(seed).permutation(len(sample.y)), folds)
    return [(sample.positions(ROWS)[part], sample.positions(COLS)[part], sample.y[part]) for part in parts]


def _step(bound: list[tuple[BaseFamily, Data]], folds: list[Fold]) -> float | None:
    """The interval around a value that a continuous family is scored on. None where densities can be compared."""
    numbers = [data for family, data in bound if not family.discrete]
    if not numbers:
        return None
    values = np.concatenate([numbers[0].cells.at(rows, cols) for rows, cols, _ in folds])
    if (step := recorded_step(values)) or len(numbers) == len(bound):
        return step
    return float(min(np.diff(np.unique(values)), default=1.0))


def _losses(
    data: Data, family: BaseFamily, n_classes: Any, folds: list[Fold], step: float | None, options: dict[str, Any]
) -> tuple[np.ndarray, tuple[int, int]]:
    """The log loss of each held-out cell, and the commonest class counts."""
    losses, found = [], []
    for rows, cols, y in folds:
        fitted = fit(data.replace(cells=data.cells.without(rows, cols)), family, n_classes, **options)
        values = y if data.levels is None else np.array(data.levels, object)[y.astype(int)]
        losses.append(-fitted.log_score(partial(log_probability, step=step), rows, cols, values, None, "position"))
        found.append(fitted.n_classes)
    return np.concatenate(losses), Counter(found).most_common(1)[0][0]
