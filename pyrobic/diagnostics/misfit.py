"""Posterior predictive checks: the residuals of a submatrix against those of replicates drawn from the fit."""

from __future__ import annotations

import contextlib
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pyrobic.data.storage import COLS, LINES, ROWS
from pyrobic.diagnostics.cells import Sample, submatrix
from pyrobic.diagnostics.check import INTERVALS, MODEL, Check, Remedy, judged
from pyrobic.diagnostics.classes import margin_advice
from pyrobic.diagnostics.draws import cell_distributions, typical_draw
from pyrobic.diagnostics.remedies import more_classes, with_family, with_margins
from pyrobic.errors import spell
from pyrobic.results.prediction import TablePredictor
from pyrobic.results.summary import lacks_margins

CELLS, RARE = 20_000, 0.1
"""The observed cells that are examined. Counts that average less than 1 get more, down to an average of ``RARE``."""

REPLICATES = (2, 6, 24)
"""The first show whether any measure is large, and the second whether it is far out. The third tell its spread."""

SURPRISE, FAR_OUT = 4.0, 20.0
"""A measure is out of line, or far out, if it lies this many of the replicates' standard deviations from their mean."""

DISPERSION = 1.5
"""Counts that vary this many times too much make 90% intervals hold 82%."""

ZEROS = 0.15
"""The share of zeros matters if it is off by this part of the rarer kind of cell."""

TAILS = 3.0
"""Tails matter if they hold this many times the cells that they should."""

PATTERN = {"row_totals": 0.05, "col_totals": 0.05, "structure": 0.1}
"""A pattern matters if it makes up this share of the variance within the blocks..."""

OF_EXPLAINED = 0.1
"""...and totals also matter if they would add this share to what the classes explain, as they do on sparse data."""

LEAST_RATIO = 1.15
"""No measure matters that is less than this many times the replicates', however significant it is."""

TOTALS = ("row_totals", "col_totals")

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

    @property
    def excess(self) -> float:
        return self.observed - self.expected

    def beyond(self, deviations: float) -> bool:
        return abs(self.excess) > deviations * self.spread


class Misfit:
    """The checks of one table. ``explained`` is what the classes gain over a single block, in nats for each cell."""

    def __init__(self, fit: TablePredictor, explained: float, seed: int) -> None:
        self.fit, self.explained, rng = fit, explained, np.random.default_rng(seed)
        self.contrasts: dict[str, Contrast] = {}
        self.sample = sample = submatrix(fit.cells, int(CELLS / _events(fit)), rng)
        if not len(sample.y):
            return
        cells = next(cell_distributions(fit, typical_draw(fit, sample), sample))
        y = fit.family.observations(sample.y)
        names = ["tails"] * (not fit.family.discrete)
        self.unbounded = fit.family.discrete and not cells.has_enumerate_support
        names += ["dispersion", "zeros"] if self.unbounded else ["dispersion"] * (fit.family.name == "binomial")
        names += ["row_totals"] * (fit.shape[COLS] > 1) + ["col_totals"] * (fit.shape[ROWS] > 1 and not fit.model.each)
        names += ["structure"] * (min(fit.shape) > 1)
        measure = _Measure(fit, sample, cells, y, rng)
        replicated: list[dict[str, float]] = []
        observed = measure(y)
        for count in REPLICATES:
            replicated += [measure(cells.sample()[0]) for _ in range(count - len(replicated))]
            for name in names:
                values = [one[name] for one in replicated]
                # Few replicates may agree by chance. A share is known only as well as the count behind it.
                mean = float(np.mean(values))
                rarer = min(mean, 1 - mean) if name in ("zeros", "tails") else None
                least = 0.0 if rarer is None else math.sqrt(max(rarer * len(y) / 2, 1)) / len(y)
                spread = max(float(np.std(values, ddof=1)), least)
                self.contrasts[name] = Contrast(float(observed[name]), mean, spread)
            large = [own for name, own in self.contrasts.items() if self._large(name)]
            if not large or (count > REPLICATES[0] and all(own.beyond(FAR_OUT) for own in large)):
                break

    @property
    def exact(self) -> bool:
        """Whether the cells follow their family's distribution."""
        own = [self.contrasts[name] for name in ("dispersion", "tails") if name in self.contrasts]
        return not any(one.beyond(SURPRISE) and one.ratio > LEAST_RATIO for one in own)

    def checks(self) -> list[Check]:
        makers = {"tails": self._tails, "dispersion": self._dispersion, "zeros": self._zeros}
        makers |= {"row_totals": partial(self._totals, ROWS), "col_totals": partial(self._totals, COLS)}
        return [makers.get(name, self._structure)(contrast) for name, contrast in self.contrasts.items()]

    def _share(self, name: str) -> float:
        """Of the variance within the blocks, that which a pattern makes up."""
        n_cells, n_lines = len(self.sample.y), [len(lines) for lines in self.sample.lines]
        in_line = {"row_totals": n_cells / n_lines[ROWS], "col_totals": n_cells / n_lines[COLS]}
        return max(0.0, self.contrasts[name].excess / in_line.get(name, n_cells / math.prod(n_lines)))

    def _large(self, name: str) -> bool:
        contrast = self.contrasts[name]
        if name == "zeros":  # set against the rarer kind of cell, since on sparse data both shares are near 1
            return abs(contrast.excess) > ZEROS * min(contrast.expected, 1 - contrast.expected)
        if name not in PATTERN:
            return contrast.ratio >= {"dispersion": DISPERSION, "tails": TAILS}[name]
        least = PATTERN[name] if name == "structure" else min(PATTERN[name], 2 * OF_EXPLAINED * self.explained)
        return contrast.ratio >= LEAST_RATIO and self._share(name) >= least

    def _fails(self, name: str) -> bool:
        return name in self.contrasts and self._large(name) and self.contrasts[name].beyond(SURPRISE)

    def _judged(self, name: str, value: float, finding: str, advice: str, remedy: Remedy | None) -> Check:
        affects = [MODEL] + [INTERVALS] * (name == "dispersion" and self.fit.has_prior)
        return judged(name, value, finding, advice, affects * self._fails(name), remedy)

    def _count_remedy(self) -> tuple[str, Remedy | None]:
        if not self.unbounded:
            return "Try margins, more classes, or a beta-binomial Family of your own.", None
        if self.fit.family.n_free > 1:
            return "The family's own dispersion does not cover it: try margins, more classes, or your own Family.", None
        ratio, events = max(self.contrasts["dispersion"].ratio, 1.0), 1 - self.contrasts["zeros"].observed
        nats = self.fit.model.n_observed * events * (ratio - 1 - math.log(ratio)) / 2
        return f"Refit with {spell('family', 'negative_binomial')}.", with_family(self.fit, "negative_binomial", nats)

    def _dispersion(self, contrast: Contrast) -> Check:
        state = "are overdispersed: within blocks they vary" if self._fails("dispersion") else "within blocks vary"
        finding = f"The counts {state} {contrast.ratio:.2f} times as much as the fit expects."
        return self._judged("dispersion", contrast.ratio, finding, *self._count_remedy())

    def _zeros(self, contrast: Contrast) -> Check:
        finding = f"{contrast.observed:.2%} of the cells are zero, where the fit expects {contrast.expected:.2%}."
        too_few: tuple[str, Remedy | None]
        too_few = "If zeros went unrecorded, or the counts are ratings, change the family.", None
        binary = not (self.fit.cells.profile().above_one or self.fit.model.had_exposure)
        if binary:
            too_few = (
                f"Every cell is 0 or 1: refit with {spell('family', 'bernoulli')}.",
                with_family(self.fit, "bernoulli", math.inf),
            )
        return self._judged(
            "zeros", contrast.observed, finding, *self._count_remedy() if contrast.excess > 0 else too_few
        )

    def _tails(self, contrast: Contrast) -> Check:
        finding = (
            f"{contrast.observed:.2%} of the cells lie over {FAR:g} standard deviations from their mean, "
            f"where the fit expects {contrast.expected:.2%}."
        )
        advice = "Look for outliers, take logarithms, or use a heavy-tailed Family."
        return self._judged("tails", contrast.ratio, finding, advice, None)

    def _nats(self, name: str) -> float:
        scale = self.contrasts["dispersion"].ratio if "dispersion" in self.contrasts else 1.0
        return self.fit.model.n_observed * self._share(name) * scale / 2

    def _totals(self, side: int, contrast: Contrast) -> Check:
        finding = (
            f"Within classes, the {LINES[side]} totals vary {contrast.ratio:.2f} times as much as the fit expects, "
            f"which is {self._share(TOTALS[side]):.1%} of the cells' variance."
        )
        advice, remedy = more_classes(self.fit, [side])
        if lacks_margins(self.fit, side):
            sides = [one for one in (ROWS, COLS) if self._fails(TOTALS[one]) and lacks_margins(self.fit, one)]
            advice = margin_advice(side)
            remedy = with_margins(self.fit, sides, sum(self._nats(TOTALS[one]) for one in sides))
        return self._judged(TOTALS[side], contrast.ratio, finding, advice, remedy)

    def _structure(self, contrast: Contrast) -> Check:
        finding = (
            f"The strongest pattern left inside the blocks is {contrast.ratio:.2f} times as strong as noise makes, "
            f"and {self._share('structure'):.1%} of their variance."
        )
        sides = [ROWS] if self.fit.model.each else [ROWS, COLS]
        return self._judged("structure", contrast.ratio, finding, *more_classes(self.fit, sides))


def _events(fit: TablePredictor) -> float:
    counted = fit.family.discrete and fit.levels is None
    return float(np.clip(fit.cells.profile().mean, RARE, 1.0)) if counted else 1.0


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
    draws = cells.sample((REPLICATES[-1],))
    centre = draws.median(0).values
    gaps = (draws - centre).abs()
    return centre, (1.5 * gaps.median(0).values + 0.5 * gaps.median()).square().clamp_min(
        1.0 * cells.support.is_discrete
    )
