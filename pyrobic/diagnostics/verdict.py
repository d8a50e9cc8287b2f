"""``pyrobic.diagnose``."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from pyrobic.diagnostics.check import Check, across_tables
from pyrobic.diagnostics.classes import check_baselines, check_classes, check_labels
from pyrobic.diagnostics.computation import check_agreement, check_convergence, check_mean_field
from pyrobic.diagnostics.draws import is_extended
from pyrobic.diagnostics.misfit import check_misfit
from pyrobic.diagnostics.runs import runnable
from pyrobic.inference.threads import threads_for
from pyrobic.randomness import seeded
from pyrobic.results.predictor import Predictor

FAULTS = {
    "convergence": "it has not converged",
    "agreement": "independent runs disagree",
    "classes": "some classes are empty or alike",
    "levels": "totals drive the classes",
    "labels": "many labels are uncertain",
    "mean_field": "its intervals are too narrow",
    "dispersion": "the counts are overdispersed",
    "zeros": "the share of zeros is off",
    "tails": "the data have heavy tails",
    "row_totals": "row totals vary within classes",
    "col_totals": "column totals vary within classes",
    "structure": "structure is left inside the blocks",
}
"""Each check's part of the verdict when it fails."""

WIDTH = 100
"""Of the printed lines."""


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The checks that apply to a fit. ``diagnosis["dispersion"]`` looks one up, and ``in`` tells whether it ran."""

    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.failed

    @property
    def failed(self) -> tuple[Check, ...]:
        """The checks that did not pass."""
        return tuple(check for check in self.checks if not check.ok)

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        if self.ok:
            return f"The fit passes all {len(self.checks)} checks."
        faults = "; ".join(FAULTS[check.name] for check in self.failed)
        return f"The fit fails {len(self.failed)} of {len(self.checks)} checks: {faults}."

    def table(self) -> pd.DataFrame:
        """One line for each check, indexed by its name."""
        return pd.DataFrame(list(map(vars, self.checks))).set_index("name")

    def __contains__(self, name: object) -> bool:
        return any(check.name == name for check in self.checks)

    def __getitem__(self, name: str) -> Check:
        by_name = {check.name: check for check in self.checks}
        if name not in by_name:
            raise KeyError(f"{name!r} is not among this fit's checks: {', '.join(by_name)}")
        return by_name[name]

    def __iter__(self) -> Iterator[Check]:
        return iter(self.checks)

    def __repr__(self) -> str:
        lines = [textwrap.fill(self.verdict, WIDTH), ""]
        for check in sorted(self.checks, key=lambda check: check.ok):
            head = f"{'ok' if check.ok else 'FAIL':<5}{check.name:<13}"
            text = f"{check.finding} {check.advice}".strip()
            lines.append(textwrap.fill(text, WIDTH, initial_indent=head, subsequent_indent=" " * len(head)))
        return "\n".join(lines)


def diagnose(fit: Predictor, *, seed: int = 0) -> Diagnosis:
    """Check whether a fit can be trusted, and say what to do where it cannot.

    Parameters
    ----------
    fit
        A result of ``pyrobic.fit``, with its data.
    seed
        Seeds the independent runs, the short Gibbs run and the replicated data.

    Returns
    -------
    Diagnosis

    Examples
    --------
    >>> import pyrobic
    >>> y = pyrobic.simulate("negative_binomial", [[[9, 1], [2, 1]], [[2, 1], [9, 1]]], (80, 60)).y
    >>> pyrobic.diagnose(pyrobic.fit(y, "poisson", (2, 2)))["dispersion"].advice
    "Refit with family='negative_binomial'."
    """
    if not isinstance(fit, Predictor):
        raise ValueError(f"fit must be a result of pyrobic.fit, not {type(fit).__name__}")
    with seeded(seed), threads_for(fit.all_data):
        checks = [check_convergence(fit), *_by_new_runs(fit, seed), check_classes(fit)]
        checks += [*across_tables({part.name: check_baselines(part) for part in fit.parts}), check_labels(fit)]
        return Diagnosis((*checks, *across_tables({part.name: check_misfit(part, seed) for part in fit.parts})))


def _by_new_runs(fit: Predictor, seed: int) -> list[Check]:
    # A Gibbs fit is exact, and its R-hat compares independent runs. CAVI and Gibbs cannot run an extended model.
    if fit.method == "gibbs" or is_extended(fit):
        return []
    part, problem = runnable(fit, seed)
    checks = [check_agreement(part, problem, seed)] if max(fit.state.counts) > 1 else []
    return [*checks, check_mean_field(part, problem)] if fit.has_prior else checks
