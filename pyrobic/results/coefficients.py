"""The coefficients of the covariates that predict a line's class."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np
import pandas as pd

from pyrobic.families.estimators import tails
from pyrobic.model.table import axis_site
from pyrobic.results.record import Record


def coefficient_table(record: Record, axis: int, mass: float = 0.9) -> pd.DataFrame | None:
    """The log-odds of each class against class 0, for a unit of each covariate as it was given."""
    regression, own = record.axes[axis].regression, record.outcome.state.axes[axis]
    if regression is None or own.regression is None:
        return None
    fitted, terms, draws = own.regression[:, :-1], regression.encoding.terms, record.outcome.draws
    against_first = np.eye(len(fitted))[1:] - np.eye(len(fitted))[0]
    shown = np.kron(against_first, regression.encoding.to_own_units)
    index = pd.MultiIndex.from_product([range(1, len(fitted)), terms], names=["class", "covariate"])
    table = pd.DataFrame({"estimate": shown @ fitted.flatten().numpy()}, index)
    if (site := axis_site(record.tables, axis, "beta")) in draws:  # of an extended model
        values = draws[site].reshape(-1, fitted.numel()) @ shown.T
        table["estimate"], (table["lower"], table["upper"]) = values.mean(0), np.quantile(values, tails(mass), 0)
    elif regression.has_prior:
        sd = np.sqrt(((shown @ regression.covariance(fitted, own.phi).numpy()) * shown).sum(1))
        table["lower"], table["upper"] = (table["estimate"] + NormalDist().inv_cdf(at) * sd for at in tails(mass))
    return table.reset_index()
