import numpy as np
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pyrobic
from pyrobic.families.predictive import log_probability
from tests.helpers import planted

PAIRS = {
    "normal": lambda loc, scale: (dist.Normal(loc, scale), stats.norm(loc, scale)),
    "student": lambda loc, scale: (dist.StudentT(scale * 0 + 4, loc, scale), stats.t(4, loc, scale)),
    "cauchy": lambda loc, scale: (dist.Cauchy(loc, scale), stats.cauchy(loc, scale)),
    "exponential": lambda loc, scale: (dist.Exponential(1 / scale), stats.expon(0, scale)),
}


@pytest.mark.parametrize("name", PAIRS)
@given(loc=st.integers(0, 3), scale=st.sampled_from([1e-5, 0.4, 3, 1e6]), away=st.integers(0, 2))
def test_a_whole_number_gets_the_mass_within_a_half_of_it(name, loc, scale, away):
    y = (loc if name != "exponential" else 0) + (away if scale > 0.1 else 0)
    ours, theirs = PAIRS[name](*torch.tensor([loc, scale], dtype=torch.float64))
    found = log_probability(ours, torch.tensor(float(y), dtype=torch.float64), 1.0)
    assert float(found) == pytest.approx(np.log(theirs.sf(y - 0.5) - theirs.sf(y + 0.5)), abs=0.01)


def test_arviz_and_the_score_of_new_rows_use_probabilities_too():
    t = np.full((30, 1), 0.01)
    y = planted("poisson", (30, 20)).y
    counts, times = (pyrobic.fit(y, family, (3, 2), exposure=t) for family in ("poisson", "poisson_process"))
    assert times.score_rows(y, exposure=t) == pytest.approx(counts.score_rows(y, exposure=t))
    np.testing.assert_allclose(*(fit.to_arviz(draws=5)["log_likelihood"]["y"] for fit in (counts, times)))

    normal = pyrobic.fit(y, "gaussian", (1, 1))
    idata = normal.to_arviz(draws=5)
    cells = stats.norm(*np.moveaxis(idata["posterior"]["theta"].values[0, :, 0], -1, 0))
    expected = np.log(cells.sf(y.ravel() - 0.5) - cells.sf(y.ravel() + 0.5))
    np.testing.assert_allclose(idata["log_likelihood"]["y"][0], expected, rtol=1e-6)

    point = pyrobic.fit(y > 3, "gaussian", (1, 1), prior=None)
    cell = stats.norm(*point.theta[0, 0])
    mean_log_density = cell.logpdf(np.linspace(-0.5, 0.5, 10_001)).mean()
    assert point.score_rows(np.zeros((1, 20))) == pytest.approx(20 * mean_log_density, rel=1e-3)
