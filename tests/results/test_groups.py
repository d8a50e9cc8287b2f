"""The class tree, its groups and their markers."""

from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy

import pyrobic
from pyrobic.api.result import with_groups
from pyrobic.results.tree import _ward
from tests.helpers import PRIORS, ROOT, THETAS, ari, planted, shared, truth
from tests.tables import FAMILIES, matrices, survey


@cache
def topics():
    """Documents on three subjects, each cut into four classes that differ a little, and their subjects."""
    rng, rows, cols = np.random.default_rng(0), np.arange(240) % 12, np.arange(180) % 12
    theta = 0.15 + 0.8 * np.kron(np.eye(3), np.ones((4, 4))) + 0.25 * np.eye(12)
    y = rng.poisson(theta[rows][:, cols] * rng.lognormal(0, 0.4, (240, 1)))
    frame = pd.DataFrame(y).add_prefix("w").rename(index="d{}".format)
    return pyrobic.fit(frame, "poisson", margins="both", init=(rows, cols), max_iter=2, tol=0), rows // 4, cols // 4


def at_labels(y, family, rows, cols, **options):
    return pyrobic.fit(y, family, init=(rows, cols), max_iter=0, **options)


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(2, 9))
def test_wards_method_with_weights_is_scipys_on_repeated_points(seed, count):
    rng = np.random.default_rng(seed)
    points, sizes = rng.normal(size=(count, 3)), rng.integers(1, 5, count)
    ours, theirs = _ward(points, sizes.astype(float))[0], hierarchy.ward(points.repeat(sizes, 0))
    np.testing.assert_allclose(ours[:, 2], theirs[1 - count :, 2] / theirs[-1, 2])
    for k in range(1, count + 1):
        found = hierarchy.cut_tree(ours, k).ravel().repeat(sizes)
        assert ari(found, hierarchy.fcluster(theirs, k, "maxclust")) == 1


def test_similar_classes_are_joined_into_their_subjects():
    fit, subjects, topics_of_words = topics()
    assert (fit.n_classes, fit.n_groups) == ((12, 12), (3, 3))
    assert ari(subjects, fit.row_groups()) == 1
    assert ari(topics_of_words, fit.col_groups()) == 1
    assert fit.row_table()["group_probability"].min() > 0.95 > fit.row_table()["probability"].min()


@pytest.mark.parametrize("k", [1, 2, 5, 12])
def test_a_line_goes_to_the_branch_with_most_of_its_membership(k):
    fit = topics()[0]
    branches = hierarchy.cut_tree(fit.row_tree, k).ravel()
    summed = np.column_stack([fit.phi1[:, branches == branch].sum(1) for branch in range(k)])
    assert ari(summed.argmax(1), fit.row_groups(k)) == 1
    np.testing.assert_allclose(fit.row_table(k)["group_probability"], summed.max(1))
    assert fit.group_memberships(k=k).argmax(1).tolist() == fit.row_groups(k).tolist()


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("family", THETAS)
def test_few_and_clear_classes_are_the_groups(family, prior):
    data = planted(family, (90, 70), observed_rate=0.8)
    fit = pyrobic.fit(data.y, family, init=(data.row_labels, data.col_labels), prior=prior)
    assert fit.n_groups == (3, 2)
    assert fit.row_groups().tolist() == fit.row_labels.tolist()
    for tree in (fit.row_tree, fit.col_tree):
        assert hierarchy.is_valid_linkage(tree)
        assert hierarchy.is_monotonic(tree)
    assert set(fit.markers()["group"]) == {0, 1, 2}


def test_one_class_has_an_empty_tree_and_no_markers():
    fit = pyrobic.fit(np.ones((5, 4)), "poisson", (1, 1))
    assert (fit.row_tree.shape, fit.n_groups, len(fit.markers())) == ((0, 4), (1, 1), 0)


def test_the_column_tree_of_several_tables_joins_the_tables_last():
    fit = pyrobic.fit(matrices()[0], FAMILIES, effort=0.1)
    assert hierarchy.is_valid_linkage(fit.col_tree)
    assert hierarchy.is_monotonic(fit.col_tree)
    assert fit.n_groups == (3, 5)
    assert ari(fit.col_table()["table"], fit.col_groups(3)) == 1
    assert fit.regroup(cols=4).n_groups == (3, 4)
    with pytest.raises(ValueError, match="each of the 3 tables needs a column group"):
        fit.regroup(cols=2)


def test_new_rows_get_groups():
    fit, subjects, _ = topics()
    new = fit.data.to_frame().iloc[:24]
    assert ari(subjects[:24], fit.group_memberships(fit.classify_rows(new)).argmax(1)) == 1


def test_a_saved_fit_keeps_its_cut_and_can_be_cut_again(tmp_path):
    fit = topics()[0].regroup(5)
    fit.save(tmp_path / "fit")
    loaded = pyrobic.load(tmp_path / "fit")
    assert (loaded.n_groups, loaded.summary()) == ((5, 3), fit.summary())
    assert loaded.row_groups(3).tolist() == topics()[0].row_groups().tolist()
    with pytest.raises(ValueError, match="needs the data"):
        loaded.markers()


def test_a_fit_saved_by_the_first_release_gets_a_tree():
    fit = pyrobic.load(ROOT / "tests/results/fixtures/v1_poisson_margins.pyrobic")
    assert hierarchy.is_valid_linkage(fit.row_tree)
    assert fit.row_groups(3).tolist() == fit.row_labels.tolist()


@pytest.mark.parametrize("side", ["rows", "cols"])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array, lambda y: da.from_array(y, 25)])
@pytest.mark.parametrize("family", ["bernoulli", "gaussian", "poisson"])
def test_a_markers_score_is_its_correlation_with_the_group(family, store, side):
    data = planted(family, observed_rate=0.8)
    table = at_labels(store(data.y), family, data.row_labels, data.col_labels).markers(3, side=side)
    y, labels = (data.y, data.row_labels) if side == "rows" else (data.y.T, data.col_labels)
    for row in table.itertuples():
        cells, inside = pd.Series(y[:, row.name]), labels == row.group
        assert row.score == pytest.approx(abs(cells.corr(pd.Series(1.0 * inside))))
        assert (row.inside, row.outside) == pytest.approx((cells[inside].mean(), cells[~inside].mean()))
        effect = row.inside / row.outside if family == "poisson" else row.inside - row.outside
        assert row.effect == pytest.approx(effect, rel=0.25 if family == "poisson" else 1e-9)
    best = pd.DataFrame(y).corrwith(pd.Series(1.0 * (labels == 0)))
    assert table["name"][0] in (best.idxmax(), best.idxmin())
    assert table.groupby("group")["score"].is_monotonic_decreasing.all()


@pytest.mark.parametrize(("family", "exposure"), [("poisson", False), ("poisson", True), ("gaussian", False)])
def test_markers_take_out_margins_and_exposures(family, exposure):
    rng, rows, cols = np.random.default_rng(0), np.arange(80) % 2, np.arange(30) % 2
    t = rng.uniform(0.5, 2, (80, 30)) if exposure else 1.0
    level = rng.normal(2 * rows, 0.3)[:, None] + (rows[:, None] == cols)  # group 1 is the higher in every column
    y = rng.poisson(t * np.exp(level)) if family == "poisson" else rng.normal(level)
    fit = pyrobic.fit(y, family, init=(rows, cols), margins="rows", exposure=t if exposure else None)
    table, margins = fit.markers(5), fit.row_margins[:, None]
    assert (table["name"] % 2 == table["group"]).all()
    weights = np.broadcast_to(t * margins if family == "poisson" else 1.0, y.shape)
    values = y / weights if family == "poisson" else y - margins
    for row in table.itertuples():
        covariance = np.cov(values[:, row.name], rows == row.group, aweights=weights[:, row.name])
        assert row.score == pytest.approx(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))


def test_mixed_markers_speak_in_each_columns_own_terms():
    frame, z = survey(missing=0)
    fit = pyrobic.fit(frame, "mixed", (3, "each"), init=(z, None))
    table = fit.markers().query("group == 0").set_index("name")
    assert table.loc["age", "effect"] == pytest.approx(frame["age"][z == 0].mean() - frame["age"][z > 0].mean())
    assert table.loc[["smokes", "region"], "level"].tolist() == ["Yes", "north"]
    assert table.loc["region", "inside"] == pytest.approx((frame["region"][z == 0] == "north").mean())
    assert "smokes=Yes" in fit.summary()
    assert "low age" in fit.summary()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("family", "level"), [("gaussian", 3e3), ("gaussian", 1e5), ("poisson", 1e7)])
def test_a_column_far_from_zero_is_still_a_marker(family, level, dtype):
    rng, rows = np.random.default_rng(0), np.arange(200) % 2
    y = rng.poisson(5 + 4 * rows[:, None], (200, 8)).astype(float)
    y[:, 0] = level + y[:, 0] * (1000 if family == "poisson" else 1)  # such counts vary by thousands
    y[:, 1] = level / 10  # a constant marks nothing
    scores = at_labels(y, family, rows, np.arange(8) // 2, dtype=dtype).markers().query("group == 1").set_index("name")
    assert scores.loc[0, "score"] == pytest.approx(np.corrcoef(y[:, 0], rows)[0, 1], rel=1e-3)
    assert 1 not in scores.index


def test_a_class_that_no_line_prefers_is_no_group():
    rows = np.arange(60) % 2
    y = np.random.default_rng(0).poisson(1 + 5 * (rows[:, None] == np.arange(20) % 2))
    fit = at_labels(y, "poisson", np.c_[0.99 * np.eye(2)[rows], np.full(60, 0.01)], np.arange(20) % 2)
    assert fit.n_groups == (2, 2)
    assert ari(rows, fit.row_groups()) == 1


def test_groups_asked_of_more_columns_than_a_tree_holds_do_not_lose_the_fit():
    y = np.random.default_rng(0).binomial(1, 0.2 + 0.6 * (np.arange(20)[:, None] % 2), (20, 1001))
    assert with_groups(pyrobic.fit(y, "bernoulli", (2, "each")), (1, 5)).n_groups == (1, 1001)


def test_the_summary_of_many_tables_leaves_theta_out():
    rng, rows = np.random.default_rng(0), np.arange(90) % 3
    frame = pd.DataFrame({f"q{n}": [f"{n}{level}" for level in rng.integers(3, size=90)] for n in range(6)})
    frame[["a", "b"]] = rng.normal(5 * rows[:, None], 1, (90, 2))
    text = pyrobic.fit(frame, "mixed", (3, None)).summary()
    assert len(text.splitlines()) <= 40
    assert "block_table()" in text


def test_the_summary_of_many_classes_fits_on_a_screen():
    y = np.random.default_rng(0).poisson(0.2 + 2.0 * (np.arange(400)[:, None] % 5 == np.arange(300) % 5))
    text = pyrobic.fit(y, "poisson", init=(np.arange(400) % 50, np.arange(300) % 50), max_iter=1, tol=0).summary()
    assert len(text.splitlines()) <= 40
    assert text.index("row group") < text.index("column group")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.row_groups(13), "from 1 to the fit's 12 row classes, not 13"),
        (lambda fit: fit.col_groups(2.5), "k must be a whole number"),
        (lambda fit: fit.markers(0), "n must be a whole number"),
        (lambda fit: fit.markers(side="genes"), "side must be 'rows' or 'cols'"),
        (lambda fit: fit.group_memberships(np.ones((2, 3))), "a column for each of 12 classes"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(topics()[0])


def test_classic3_has_three_subjects():
    fit = pyrobic.fit(pyrobic.read(shared("classic3", "matrix.mtx.gz")), "poisson", margins="both")
    assert ari(truth("classic3"), fit.row_groups()) > 0.96
    assert {"library", "patients", "boundary"} <= set(fit.markers()["name"])
