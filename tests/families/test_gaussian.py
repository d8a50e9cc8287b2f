import numpy as np
import pytest

import pyrobic
from tests.helpers import PRIORS, ari, planted, real


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("step", [1, 0.25])
def test_ratings_get_no_spike_even_beside_imputed_means(prior, step):
    rng = np.random.default_rng(0)
    y = np.clip(rng.normal(4.5, 1.5, (200, 12)).round(), 1, 6)
    y[:40] = 6
    y[-1] = y.mean(0)
    fit = pyrobic.fit(y * step, "gaussian", (3, 1), prior=prior)
    # A cell's density times the step of the scale is at most 1.
    assert fit.theta[..., 1].min() == pytest.approx(step / np.sqrt(2 * np.pi), rel=0.01)


def test_bfi_gets_no_spike():
    fit = pyrobic.fit(real("bfi").iloc[:600], "gaussian", effort=0.2)
    assert fit.theta[..., 1].min() > 0.39


@pytest.mark.parametrize("prior", PRIORS)
def test_tight_blocks_far_apart_keep_their_small_spread(prior):
    theta = [[[0, 1], [400, 0.5]], [[1000, 2], [700, 1]]]
    truth = pyrobic.simulate("gaussian", theta, (60, 50))
    fit = pyrobic.fit(truth.y, "gaussian", init=(truth.row_labels, truth.col_labels), prior=prior)
    for k, m in np.ndindex(2, 2):
        block = truth.y[np.ix_(truth.row_labels == k, truth.col_labels == m)]
        assert fit.theta[k, m] == pytest.approx([block.mean(), block.std()], rel=0.01, abs=1e-3)


@pytest.mark.parametrize("wild", [-9999, 99999, 1e6])
def test_one_wild_cell_does_not_hide_the_classes(wild):
    truth = planted("gaussian", (100, 60))
    truth.y[0, 0] = wild
    fit = pyrobic.fit(truth.y, "gaussian")
    assert ari(truth.row_labels[1:], fit.row_labels[1:]) == ari(truth.col_labels[1:], fit.col_labels[1:]) == 1
