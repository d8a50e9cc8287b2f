import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import pyrobic
from pyrobic.inference.mixing import mixing, mixing_of
from tests.helpers import planted


def test_split_r_hat():
    draws = np.random.default_rng(0).standard_cauchy((4, 200, 2))
    ranks = stats.rankdata(draws[..., 0]).reshape(8, 100)
    expected = np.sqrt((0.99 * ranks.var(1, ddof=1).mean() + ranks.mean(1).var(ddof=1)) / ranks.var(1, ddof=1).mean())
    assert mixing_of(draws[..., 0] + np.arange(4)[:, None] * 3).r_hat > 1.2
    assert mixing_of(draws[:1] + np.linspace(0, 10, 200)[:, None]).r_hat > 1.2
    assert mixing_of(draws[..., 0]).r_hat == pytest.approx(max(expected, 1.0))
    assert mixing_of(np.ones((4, 200))).r_hat == 1
    assert mixing_of(draws > 5).r_hat < 1.02  # ties are no trend


@given(st.floats(0, 0.9), st.integers(0, 100))
def test_the_effective_size_of_an_autoregression(rho, seed):
    draws = signal.lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=(4, 4000)))
    assert mixing_of(draws).size == pytest.approx(draws.size * (1 - rho) / (1 + rho), rel=0.3)


def test_chains_that_agree_on_theta_but_not_on_the_classes_have_not_mixed():
    truth = planted("poisson", (20, 12))
    options = {"init": (truth.row_labels, truth.col_labels), "method": "gibbs", "chains": 2}
    fit = pyrobic.fit(truth.y, "poisson", draws=150, **options)
    draws = {site: values.copy() for site, values in fit.draws.items()}
    assert mixing(fit.record.tables, draws).converged
    draws["z2"][1, :, 0] = 1 - draws["z2"][1, :, 0]
    assert not mixing(fit.record.tables, draws).converged
    with warnings.catch_warnings(action="ignore"):
        assert not pyrobic.fit(truth.y, "poisson", draws=40, **options).converged  # too few, however well they agree
