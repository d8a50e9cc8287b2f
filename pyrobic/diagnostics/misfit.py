"""Posterior predictive checks: the residuals of a submatrix against those of replicates drawn from the fit."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pyrobic.data.storage import COLS, LINES, ROWS
from pyrobic.diagnostics.cells import Sample, submatrix
from pyrobic.diagnostics.check import Check, judged
from pyrobic.diagnostics.classes import margin_advice
from pyrobic.diagnostics.draws import cell_distributions, typical_draw
from pyrobic.results.prediction import TablePredictor
from pyrobic.results.summary import at_ceiling, lacks_margins

CELLS = 150_000
"""The most observed cells that are examined."""

REPLICATES = 24
"""Enough to know each measure's spread to about 15%."""

SURPRISE = 4.0
"""A measure is out of line if it lies this many of the replicates' standard deviations from their mean..."""

LEAST_RATIO = {
    "dispersion": 1.15,
    "zeros": 1.05,
    "tails": 2.0,
    "row_totals": 1.25,
    "col_totals": 1.25,
    "structure": 1.15,
}
"""...and exceeds that mean by this factor. Without one, large data would fail on misfit that is too small to matter."""

LEVELS = 6
"""Of categorical data, the commonest levels whose indicators are examined."""

FAR = 3.0
"""Residuals beyond this lie in the tails. They are clipped to it where one cell could pass for a pattern."""

LEAST_VARIANCE = 0.1
"""The share of the average variance that is added to a count's, so that one event in a nearly empty block is tame."""

VECTORS, POWER_STEPS = 4, 6
"""Of the subspace iteration for the leading singular value. Data and replicates get the same, so it may be rough."""


class Contrast(NamedTuple):
    """A measure of the data, and its mean and standard deviation over the replicates."""

    observed: float
    expected: float
    spread: float

    @property
    def ratio(self) -> float:
        return self.observed / self.expected if self.expected > 0 else 1.0 + (self.observed > 0)

    def exceeds(self, factor: float) -> bool:
        return self.observed - self.expected > SURPRISE * self.spread and self.ratio >= factor

    def complement(self) -> Contrast:
        """Of a share: the contrast of the rest."""
        return Contrast(1 - self.observed, 1 - self.expected, self.spread)


def check_misfit(fit: TablePredictor, seed: int) -> list[Check]:
    rng = np.random.default_rng(seed)
    sample = submatrix(fit.cells, CELLS, rng)
    if not len(sample.y):
        return []
    cells = next(cell_distributions(fit, typical_draw(fit, sample), sample))
    y = fit.family.observations(sample.y)
    measure = _Measure(fit, sample, cells, y, rng)
    replicated = [measure(cells.sample()[0]) for _ in range(REPLICATES)]
    contrasts = {}
    for name, observed in measure(y).items():
        values = [one[name] for one in replicated]
        # A share cannot be known more finely than to one cell.
        least = 1 / len(y) if name in ("zeros", "tails") else 0.0
        contrasts[name] = Contrast(observed, float(np.mean(values)), max(float(np.std(values, ddof=1)), least))
    checks = [_tails(contrasts["tails"])] if not fit.family.discrete else []
    if fit.family.discrete and not cells.has_enumerate_support:
        checks += [_dispersion(fit, contrasts["dispersion"]), _zeros(fit, contrasts["zeros"])]
    sides = [ROWS] if fit.model.each else [ROWS, COLS]  # a column's own theta fits its total
    checks += [_totals(fit, side, contrasts) for side in sides if fit.shape[1 - side] > 1]
    return checks + [_structure(fit, contrasts["structure"])] * (min(fit.shape) > 1)


class _Measure:
    """Measures of the standardised residuals of one set of values for the sample's cells."""

    def __init__(self, fit: TablePredictor, sample: Sample, cells: Any, y: Tensor, rng: np.random.Generator) -> None:
        self.at, self.shape = sample.at, (len(sample.lines[ROWS]), len(sample.lines[COLS]))
        self.starts = np.searchsorted(sample.at[ROWS], np.arange(self.shape[ROWS] + 1))
        self.vectors = rng.standard_normal((self.shape[COLS], VECTORS))
        self.levels = None if fit.levels is None else torch.bincount(y).argsort(descending=True)[:LEVELS]
        if self.levels is None:
            self.mean, variance = _moments(cells)
        else:
            self.mean = cells.probs[0, :, self.levels].T
            variance = self.mean * (1 - self.mean)
        self.sd = (variance + LEAST_VARIANCE * fit.family.discrete * variance.mean()).clamp_min(1e-300).sqrt()

    def __call__(self, y: Tensor) -> dict[str, float]:
        values = y if self.levels is None else (y == self.levels[:, None]).double()
        residuals = ((values - self.mean) / self.sd).numpy()  # (1 or levels, cells)
        clipped = residuals.clip(-FAR, FAR)
        # Dividing by the residuals' own size leaves their pattern alone, so that overdispersion does not look like one.
        size, clipped_size = (max(np.square(r).sum(), 1e-300) for r in (residuals, clipped))
        rows, cols = (sum(np.square(np.bincount(at, r)).sum() for r in residuals) / size for at in self.at)
        return {
            "dispersion": size / len(y),
            "zeros": float((y == 0).double().mean()),
            "tails": float((abs(residuals) > FAR).mean()),
            "row_totals": rows,
            "col_totals": cols,
            "structure": sum(map(self._leading_square, clipped)) / clipped_size,
        }

    def _leading_square(self, residuals: np.ndarray) -> float:
        """The square of the largest singular value."""
        matrix = sp.csr_array((residuals, self.at[COLS], self.starts), self.shape)
        vectors, transposed = self.vectors, matrix.T
        for _ in range(POWER_STEPS):
            vectors = np.linalg.qr(transposed @ (matrix @ vectors))[0]
        image = matrix @ vectors
        return float(np.linalg.eigvalsh(image.T @ image)[-1])


def _moments(cells: Any) -> tuple[Tensor, Tensor]:
    """Each cell's mean and variance, or stand-ins from draws where its distribution has none."""
    with contextlib.suppress(NotImplementedError):
        if (cells.mean + cells.variance).isfinite().all():
            return cells.mean, cells.variance
    draws = cells.sample((REPLICATES,))
    centre = draws.median(0).values
    gaps = (draws - centre).abs()
    return centre, (1.5 * gaps.median(0).values + 0.5 * gaps.median()).square().clamp_min(
        1.0 * cells.support.is_discrete
    )


def _above(name: str, contrast: Contrast, finding: str, advice: str) -> Check:
    return judged(name, not contrast.exceeds(LEAST_RATIO[name]), contrast.ratio, finding, advice)


def _count_advice(fit: TablePredictor) -> str:
    if fit.family.n_free > 1:
        return "The family's own dispersion does not cover it: try margins, more classes, or a Family of your own."
    return "Refit with family='negative_binomial'."


def _dispersion(fit: TablePredictor, contrast: Contrast) -> Check:
    state = "overdispersed" if contrast.exceeds(LEAST_RATIO["dispersion"]) else "not overdispersed"
    finding = f"The counts are {state}: within blocks they vary {contrast.ratio:.2f} times as much as the fit expects."
    return _above("dispersion", contrast, finding, _count_advice(fit))


def _zeros(fit: TablePredictor, contrast: Contrast) -> Check:
    # The difference is set against the rarer kind of cell, since on sparse data both shares are near 1.
    rarer = min(contrast.expected, contrast.complement().expected)
    gap = contrast.observed - contrast.expected
    ok = abs(gap) <= max(SURPRISE * contrast.spread, (LEAST_RATIO["zeros"] - 1) * rarer)
    finding = f"{contrast.observed:.2%} of the cells are zero, where the fit expects {contrast.expected:.2%}."
    advice = (
        _count_advice(fit) if gap > 0 else "If zeros went unrecorded, or the counts are ratings, change the family."
    )
    return judged("zeros", ok, contrast.observed, finding, advice)


def _tails(contrast: Contrast) -> Check:
    finding = (
        f"{contrast.observed:.2%} of the cells lie over {FAR:g} standard deviations from their mean, "
        f"where the fit expects {contrast.expected:.2%}."
    )
    return _above("tails", contrast, finding, "Look for outliers, take logarithms, or use a heavy-tailed Family.")


def _totals(fit: TablePredictor, side: int, contrasts: dict[str, Contrast]) -> Check:
    name, line = ("row_totals", "col_totals")[side], LINES[side]
    finding = f"Within classes, the {line} totals vary {contrasts[name].ratio:.2f} times as much as the fit expects."
    advice = margin_advice(side) if lacks_margins(fit, side) else _more_classes(fit, [side])
    return _above(name, contrasts[name], finding, advice)


def _structure(fit: TablePredictor, contrast: Contrast) -> Check:
    finding = f"The strongest pattern left inside the blocks is {contrast.ratio:.2f} times as strong as noise makes."
    return _above("structure", contrast, finding, _more_classes(fit, [ROWS] if fit.model.each else [ROWS, COLS]))


def _more_classes(fit: TablePredictor, sides: list[int]) -> str:
    which = f"more {LINES[sides[0]]} classes" if len(sides) == 1 else "more classes"
    axes = [fit.model.axes[side] for side in sides]
    if all(len(fit.record.recipe.ranges[axis]) > 1 and not at_ceiling(fit, axis) for axis in axes):
        return f"The criterion would not pay for {which}: read the blocks as a summary, or ask for more in n_classes."
    return f"Fit {which}, or let n_classes=None choose them."
