"""``n_classes=(k, "each")``."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pyro.infer import TraceEnum_ELBO
from scipy import stats
from scipy.special import logsumexp

import pyrobic
from tests.cases import forced
from tests.helpers import CONJUGATE, PRIORS, THETAS, ari, planted, real

SHAPE = (30, 7)


@pytest.mark.parametrize(("path", "store"), [("small", np.asarray), ("chunks", sp.csr_array)])
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("family", THETAS)
def test_it_is_the_block_model_in_which_each_column_is_known_to_be_alone(family, prior, path, store):
    y, phi = planted(family, SHAPE, observed_rate=0.9).y, np.random.default_rng(0).dirichlet(np.ones(3), SHAPE[0])
    margins = "rows" if family in ("poisson", "gaussian") else None
    options = {"prior": prior, "margins": margins, "max_iter": 2, "tol": 0}
    with forced(path):
        each = pyrobic.fit(store(y), family, (3, "each"), init=(phi, None), **options)
        known = pyrobic.fit(y, family, init=(phi, np.arange(7)), known_cols=np.arange(7), **options)
    np.testing.assert_allclose(each.phi1, known.phi1, atol=1e-4)
    cells = np.indices(SHAPE)
    np.testing.assert_allclose(each.predict(*cells), known.predict(*cells), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(each.classify_rows(y[:4]), known.classify_rows(y[:4]), atol=1e-4)
    assert each.n_classes == (3, 7)
    assert (each.phi2 == np.eye(7)).all()
    if prior is None or (margins is None and family in CONJUGATE):
        assert -TraceEnum_ELBO(max_plate_nesting=2).loss(*each.to_pyro()) == pytest.approx(each.elbo, rel=1e-8)


def test_gaussian_columns_have_their_own_units_and_the_mixtures_likelihood():
    rng, z = np.random.default_rng(0), np.arange(200) % 2
    y = rng.normal(np.array([[0, 0, 1], [4, 3, -2]])[z]) * [1, 1e4, 1e-3] + [0, 1e6, 5]
    fit = pyrobic.fit(y, "gaussian", (2, "each"), prior=None)
    by_class = stats.norm.logpdf(y[:, None], fit.theta[..., 0], fit.theta[..., 1]).sum(-1) + np.log(fit.pi1)
    assert fit.elbo == pytest.approx(logsumexp(by_class, 1).sum(), abs=1e-4)
    assert fit.score_rows(y) == pytest.approx(fit.elbo, abs=1e-4)
    assert ari(z, fit.row_labels) > 0.95


@pytest.mark.parametrize("criterion", ["elbo", "icl"])
def test_the_number_of_classes_is_chosen(criterion):
    rng, z = np.random.default_rng(0), np.arange(400) % 4
    fit = pyrobic.fit(
        rng.random((400, 30)) < rng.beta(0.5, 0.5, (4, 30))[z], "bernoulli", (None, "each"), criterion=criterion
    )
    assert ari(z, fit.row_labels) == 1
    assert set(fit.selection["n_col_classes"]) == {30}


def test_many_columns_need_no_square_array(tmp_path):
    rng, z, n_cols = np.random.default_rng(0), np.arange(40) % 2, 30_000
    y = sp.csr_array(rng.random((40, n_cols)) < np.where(rng.random((2, n_cols)) < 0.1, 0.6, 0.01)[z])
    tracemalloc.start()
    fit = pyrobic.fit(y, "bernoulli", (2, "each"), init="spectral")
    fit.save(tmp_path / "fit")
    answers = fit.summary(), fit.col_table(), fit.phi2[5, 5], fit.predict(0, 29_999), fit.classify_rows(y[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_cols**2 / 10
    assert answers[2] == ari(z, fit.row_labels) == 1
    assert pyrobic.load(tmp_path / "fit").theta.shape == (2, n_cols)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_classes": ("each", 2)}, "only for the columns"),
        ({"margins": "both"}, "margins='both' does not apply where each column"),
        ({"known_cols": {0: 1}}, "known_cols does not apply"),
        ({"n_classes": (2, "every")}, "'each', or None"),
    ],
)
def test_what_makes_no_sense_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pyrobic.fit(planted("poisson").y, "poisson", **{"n_classes": (2, "each")} | options)


def test_the_election_has_polcas_log_likelihood():
    fit = pyrobic.fit(real("election").dropna(), "categorical", (3, "each"), prior=None)
    assert fit.elbo == pytest.approx(-16714.66, abs=0.01)


def test_mushroom_classes_are_pure():
    fit = pyrobic.fit(real("mushroom"), "categorical")
    table = pd.crosstab(fit.row_labels, real("mushroom", "row_truth.csv")["label"].to_numpy())
    assert table.max(axis=1).sum() > 0.95 * fit.shape[0]
