"""A fit in words."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pyrobic.data.storage import COLS, LINES, ROWS
from pyrobic.families.modes import margins_of
from pyrobic.inference.state import facing
from pyrobic.results.estimates import Estimates

BY_TOTALS = 0.7
"""Totals drive the classes if levels alone account for this share of how the classes differ."""

SHOWN = 12
"""Classes shown on each side, and components of theta."""


class Text(str):
    """Text that a console or notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def headline(fit: Estimates) -> str:
    (rows, cols), (j1, j2) = fit.shape, fit.n_classes
    return f"{fit.family.name} biclustering of {rows:,} rows x {cols:,} columns into {j1} x {j2} classes"


def facts(fit: Estimates) -> dict[str, str]:
    recipe, missing = fit.record.recipe, 1 - fit.record.n_observed / np.prod(fit.shape, dtype=float)
    starts = {"search": "CAVI's search", "given": "given memberships", "fit": "an earlier fit"}
    method = fit.method + (f" with the {fit.loss} loss" if fit.loss else "")
    model = ["conjugate prior" if fit.family.conjugate_prior else "Laplace posterior"]
    model = model if fit.family.bayesian else ["point estimates (prior=None)"]
    model += [f"margins={fit.margins!r}"] * bool(fit.margins) + ["exposure"] * fit.record.had_exposure
    model += [f"own {name}" for name in fit.record.outcome.overrides]
    chosen = f"; counts chosen by {recipe.criterion.upper()}" if max(map(len, recipe.ranges)) > 1 else ""
    return {
        "cells": f"{fit.record.n_observed:,} observed" + (f", {missing:.1%} missing" if missing else ""),
        "model": ", ".join(model),
        "method": f"{method}, started from {starts.get(fit.start, f'one {fit.start} start')}{chosen}",
        "result": f"{'converged' if fit.converged else 'NOT converged'}; ELBO {fit.elbo:,.2f}, ICL {fit.icl:,.2f}",
    }


def notes(fit: Estimates) -> list[str]:
    """What a reader should know before trusting the classes."""
    found = [] if fit.converged else [unconverged(fit)]
    for mode, line in enumerate(LINES):
        if len(empty := np.flatnonzero(fit.class_sizes(mode) == 0)):
            which = f"class {empty[0]} is" if len(empty) == 1 else f"classes {', '.join(map(str, empty))} are"
            found.append(f"The {line} {which} empty: this fit uses fewer {line} classes than were asked for.")
        if at_ceiling(fit, mode):
            found.append(
                f"The {line} classes reached the ceiling of {fit.n_classes[mode]}; "
                "more might fit better, so give n_classes a wider range."
            )
        if (share := level_share(fit, mode)) >= BY_TOTALS:
            found.append(
                f"The {line} classes follow the {line} totals, which make up {share:.0%} of how they differ. "
                f"To classify by pattern instead, use margins={('rows', 'cols')[mode]!r} or 'both'."
            )
    return found


def unconverged(fit: Estimates) -> str:
    if fit.method == "gibbs":
        return "The chains have not converged (split R-hat above 1.05): raise draws, or use fewer classes."
    return f"The fit has not converged within max_iter={fit.record.recipe.max_iter}: raise max_iter."


def at_ceiling(fit: Estimates, mode: int) -> bool:
    counts = fit.record.recipe.ranges[mode]
    return len(counts) > 1 and counts[-1] == fit.n_classes[mode] < fit.shape[mode]


def level_share(fit: Estimates, mode: int) -> float:
    """The share of the differences between a mode's classes that margins would take out; 0 if it has them."""
    margin = fit.family.margin
    if margin is None or mode in margins_of(fit.record.modes) or (fit.class_sizes(mode) > 0).sum() < 2:
        return 0.0
    whole, beyond = margin.level_only(facing(mode, fit.family.level_stats(fit.state.stats)))
    return float(1 - beyond / whole) if whole > 1e-9 else 0.0


def class_table(fit: Estimates, mode: int) -> pd.DataFrame:
    phi, labels, sizes = (fit.phi2 if mode else fit.phi1), fit.labels(mode), fit.class_sizes(mode)
    certainty = np.bincount(labels, phi.max(1), len(sizes)) / np.where(sizes, sizes, np.nan)
    table = {f"{LINES[mode]}s": sizes, "proportion": fit.pi2 if mode else fit.pi1, "certainty": certainty}
    return pd.DataFrame(table).rename_axis(columns=f"{LINES[mode]} class")


def theta_tables(fit: Estimates) -> dict[str, pd.DataFrame]:
    theta, prefix = fit.theta.reshape(*fit.n_classes, -1), "" if fit.levels is None else "probability of "
    return {prefix + name: pd.DataFrame(theta[..., c]) for c, name in enumerate(fit.family.parameter_names[:SHOWN])}


def summarise(fit: Estimates) -> Text:
    def shown(table: pd.DataFrame, number: str) -> str:
        return table.to_string(float_format=number.format, max_rows=SHOWN, max_cols=SHOWN, na_rep="-")

    parts = ["\n".join([headline(fit), *(f"  {name:<7} {text}" for name, text in facts(fit).items())])]
    parts += [shown(class_table(fit, mode), "{:.3f}") for mode in (ROWS, COLS)]
    parts += [
        f"theta: {name} (row classes down, column classes across)\n{shown(table, '{:.4g}')}"
        for name, table in theta_tables(fit).items()
    ]
    return Text("\n\n".join(parts + [f"Note: {note}" for note in notes(fit)]))
