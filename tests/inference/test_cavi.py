from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import pyrobic
from pyrobic.data.storage import Backend
from pyrobic.inference import cavi
from tests import reference
from tests.helpers import CONJUGATE, PRIORS, ari, planted


def exposure_for(family, shape):
    return np.random.default_rng(5).uniform(0.5, 2, shape) if family.startswith("poisson") else None


@pytest.mark.parametrize("order", ["alternating", "simultaneous"])
@pytest.mark.parametrize("family", CONJUGATE)
def test_a_sweep_is_the_papers_formulas(family, order):
    y, t = planted(family, (9, 7), observed_rate=0.8).y, exposure_for(family, (9, 7))
    start = reference.random_memberships(y.shape, (3, 2))
    fit = pyrobic.fit(y, family, init=start, exposure=t, prior=None, max_iter=1, tol=0, update_order=order)
    t = np.ones(y.shape) if t is None else t
    expected = reference.sweep(family, y, t, *start, together=order == "simultaneous")
    for ours, theirs in zip((fit.phi1, fit.phi2, fit.theta, fit.pi1, fit.pi2), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    assert fit.elbo == pytest.approx(reference.elbo(family, y, t, *expected), rel=1e-11)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("family", CONJUGATE)
@given(
    seed=st.integers(0, 1000),
    counts=st.tuples(st.integers(1, 5), st.integers(1, 4)),
    rate=st.sampled_from([1.0, 0.4]),
    margins=st.sampled_from([None, "rows", "cols", "both"]),
)
def test_the_elbo_never_falls(family, prior, seed, counts, rate, margins):
    y = planted(family, (14, 11), observed_rate=rate, seed=seed).y
    margins = None if family in ("bernoulli", "categorical") else margins
    fit = pyrobic.fit(y, family, counts, prior=prior, margins=margins, init="dirichlet", seed=seed, max_iter=15, tol=0)
    assert len(fit.elbo_trace) == 16
    assert np.diff(fit.elbo_trace).min() > -1e-7 * abs(fit.elbo)


@pytest.mark.parametrize("family", CONJUGATE)
def test_the_elbo_is_below_the_log_likelihood(family):
    y = planted(family, (5, 4), observed_rate=0.9, seed=2).y
    fit = pyrobic.fit(y, family, (2, 2), prior=None, init="dirichlet", max_iter=2, tol=0)
    exact = reference.log_likelihood(family, y, np.ones(y.shape), fit.theta, fit.pi1, fit.pi2)
    assert exact - 3 < fit.elbo < exact


@pytest.mark.parametrize("family", CONJUGATE)
def test_the_elbo_is_below_the_log_evidence_and_exact_at_certain_labels(family):
    y = planted(family, (5, 3), observed_rate=0.9, seed=2).y
    fit = pyrobic.fit(y, family, (2, 2))
    labelings = list(reference.labelings(y.shape, (2, 2)))
    joints = [reference.log_joint(family, y, z1, z2, (2, 2), fit.family.hyper) for z1, z2 in labelings]
    assert max(joints) - 1e-6 <= fit.elbo < special.logsumexp(joints)
    for at in (0, 37, 101):
        certain = pyrobic.fit(y, family, (2, 2), init=labelings[at], max_iter=0)
        assert certain.elbo == pytest.approx(joints[at], rel=1e-10)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("seed", range(4))
def test_a_dirichlet_start_is_not_given_up_on_its_flat_stretch(prior, seed):
    # The totals of the classes barely differ, so the first sweeps gain almost nothing.
    labels = np.arange(300) % 2
    y = np.random.default_rng(seed).random((300, 300)) < np.array([[0.75, 0.35], [0.3, 0.65]])[labels][:, labels]
    fit = pyrobic.fit(y, "bernoulli", (2, 2), prior=prior, init="dirichlet", seed=seed, tol=0.05)
    assert np.diff(fit.elbo_trace)[1] < 0.05 * 600
    assert fit.converged
    assert ari(labels, fit.row_labels) == 1


def test_the_stopping_rule_ignores_the_units():
    y = planted("gaussian", seed=3).y
    sweeps = [len(pyrobic.fit(y * unit, "gaussian", (3, 2), init="dirichlet").elbo_trace) for unit in (1, 1e-6, 1e6)]
    assert len(set(sweeps)) == 1


def test_an_unconverged_fit_says_so():
    with pytest.warns(pyrobic.FitWarning, match="not converged"):
        fit = pyrobic.fit(planted("bernoulli").y, "bernoulli", (3, 2), init="dirichlet", max_iter=1)
    assert not fit.converged
    assert "NOT converged" in fit.summary()
    assert "not converged" in repr(fit)


@pytest.mark.parametrize("prior", PRIORS)
def test_icl_is_the_asymptotic_formula(prior):
    y = planted("bernoulli", (12, 9), observed_rate=0.8).y
    phi1, phi2 = reference.random_memberships(y.shape, (3, 2))
    t = np.ones(y.shape)
    bound = reference.elbo("bernoulli", y, t, phi1, phi2, *reference.step_three("bernoulli", y, t, phi1, phi2))
    price = (2 * np.log(12) + np.log(9) + 6 * np.log(np.isfinite(y).sum())) / 2
    expected = bound - special.entr(phi1).sum() - special.entr(phi2).sum() - price
    assert pyrobic.fit(y, "bernoulli", init=(phi1, phi2), prior=prior, max_iter=0).icl == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("family", CONJUGATE)
def test_a_sweep_reads_nothing_back_from_its_device(family, form):
    # Tensors on the meta device have no values, so any read, and any mixing with the CPU's tensors, raises.
    fit = pyrobic.fit(form(planted(family, observed_rate=0.8).y), family, (3, 2), init="dirichlet", max_iter=0)
    backend = Backend(torch.float32, torch.device("meta"))
    problem = fit.problem().map(lambda table: replace(table, backend=backend)).with_new_products()
    state = cavi.sweep(problem, fit.state.map(lambda array: array.to("meta")))
    assert state.blocks[0].params.is_meta
    assert state.blocks[0].params.shape == fit.state.blocks[0].params.shape
