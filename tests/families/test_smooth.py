"""The families whose margins act through series: against plain sums over the cells, SciPy and Pyro."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro.infer import TraceEnum_ELBO
from scipy import optimize, special, stats

import pyrobic
from benchmarks.prediction import additive, rasch, ratings
from pyrobic.families import negative_binomial
from tests.cases import Case
from tests.helpers import CUTPOINTS, PRIORS, ari, planted, real

SMOOTH = [("bernoulli", None), ("binomial", "cells"), ("ordinal", None), ("negative_binomial", "rows")]


def log_probability(fit, y, t, theta, offsets):
    """Of cells whose blocks have this theta, by SciPy."""
    name = fit.family.name
    if name == "ordinal":
        ends = (np.r_[-np.inf, fit.cutpoints, np.inf][y.astype(int) + side] for side in (0, 1))
        low, high = (stats.logistic.cdf(end, theta[0] + offsets, theta[1]) for end in ends)
        return np.log(high - low)
    if name == "negative_binomial":
        return stats.nbinom.logpmf(y, 1 / theta[1], 1 / (1 + t * theta[0] * np.exp(offsets) * theta[1]))
    return stats.binom.logpmf(y, 1 if t is None else t, special.expit(special.logit(theta) + offsets))


def summed_elbo(fit, y, t):
    """The ELBO of a fit without a prior, with each margin's expectation taken on 12 nodes."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    table, total, seen = fit.record.tables[0], 0.0, ~np.isnan(y)
    theta, margins = fit.state.blocks[0].params.numpy(), []
    for side, (phi, pi) in enumerate(((fit.phi1, fit.pi1), (fit.phi2, fit.pi2))):
        mean, variance = table.lines(fit.state.members, side)[1].numpy()
        width = 1 / table.margins[side].prior.precision
        divergence = ((mean**2 + variance) / width - 1 - np.log(variance / width)) / 2
        total -= special.rel_entr(phi, pi).sum() + (phi.T * divergence).sum()
        margins.append((mean, variance))
    for k, m in np.ndindex(fit.n_classes):
        mean, variance = (rows[k][:, None] + cols[m] for rows, cols in zip(*margins, strict=True))
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            cells = log_probability(fit, np.nan_to_num(y), t, theta[k, m], mean + node * np.sqrt(variance))
            total += weight * fit.phi1[:, k] @ (cells * seen) @ fit.phi2[:, m]
    return total


@pytest.mark.parametrize(("family", "exposure"), SMOOTH)
def test_the_elbo_is_the_sum_over_the_cells_and_pyros(family, exposure):
    case = Case(family, "both", exposure, True, None, "dense")
    y, t, labels = case.draw()
    y, t, labels = y[:40, :30], None if t is None else t[:40, :30], (labels[0][:40], labels[1][:30])
    point = case.fit(y, t, init=labels)
    assert point.converged
    assert np.diff(point.elbo_trace).min() > -1e-3
    assert point.elbo == pytest.approx(summed_elbo(point, y, t), abs=1e-3 * point.n_observed)
    for fit in (point, case.fit(y, t, init=labels, prior="weak")):
        torch.manual_seed(0)
        pair = fit.to_pyro()
        draws = np.array([-TraceEnum_ELBO(max_plate_nesting=2).loss(*pair) for _ in range(30)])
        error = 4 * draws.std() / np.sqrt(len(draws))
        assert abs(draws.mean() - fit.elbo) < error + 1e-3 * fit.n_observed < 8


@pytest.mark.parametrize("prior", PRIORS)
def test_with_one_block_it_is_the_rasch_model(prior):
    rng = np.random.default_rng(0)
    y = 1.0 * (rng.random((800, 15)) < special.expit(rng.normal(0, 1.3, (800, 1)) - np.linspace(-1.5, 2, 15)))
    y[rng.random(y.shape) < 0.2] = np.nan
    probabilities, difficulties = rasch(y)
    fit = pyrobic.fit(y, "bernoulli", (1, 1), margins="both", prior=prior)
    np.testing.assert_allclose(-special.logit(fit.theta[0, 0]) - fit.col_margins, difficulties, atol=0.04)
    np.testing.assert_allclose(fit.predict(*np.indices(y.shape)), probabilities, atol=0.015)


@pytest.mark.parametrize(("family", "noise"), [("gaussian", 1.0), ("bernoulli", None)])
def test_strong_blocks_do_not_hide_how_wide_the_margins_are(family, noise):
    rng = np.random.default_rng(1)
    rows, cols, levels = rng.integers(2, size=400), np.arange(40) % 2, rng.normal(0, 0.8, 400)
    signal = np.where(rows[:, None] == cols, 2.5, -2.5) + levels[:, None]
    y = rng.normal(signal, noise) if noise else rng.random(signal.shape) < special.expit(signal)
    fit = pyrobic.fit(y, family, margins="rows", effort=0.1)
    assert fit.n_classes == (2, 2)
    assert float(fit.record.tables[0].margins[0].prior.distribution().stddev) == pytest.approx(0.8, rel=0.25)


def test_lines_with_few_cells_are_shrunk_as_in_the_additive_model():
    rows, cols, y, _ = ratings(0, 0.0, (500, 150), 8)
    overall, means, _, _ = additive(rows, cols, y, (500, 150))
    cells = np.full((500, 150), np.nan)
    cells[rows, cols] = y
    fit = pyrobic.fit(cells, "gaussian", margins="both", effort=0.1)
    assert fit.n_classes == (1, 1)
    np.testing.assert_allclose(fit.predict(*np.indices(cells.shape)), overall + means[0][:, None] + means[1], atol=0.03)


def test_the_ordinal_estimates_maximise_the_likelihood():
    truth = planted("ordinal", (150, 60))
    fit = pyrobic.fit(truth.y, "ordinal", prior=None, init=(truth.row_labels, truth.col_labels))
    cells = fit.theta[fit.row_labels][:, fit.col_labels].transpose(2, 0, 1)
    counts = np.zeros((3, 2, 5))
    np.add.at(counts, (fit.row_labels[:, None], fit.col_labels, truth.y.astype(int)), 1)

    def loss(values):
        theta, cutpoints = values[:12].reshape(3, 2, 2), np.r_[-np.inf, values[12:], np.inf]
        return -(counts * np.log(np.diff(stats.logistic.cdf(cutpoints, theta[..., :1], theta[..., 1:])))).sum()

    best = optimize.minimize(
        loss, np.r_[fit.theta.ravel(), fit.cutpoints], method="Nelder-Mead", options={"maxfev": 2000}
    )
    assert -log_probability(fit, truth.y, None, cells, 0.0).sum() == pytest.approx(best.fun, abs=0.3)
    np.testing.assert_allclose(fit.cutpoints, CUTPOINTS, atol=0.1)


WORDS = ["never", "seldom", "at times", "often", "always"]


def test_text_takes_its_order_from_levels_or_its_categories_and_never_from_the_alphabet():
    y = planted("ordinal", (40, 12), observed_rate=0.9).y
    text = pd.DataFrame(y).map(lambda code: WORDS[int(code)] if code == code else None)
    ordered = text.astype(pd.CategoricalDtype(WORDS, ordered=True))
    options = {"n_classes": (3, 2), "init": "spectral"}
    numbers = pyrobic.fit(y, "ordinal", **options)
    for fit in (
        pyrobic.fit(text, "ordinal", levels=WORDS, **options),
        pyrobic.fit(ordered, "ordinal", **options),
        pyrobic.fit(ordered, "mixed", **options),
    ):
        assert (fit.family.name, fit.levels) == ("ordinal", WORDS)
        assert fit.elbo == pytest.approx(numbers.elbo)
        np.testing.assert_allclose(fit.classify_rows(text[:5]), numbers.classify_rows(y[:5]), atol=1e-9)
        assert fit.markers()["score"].tolist() == pytest.approx(numbers.markers()["score"].tolist())
        assert fit.impute().isin(WORDS).all(axis=None)
    unordered = text.astype(pd.CategoricalDtype(sorted(WORDS)))
    assert pyrobic.fit(pyrobic.Data(unordered), "mixed", **options).family.name == "categorical"
    for data in (text, unordered):
        with pytest.raises(ValueError, match=r"order of the text .* levels="):
            pyrobic.fit(data, "ordinal")


@pytest.mark.parametrize(
    ("y", "family", "options", "message"),
    [
        ([["a", "b"]], "ordinal", {"levels": ["a", "c"]}, "holds 'b', which levels does not list"),
        ([["a", "b"]], "ordinal", {"levels": ["a", "b", "a"]}, "each level once"),
        ([["a", "b"]], "ordinal", {"levels": "ab"}, "must be a list"),
        ([["a", "b"]], "categorical", {"levels": ["a", "b"]}, "does not name 'ordinal'"),
        ([[2, 2]], "ordinal", {}, "at least two levels"),
        ([[1, 2]], "binomial", {}, "number of trials"),
        ([[1, 2]], "binomial", {"exposure": 2.5}, "whole numbers of trials"),
        ([[1, 4]], "binomial", {"exposure": 3}, "more successes .* column 1 holds 4"),
        ([[1, 0]], "bernoulli", {"margins": "cols", "method": "gibbs"}, "cannot draw the margins"),
    ],
)
def test_bad_input_names_its_cause(y, family, options, message):
    with pytest.raises(ValueError, match=message):
        pyrobic.fit(y, family, **options)


@pytest.mark.parametrize("prior", PRIORS)
def test_a_binomial_cell_is_its_trials_as_bernoulli_cells(prior):
    trials = np.random.default_rng(0).integers(0, 9, (30, 20))
    truth = pyrobic.simulate("binomial", [[0.8, 0.2], [0.3, 0.6]], trials.shape, exposure=trials)
    fit = pyrobic.fit(truth.y, "binomial", (2, 2), exposure=trials, prior=prior)
    assert -TraceEnum_ELBO().loss(*fit.to_pyro()) == pytest.approx(fit.elbo, rel=1e-9)
    n, y = (fit.phi1.T @ cells @ fit.phi2 for cells in (trials, truth.y))
    np.testing.assert_allclose(fit.theta, (y + 1) / (n + 2) if prior else y / n)
    blocks = stats.betabinom.pmf(3, 7, y + 1, n - y + 1) if prior else stats.binom.pmf(3, 7, y / n)
    assert np.exp(fit.log_predictive(0, 0, 3, exposure=7)) == pytest.approx(fit.phi1[0] @ blocks @ fit.phi2[0])


@settings(max_examples=15)
@given(most=st.sampled_from([3, 40, 900, 10**5]), share=st.floats(0, 1), log_r=st.floats(-6, 12))
def test_the_anchors_stand_for_any_count(most, share, log_r):
    y, r, anchors = round(most**share), np.exp(log_r), negative_binomial.anchors_up_to(most)
    weights = torch.cat(negative_binomial.Anchors(anchors).statistics(torch.tensor([y], dtype=torch.float64)))
    found = weights @ negative_binomial.rising(weights.new_tensor(anchors), weights.new_tensor(r))
    assert float(found) == pytest.approx(np.log1p(np.arange(y) / r).sum(), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_overdispersed_counts_with_column_margins_get_their_true_classes(seed):
    rng = np.random.default_rng(seed)
    theta = np.stack([np.where(np.eye(3), 8.0, 2.5), np.full((3, 3), 0.5)], -1)
    truth = pyrobic.simulate(
        "negative_binomial", theta, (1500, 90), col_margins=(b := rng.lognormal(0, 1, 90)), seed=seed
    )
    fit = pyrobic.fit(truth.y, "negative_binomial", margins="cols")
    assert fit.n_classes == (3, 3)
    assert ari(truth.col_labels, fit.col_labels) == 1
    assert np.corrcoef(b, fit.col_margins)[0, 1] > 0.995
    np.testing.assert_allclose(fit.theta[..., 1], 0.5, rtol=0.1)


def test_reverse_keyed_items_join_their_trait():
    rng = np.random.default_rng(0)
    traits, signs = np.repeat(range(3), 6), np.tile([1, 1, 1, -1, -1, -1], 3)
    people = np.array(list(itertools.product([-1.5, 1.5], repeat=3)))[rng.integers(8, size=400)]
    y = np.searchsorted(CUTPOINTS, people[:, traits] * signs + rng.logistic(size=(400, 18)))
    fit = pyrobic.fit(y, "ordinal", (8, 6), effort=0.1)
    assert ari(2 * traits + (signs > 0), fit.col_labels) == ari(traits, fit.col_groups(3)) == 1


def test_the_difficulties_of_a_real_exam_are_those_of_marginal_likelihood():
    y = real("fraction_subtraction").to_numpy(float)
    fit = pyrobic.fit(y, "bernoulli", (1, 1), margins="both")
    found, expected = -fit.col_margins, rasch(y)[1]
    np.testing.assert_allclose(found - found.mean(), expected - expected.mean(), atol=0.05)
