"""Which side a vector of exposures belongs to."""

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_array_equal

import pyrobic
from pyrobic import Data
from pyrobic.anndata import bicluster
from pyrobic.sklearn import VariationalBiclustering

Y, T = np.ones((3, 3)), np.array([1.0, 2.0, 4.0])
CALLS = {
    "fit": lambda t, fit, path: pyrobic.fit(Y, "poisson", exposure=t),
    "Data": lambda t, fit, path: Data(Y, exposure=t),
    "simulate": lambda t, fit, path: pyrobic.simulate("poisson", [[1]], (3, 3), exposure=t),
    "classify_rows": lambda t, fit, path: fit.classify_rows(Y, exposure=t),
    "classify_cols": lambda t, fit, path: fit.classify_cols(Y, exposure=t),
    "impute": lambda t, fit, path: fit.impute(exposure=t),
    "predict": lambda t, fit, path: fit.predict([[0], [1], [2]], [0, 1, 2], exposure=t),
    "load": lambda t, fit, path: pyrobic.load(path, Y, exposure=t),
    "sklearn": lambda t, fit, path: VariationalBiclustering("poisson").fit(Y, exposure=t),
    "anndata": lambda t, fit, path: bicluster(anndata.AnnData(Y), "poisson", exposure=t),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fit, path = pyrobic.fit(Y, "poisson", (1, 1), exposure=T[:, None]), tmp_path_factory.mktemp("fit") / "fit.pyrobic"
    fit.save(path)
    return fit, path


def exposures(y, exposure):
    data = Data(y, exposure=exposure)
    return data.exposure_at(*data.grid())


@pytest.mark.parametrize("make", [np.array, list, torch.tensor, pl.Series, pd.Series])
@pytest.mark.parametrize("call", CALLS)
def test_a_vector_on_a_square_matrix_is_refused(call, make, saved):
    with pytest.raises(ValueError, match=r"exposure\[:, None\].*\(rows, 1\).*exposure\[None, :\].*\(1, columns\)"):
        CALLS[call](make(T), *saved)


def test_both_spellings_do_what_they_say():
    assert_array_equal(exposures(Y, T[:, None]), [[1] * 3, [2] * 3, [4] * 3])
    assert_array_equal(exposures(Y, T[None, :]), [[1, 2, 4]] * 3)


@pytest.mark.parametrize("make", [np.array, pd.Series])
def test_one_cell_is_not_in_doubt(make):
    assert exposures([[1]], make([2.0])).item() == 2


def test_the_title_of_an_index_tells_two_sides_with_the_same_names_apart():
    y = pd.DataFrame(
        [[1, 1, 0], [0, 3, 0], [0, 1, 4]], pd.Index([1, 2, 3], name="user"), pd.Index([1, 2, 3], name="item")
    )
    assert_array_equal(exposures(y, y.sum(axis=1)), [[2] * 3, [3] * 3, [5] * 3])
    assert_array_equal(exposures(y, y.sum(axis=0)), [[1, 5, 4]] * 3)
    assert_array_equal(exposures(y, y.T), y)


@pytest.mark.parametrize("n_cols", [2, 3])
def test_a_default_index_as_long_as_the_named_rows_does_not_go_to_the_columns(n_cols):
    with pytest.raises(ValueError, match="exposure is a Series"):
        Data(pd.DataFrame(Y[:, :n_cols], list("abc")), exposure=pd.Series(T))


def test_a_default_index_goes_to_rows_that_have_one():
    assert_array_equal(exposures(pd.DataFrame(Y, columns=list("abc")), pd.Series(T))[:, 0], T)
