"""Planted problems, drawn with NumPy alone so that they owe nothing to the code under test."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

FAMILIES = ("bernoulli", "poisson", "poisson_process", "categorical", "gaussian", "negative_binomial")


class Planted(NamedTuple):
    y: object
    labels: tuple
    theta: np.ndarray
    exposure: object = None


def draw_labels(rng, size, count, ratio):
    """Labels in random order, with class sizes that fall geometrically by `ratio` from largest to smallest."""
    shares = float(ratio) ** -(np.arange(count) / max(count - 1, 1))
    return rng.permutation(np.searchsorted(np.cumsum(shares) / shares.sum(), (np.arange(size) + 0.5) / size))


def dense(family, shape, counts, low, high, ratio=1, missing=0.0, seed=0):
    """A float32 matrix whose blocks have probabilities, rates or means uniform from `low` to `high`."""
    rng = np.random.default_rng(seed)
    rows, cols = (draw_labels(rng, size, count, ratio) for size, count in zip(shape, counts, strict=True))
    theta = rng.uniform(low, high, (*counts, 4) if family == "categorical" else counts)
    spread = rng.uniform(0.8, 1.25, counts)
    exposure = rng.uniform(0.5, 1.5, shape) if family == "poisson_process" else None
    y = np.empty(shape, np.float32)
    for part in np.array_split(np.arange(shape[0]), max(1, y.size >> 22)):
        mean = theta[rows[part]][:, cols]
        if family == "bernoulli":
            block = rng.random(mean.shape) < mean
        elif family == "categorical":
            block = (rng.random((*mean.shape[:2], 1)) * mean.sum(-1, keepdims=True) > mean.cumsum(-1)).sum(-1)
        elif family == "gaussian":
            block = rng.normal(mean, spread[rows[part]][:, cols])
        elif family == "negative_binomial":
            size = 3 * spread[rows[part]][:, cols]
            block = rng.negative_binomial(size, size / (size + mean))
        else:
            block = rng.poisson(mean if exposure is None else mean * exposure[part])
        y[part] = np.where(rng.random(block.shape) < missing, np.nan, block) if missing else block
    return Planted(y, (rows, cols), theta, exposure)


def sparse(shape, counts, low, high, ratio=1, seed=0):
    """A Bernoulli CSR matrix, drawn without ever being dense."""
    rng = np.random.default_rng(seed)
    rows, cols = (draw_labels(rng, size, count, ratio) for size, count in zip(shape, counts, strict=True))
    theta = rng.uniform(low, high, counts)
    parts = []
    for part in np.array_split(rows, max(1, int(shape[0] * shape[1] * high) >> 22)):
        # Cells that are 1 with probability `high`, thinned to each block's own.
        cells = len(part) * shape[1]
        positions = np.cumsum(rng.geometric(high, int(cells * high + 6 * (cells * high) ** 0.5) + 10)) - 1
        i, j = np.divmod(positions[positions < cells], shape[1])
        kept = rng.random(len(i)) * high < theta[part[i], cols[j]]
        index = (i[kept].astype(np.int32), j[kept].astype(np.int32))
        parts.append(sp.csr_array((np.ones(kept.sum(), np.float32), index), (len(part), shape[1])))
    return Planted(sp.vstack(parts, format="csr"), (rows, cols), theta)


def random_problem(family, seed):
    """A problem of random shape, counts, class sizes, signal and missing share. Returns it with its counts."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    counts = (int(rng.integers(2, 13)), int(rng.integers(2, 11)))
    shape = tuple(int(rng.integers(max(100, 30 * count), 901)) for count in counts)
    signal = rng.uniform(0.2, 0.4)
    low, high = {"bernoulli": (0.5 - signal, 0.5 + signal), "gaussian": (-2 * signal, 2 * signal)}.get(
        family, (2 - 4 * signal, 2 + 4 * signal)
    )
    ratio, missing = rng.choice([1, 3, 10]), rng.choice([0.0, 0.3, 0.7])
    return dense(family, shape, counts, low, high, ratio, missing, rng.integers(2**32)), counts
