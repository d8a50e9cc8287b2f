"""Fits in threads, and in other processes, equal the same fits made one after another."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.poutine.runtime import _PYRO_STACK
from sklearn.model_selection import cross_validate

import pyrobic
from pyrobic.inference.threads import threads_for
from pyrobic.sklearn import VariationalBiclustering
from tests.helpers import planted

JOBS = [
    ("poisson", {"method": "svi", "max_iter": 15, "margins": "rows"}),
    ("bernoulli", {"method": "svi", "max_iter": 15, "loss": "factored"}),
    ("gaussian", {"method": "gibbs", "draws": 20, "chains": 2}),
    ("poisson", {"method": "gibbs", "draws": 20, "chains": 2}),
    ("negative_binomial", {"max_iter": 5}),
    ("categorical", {"method": "natural", "max_iter": 5}),
]


def job(family, options):
    fit = pyrobic.fit(planted(family, (30, 20)).y, family, (3, 2), init="spectral", tol=0, **options)
    return [fit.elbo_trace, *fit.theta_interval(), fit.to_arviz(draws=5)["posterior"]["theta"].values]


def count_in_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()


def global_state():
    settings = pyro.settings.get("module_local_params"), list(_PYRO_STACK), list(pyro.get_param_store())
    counts = torch.get_num_threads(), count_in_a_new_thread()
    return torch.get_rng_state().tolist(), torch.get_default_dtype(), counts, settings


@pytest.fixture
def _two_threads():
    count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(count)


@pytest.mark.usefixtures("_two_threads")
def test_threaded_fits_equal_serial_ones_and_leave_global_state_alone():
    serial, before = [job(*one) for one in JOBS], global_state()
    with ThreadPoolExecutor(len(JOBS)) as pool:
        threaded = list(pool.map(lambda one: job(*one), JOBS * 2))
    np.testing.assert_equal(threaded, serial * 2)
    assert global_state() == before


@pytest.mark.usefixtures("_two_threads")
def test_a_thread_that_starts_during_a_small_fit_gets_all_threads():
    with threads_for([pyrobic.Data(np.eye(3))]):
        assert (torch.get_num_threads(), count_in_a_new_thread()) == (1, 2)


def test_a_family_of_ones_own_fits_in_a_worker():
    class Shifted(pyrobic.Family):
        parameters = pickle.loads(pickle.dumps({"loc": dist.constraints.real}))  # as a worker receives them

        def distribution(self, loc):
            return dist.Normal(loc, 1.0)

    locations = np.array([[-100.0, 0], [30, 200]])
    y = np.random.default_rng(0).normal(locations[np.arange(40) % 2][:, np.arange(20) % 2])
    estimator = VariationalBiclustering(Shifted(), (2, 2), effort=0.1)
    for fitted in cross_validate(estimator, y, cv=2, n_jobs=2, return_estimator=True)["estimator"]:
        np.testing.assert_allclose(np.sort(fitted.result_.theta, None), locations.ravel(), atol=0.4)
