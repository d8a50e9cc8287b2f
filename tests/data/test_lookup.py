"""Whether whole numbers are names or positions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pyrobic

RATES = np.array([1.0, 2, 3, 4])
ASKS = "by='name' or by='position'"


def table(names):
    return pd.DataFrame(RATES[:, None], names, ["x"])


def fitted(names):
    """A fit whose prediction for a row is its position plus 1."""
    return pyrobic.fit(table(names), "poisson", init=(range(4), [0]), prior=None, max_iter=0)


def found(fit, rows, **options):
    return np.round(fit.predict(rows, "x", **options) - 1).tolist()


@pytest.mark.parametrize("kind", [int, float, str, "{:03}".format])
@pytest.mark.parametrize(
    ("names", "rows", "by", "positions"),
    [
        ([1, 2, 3, 4], [1, 3], "name", [0, 2]),
        ([1, 2, 3, 4], [1, 3], "position", [1, 3]),
        ([1, 2, 3, 4], [4, 1], None, [3, 0]),
        ([0, 1, 3, 2], [1, 0], None, [1, 0]),
        ([1961, 1962, 1963, 1964], [1962], None, [1]),
        ([1961, 1962, 1963, 1964], [2], None, [2]),
    ],
)
def test_a_reading_is_given_or_beyond_doubt(kind, names, rows, by, positions):
    assert found(fitted([kind(name) for name in names]), rows, by=by) == positions


@pytest.mark.parametrize(
    ("names", "rows", "by", "message"),
    [
        ([1, 2, 3, 4], [1, 3], None, ASKS),
        (list("1234"), 1, None, ASKS),
        ([1, 2, 3, 4], np.array([1, 3], object), None, ASKS),
        ([1, 2, 4, 5], [1, 3], None, ASKS),
        ([1, 2, 4, 5], 3, None, ASKS),
        ([0, 1, 2, 9], 3, None, ASKS),
        ([1, 2, 3, 4], [1, 5], None, "no row named '5'"),
        ([1, 2, 3, 4], 7, None, "no row named '7', and positions lie from 0 to 3"),
        ([1, 2, 3, 4], 0, "name", "no row named '0'"),
        ([1, 2, 3, 4], 4, "position", "from 0 to 3, not 4"),
        ([1, 2, 3, 4], "1", "position", "whole numbers for by='position'"),
        ([7, 7, 8, 9], 7, "name", "'7' occurs twice"),
        (list("abcd"), 0, "name", "no row named '0'"),
        (list("abcd"), [True, False], None, "whole numbers or names"),
        (list("abcd"), 0, "label", "by must be 'name' or 'position'"),
    ],
)
def test_a_doubt_is_refused(names, rows, by, message):
    fit = fitted(names)
    with pytest.raises(ValueError, match=message):
        fit.predict(rows, "x", by=by)
    with pytest.raises(ValueError, match=message):
        fit.log_predictive(rows, "x", 1, by=by)


@given(st.lists(st.integers(0, 7), min_size=4, max_size=4, unique=True), st.lists(st.integers(0, 3), min_size=1))
def test_names_never_give_other_cells(names, positions):
    fit, rows = fitted(names), pl.Series([names[at] for at in positions])
    assert found(fit, rows, by="name") == found(fit, positions, by="position") == positions
    if rows.max() > 3 or rows.to_list() == positions:
        assert found(fit, rows) == positions
    else:
        with pytest.raises(ValueError, match=ASKS):
            found(fit, rows)


def test_text_dates_and_long_numbers_are_names():
    assert found(fitted([1, 2, 3, 4]), ["1", "3"]) == [0, 2]
    assert found(fitted(["07", "7", "a", "b"]), 7) == 1
    assert found(fitted([2**62 + n for n in range(4)]), pd.array([2**62 + 1], "Int64")) == [1]
    days = pd.date_range("2024-01-01", periods=4)
    assert found(fitted(days), days.to_numpy()[::-1]) == [3, 2, 1, 0]


def test_imputing_needs_no_reading():
    y = pd.DataFrame([[2, 2], [np.nan, 2]], [1, 0], [1, 0])
    assert_allclose(pyrobic.fit(y, "poisson", (1, 1), prior=None).impute(), 2)


@pytest.mark.parametrize(
    ("known", "by", "labels"),
    [
        ({1: 1}, "name", [-1, -1, 1, -1]),
        ({1: 1}, "position", [-1, 1, -1, -1]),
        ({"1": 1}, None, [-1, -1, 1, -1]),
        (pd.Series([0, None, 1, None], [3, 0, 1, 2]), None, [0, -1, 1, -1]),
        ([0, -1, 1, -1], "name", [0, -1, 1, -1]),
    ],
)
def test_known_labels(known, by, labels):
    fit = pyrobic.fit(table([3, 0, 1, 2]), "poisson", (2, 1), known_rows=known, by=by)
    assert fit.record.axes[0].known.tolist() == labels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"known_rows": {1: 1}}, f"known_rows holds 1, .*{ASKS}"),
        ({"known_rows": pd.Series([0, 1, 1, 0])}, ASKS),
        ({"known_rows": pd.Series([0, 1], [3, 3]), "by": "name"}, "names '3' twice"),
        ({"by": "names"}, "by must be"),
    ],
)
def test_known_labels_in_doubt_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        pyrobic.fit(table([3, 0, 1, 2]), "poisson", (2, 1), **arguments)
