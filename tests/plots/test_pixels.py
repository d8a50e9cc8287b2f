import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import pyrobic
from pyrobic.data import dense, sparse
from pyrobic.plots.pixels import Pixels, make_bands
from tests.helpers import planted

SHAPE = (40, 30)


def listed(y):
    rows, cols = np.nonzero(~np.isnan(y))
    return sp.coo_array((y[rows, cols], (rows, cols)), y.shape)


def chunked(y):
    return pytest.importorskip("dask.array").from_array(y, (17, 12))


STORES = {
    "dense": lambda y: pyrobic.Data(y),
    "fortran": lambda y: pyrobic.Data(np.asfortranarray(y)),
    "zeros unlisted": lambda y: pyrobic.Data(sp.csr_array(y)),
    "missing unlisted": lambda y: pyrobic.Data(listed(y), unlisted="missing"),
    "dask": lambda y: pyrobic.Data(chunked(y)),
}


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(dense, "PIECE_CELLS", 500)
    monkeypatch.setattr(sparse, "PIECE_ENTRIES", 500)


def quick(data, truth, family, **options):
    return pyrobic.fit(data, family, init=(truth.row_labels, truth.col_labels), max_iter=0, **options)


def by_loops(pixels, summarise, *matrices):
    rows, cols = (
        [bands.order[a:b] for a, b in zip(bands.edges, bands.edges[1:], strict=False)] for bands in pixels.bands
    )
    image = np.full((len(rows), len(cols)), np.nan)
    for i, j in np.ndindex(image.shape):
        parts = [np.broadcast_to(matrix, SHAPE)[np.ix_(rows[i], cols[j])] for matrix in matrices]
        if (seen := ~np.isnan(parts[0])).any():
            image[i, j] = summarise(*(part[seen] for part in parts))
    return image


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("observed", [1.0, 0.4])
@pytest.mark.parametrize("exposure_shape", [None, (40, 1), SHAPE])
def test_a_pixel_of_counts_is_their_sum_over_their_exposure(store, observed, exposure_shape):
    truth = planted("poisson", SHAPE, observed_rate=observed)
    t = exposure_shape and np.random.default_rng(0).uniform(0.5, 2, exposure_shape)
    fit = quick(STORES[store](truth.y), truth, "poisson", exposure=t, margins="both")
    pixels, t = Pixels(fit.parts[0], 20), 1.0 if t is None else t
    for adjusted, weights in ((False, t), (True, t * np.outer(fit.row_margins, fit.col_margins))):
        expected = by_loops(pixels, lambda y, t: y.sum() / t.sum(), truth.y, weights)
        assert np.isnan(expected).any() == (observed < 1)
        np.testing.assert_allclose(pixels.means(adjusted), expected)


@pytest.mark.parametrize("store", STORES)
def test_offsets_are_subtracted(store):
    truth = planted("gaussian", SHAPE, observed_rate=0.5)
    y = truth.y.round()
    fit = quick(STORES[store](y), truth, "gaussian", margins="both")
    pixels, residuals = Pixels(fit.parts[0], 12), y - fit.row_margins[:, None] - fit.col_margins
    np.testing.assert_allclose(pixels.means(True), by_loops(pixels, np.mean, residuals), atol=1e-12)


@pytest.mark.parametrize("store", STORES)
def test_a_pixel_of_levels_is_the_most_common(store):
    truth = planted("categorical", SHAPE, observed_rate=0.4)
    pixels = Pixels(quick(STORES[store](5 * truth.y - 5), truth, "categorical").parts[0], 20)
    expected = by_loops(pixels, lambda y: np.bincount(y.astype(int)).argmax(), truth.y)
    np.testing.assert_array_equal(pixels.commonest(), expected)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60), st.integers(1, 70))
def test_bands_cover_the_lines_and_never_straddle_classes(labels, most):
    labels = np.array(labels)
    bands = make_bands(labels, most)
    assert bands.order.tolist() == sorted(range(len(labels)), key=lambda line: labels[line])
    assert bands.size <= most + len(set(labels))
    assert most < len(labels) or not bands.merged
    assert [len(set(labels[bands.of_line == band])) for band in range(bands.size)] == [1] * bands.size


def test_a_huge_sparse_matrix_is_never_made_dense(monkeypatch):
    monkeypatch.undo()
    rng, shape = np.random.default_rng(0), (100_000, 20_000)
    y = sp.coo_array((np.ones(200_000), tuple(rng.integers(0, n, 200_000) for n in shape)), shape)
    fit = pyrobic.fit(y, "poisson", init=tuple(np.arange(n) % 2 for n in shape), max_iter=0)
    tracemalloc.start()
    pixels = Pixels(fit.parts[0], None)
    means, peak = pixels.means(False), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert (means * np.outer(*(np.diff(bands.edges) for bands in pixels.bands))).sum() == pytest.approx(200_000)
