"""``pyrobic.simulate``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pyrobic.api.arguments import whole
from pyrobic.data.containers import as_floats
from pyrobic.data.exposure import refuse_vector_on_square
from pyrobic.families.base import BaseFamily
from pyrobic.families.registry import get_family
from pyrobic.limits import MAX_STORED, check_shape
from pyrobic.randomness import checked_seed, seeded

CHUNK = 1 << 20
"""Cells drawn at once."""


@dataclass(frozen=True)
class Simulation:
    """A simulated matrix and its true classes.

    Attributes
    ----------
    y
        The matrix, with NaN for missing cells. Categorical levels are numbered from 0.
    row_labels, col_labels
        The true classes.
    """

    y: np.ndarray
    row_labels: np.ndarray
    col_labels: np.ndarray


def simulate(
    family: Any,
    theta: Any,
    shape: tuple[int, int],
    pi1: Any = None,
    pi2: Any = None,
    observed_rate: float = 1.0,
    seed: int = 0,
    *,
    exposure: Any = None,
) -> Simulation:
    """Draw a matrix from the model.

    Parameters
    ----------
    family
        As in ``fit``.
    theta
        The blocks' parameters, laid out as ``Fit.theta`` is.
    shape
        The numbers of rows and columns.
    pi1, pi2
        The probabilities of the row and column classes. By default they are equal.
    observed_rate
        The probability that a cell is observed.
    seed
        Seeds the draws.
    exposure
        For counts: anything that broadcasts to ``shape``, except a vector if that is square.
    """
    family, rng = get_family(family), np.random.default_rng(checked_seed(seed))
    if np.shape(shape) != (2,):
        raise ValueError(f"shape must be a pair (rows, columns), not {shape!r}")
    shape = (whole("shape", shape[0], 1), whole("shape", shape[1], 1))
    check_shape(shape)
    if shape[0] * shape[1] > MAX_STORED:
        raise ValueError(f"shape {shape} has more cells than the limit of {MAX_STORED:,}")
    if not 0 < observed_rate <= 1:
        raise ValueError(f"observed_rate must lie above 0 and at most at 1, not {observed_rate!r}")
    blocks = _checked_theta(family, torch.tensor(as_floats(theta, "theta").copy()))
    rows, cols = (
        rng.choice(count, size, p=_proportions(pi, count, name))
        for pi, count, size, name in zip((pi1, pi2), blocks.shape[:2], shape, ("pi1", "pi2"), strict=True)
    )
    if exposure is not None:
        exposure = _exposure(exposure, family, shape)
    y, step = np.empty(shape), max(1, CHUNK // shape[1])
    with seeded(seed):
        for start in range(0, shape[0], step):
            span = slice(start, start + step)
            t = None if exposure is None else torch.tensor(exposure[span])
            y[span] = family.likelihood(blocks[rows[span]][:, cols], t).sample().numpy()
            if observed_rate < 1:
                y[span][rng.random(y[span].shape) >= observed_rate] = np.nan
    return Simulation(y, rows, cols)


def _checked_theta(family: BaseFamily, blocks: torch.Tensor) -> torch.Tensor:
    """Raises unless theta has the layout and the range of the family. It sets the number of categorical levels."""
    event_shape: tuple[Any, ...] = family.event_shape
    if family.levels == []:
        event_shape = (blocks.shape[-1] if blocks.ndim == 3 else "levels",)
    if blocks.ndim < 2 or blocks.shape[2:] != event_shape or not blocks.numel():
        layout = ", ".join(["J1", "J2", *map(str, event_shape)])
        raise ValueError(f"theta of the {family.name} family must have shape ({layout}), not {tuple(blocks.shape)}")
    bad = ~(family.allows(blocks) & blocks.isfinite().reshape(*blocks.shape[:2], -1).all(-1))
    if bad.any():
        row, col = bad.nonzero()[0].tolist()
        raise ValueError(
            f"theta[{row}, {col}] = {blocks[row, col].tolist()} is outside the {family.name} family's range"
        )
    return blocks


def _proportions(pi: Any, count: int, name: str) -> np.ndarray:
    pi = np.full(count, 1 / count) if pi is None else as_floats(pi, name)
    if pi.shape != (count,) or not (pi >= 0).all() or not abs(pi.sum() - 1) < 1e-6:
        raise ValueError(f"{name} must hold {count} probabilities that sum to 1, one for each class of theta")
    return pi / pi.sum()


def _exposure(exposure: Any, family: Any, shape: tuple[int, int]) -> np.ndarray:
    if not family.takes_exposure:
        raise ValueError(f"exposure does not apply to the {family.name} family")
    exposure = as_floats(exposure, "exposure")
    refuse_vector_on_square(exposure.shape, shape)
    if not ((exposure >= 0) & (exposure < np.inf)).all():
        raise ValueError("exposure must be finite and not negative")
    try:
        return np.broadcast_to(exposure, shape)
    except ValueError as error:
        raise ValueError(f"exposure has shape {exposure.shape}, which does not broadcast to {shape}") from error
