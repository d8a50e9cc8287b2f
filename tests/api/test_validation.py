import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats

import pyrobic
from tests.helpers import planted


def test_leaving_one_out_matches_a_plain_loop():
    y = np.array([[3, 0, np.nan], [1, 4, 2], [0, 7, 1]])
    t = np.array([[1, 2, 1], [0.5, 3, 1], [0, 2, 1]])
    used = ~np.isnan(y) & (t > 0)
    counts, exposures = y[used], t[used]
    losses = -stats.poisson(exposures * (counts.sum() - counts) / (exposures.sum() - exposures)).logpmf(counts)
    line = pyrobic.cross_validate(y, "poisson", (1, 1), folds=7, exposure=t, prior=None).iloc[0]
    assert (line["log_loss"], line["se"]) == pytest.approx((losses.mean(), stats.sem(losses)))


def test_the_true_family_and_counts_win():
    y = planted("negative_binomial", (40, 30)).y
    table = pyrobic.cross_validate(y, ["poisson", "negative_binomial"], [(1, 1), (3, 2)], folds=2)
    assert tuple(table.loc[0, ["family", "n_classes", "difference"]]) == ("negative_binomial", (3, 2), 0)
    assert (table["difference"] > 2 * table["difference_se"])[1:].all()
    np.testing.assert_allclose(table["difference"], table["log_loss"] - table["log_loss"][0])


def test_chosen_counts_are_reported():
    assert pyrobic.cross_validate(planted("gaussian").y, "gaussian", folds=3)["n_classes"].tolist() == [(3, 2)]


@pytest.mark.parametrize("levels", [["a", "b"], [5, 7]])
def test_a_level_that_occurs_once_can_be_held_out(levels):
    y = np.full((3, 2), levels[0])
    y[1, 1] = levels[1]
    table = pyrobic.cross_validate(y, "categorical", (1, 1), folds=6)
    assert table["log_loss"][0] == pytest.approx(-(5 * np.log(5 / 7) + np.log(1 / 7)) / 6)


def test_storage_does_not_change_the_folds_and_the_data_are_left_alone():
    y = planted("poisson").y
    sparse, before = sp.csr_array(y), y.copy()
    dense, other = (pyrobic.cross_validate(data, "poisson", (3, 2), folds=2, cells=500) for data in (y, sparse))
    assert dense["log_loss"][0] == pytest.approx(other["log_loss"][0])
    assert (y == before).all()
    assert (sparse.toarray() == before).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 1}, "folds must be"),
        ({"folds": 13}, "more than the 12 cells"),
        ({"cells": 0}, "cells must be"),
        ({"seed": -1}, "seed must be"),
        ({"family": []}, "family is an empty list"),
        ({"family": ["poisson", "bernoulli"]}, "needs 0 or 1"),
        ({"n_classes": [(1, 1), (9, 1)]}, "9 row classes"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        pyrobic.cross_validate(np.arange(12).reshape(4, 3), **({"family": "poisson"} | arguments))
