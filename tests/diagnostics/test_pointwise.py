import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import pyrobic
from tests.helpers import real

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def loo(fit, **options):
    found = az.loo(fit.to_arviz(**options), pointwise=True)
    return (found.loo_i if az.__version__.startswith("0.") else found.elpd_i).values, found.pareto_k.values


def short_lines(family):
    rng = np.random.default_rng(1)
    signal = np.array([[1, -1], [-1, 1]])[np.arange(30) % 2][:, np.arange(6) % 2]
    level = rng.normal(0, 0.6, (30, 1))
    if family == "bernoulli":
        return 1.0 * (rng.random(signal.shape) < 0.5 + 0.33 * signal)
    return rng.normal(level + signal) if family == "gaussian" else 1.0 * rng.poisson(np.exp(1 + level + 0.6 * signal))


@pytest.mark.parametrize(
    ("family", "margins", "wide"), [("bernoulli", None, False), ("poisson", "rows", False), ("gaussian", "cols", True)]
)
def test_loo_agrees_with_refits(family, margins, wide):
    y = short_lines(family).T if wide else short_lines(family)
    fit = pyrobic.fit(y, family, (2, 2), margins=margins)
    found, cells, refitted = loo(fit, draws=400)[0], np.arange(0, y.size, 7), []
    rows, cols = np.unravel_index(cells, y.shape)
    for i, j in zip(rows, cols, strict=True):
        without = y.copy()
        without[i, j] = np.nan
        other = pyrobic.fit(without, family, margins=margins, init=(fit.phi1, fit.phi2), tol=1e-5)
        refitted.append(other.log_predictive(i, j, y[i, j]))
    optimism = (fit.log_predictive(rows, cols, y[rows, cols]) - refitted).mean()
    assert abs(found[cells] - refitted).mean() < 0.25 * optimism


def test_loo_of_gibbs_agrees_with_enumeration():
    y = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1], [1, 0, 1]], float)

    def evidence(seen):
        terms = []
        for z1, z2 in itertools.product(itertools.product((0, 1), repeat=4), itertools.product((0, 1), repeat=3)):
            blocks = [y[np.outer(np.equal(z1, k), np.equal(z2, m)) & seen] for k in (0, 1) for m in (0, 1)]
            terms.append(sum(betaln(1 + sum(own), 1 + len(own) - sum(own)) for own in (*blocks, z1, z2)))
        return logsumexp(terms)

    exact = [evidence(y < 2) - evidence(np.arange(12).reshape(4, 3) != cell) for cell in range(12)]
    fit = pyrobic.fit(y, "bernoulli", (2, 2), method="gibbs", init="dirichlet", chains=8, draws=100, tol=0)
    np.testing.assert_allclose(loo(fit)[0], exact, atol=0.08)


def test_a_gibbs_draw_sums_out_the_label_and_the_factor_of_a_line():
    y, t = short_lines("poisson")[:10], np.linspace(0.5, 2, 6)
    y[0, 0] = 60  # nearly all of its row
    fit = pyrobic.fit(y, "poisson", (2, "each"), margins="rows", exposure=t, method="gibbs", draws=4, chains=1)
    found = fit.to_arviz()["log_likelihood"]["y"].values[0].reshape(4, *y.shape)
    draws, shape = fit.record.outcome.draws, fit.record.tables[0].margins[0].prior.precision
    for draw, i, j in itertools.product(range(4), range(10), range(6)):
        rates, others = draws["theta"][0, draw] * t, np.arange(6) != j
        count, rate = shape + y[i, others].sum(), shape + rates[:, others].sum(1)
        log_odds = np.log(draws["pi1"][0, draw]) + np.log(rates[:, others]) @ y[i, others] - count * np.log(rate)
        expected = softmax(log_odds) @ stats.nbinom(count, rate / (rate + rates[:, j])).pmf(y[i, j])
        assert found[draw, i, j] == pytest.approx(np.log(expected), abs=0.02)


@pytest.mark.parametrize("wide", [False, True])
def test_hardly_a_vote_is_flagged(wide):
    votes = real("house_votes84")
    fit = pyrobic.fit(votes.T if wide else votes, "bernoulli", (4, 4), init="spectral")
    assert (loo(fit, draws=500, cells=1500)[1] > 0.7).mean() < 0.005


def test_the_log_prior_is_the_priors_density_and_shows_a_strong_prior():
    y, x = short_lines("poisson"), pd.DataFrame({"x": np.arange(30) % 2 + np.linspace(0, 2, 30)})
    weak, strong = (
        pyrobic.fit(y, "poisson", (2, 2), init="spectral", prior=prior, row_covariates=x).to_arviz(cells=5)
        for prior in ({"shape": 1.0, "rate": 0.1}, {"shape": 60.0, "rate": 5.0, "pi": 3.0})
    )
    drawn, found = strong["posterior"], strong["log_prior"]
    np.testing.assert_allclose(found["theta"], stats.gamma(60, scale=0.2).logpdf(drawn["theta"]).sum((2, 3)))
    np.testing.assert_allclose(found["pi2"], stats.beta(3, 3).logpdf(drawn["pi2"][..., 0]))
    np.testing.assert_allclose(found["beta1"], stats.norm(0, 2).logpdf(drawn["beta1"]).sum((2, 3)))
    assert drawn["row_covariate"].values.tolist() == ["intercept", "x"]
    sensitivity = az.psense if hasattr(az, "psense") else az.psens
    assert float(sensitivity(weak)["theta"].max()) < 0.05 < float(sensitivity(strong)["theta"].max())
