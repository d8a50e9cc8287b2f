"""Planted problems of many kinds of structure, drawn with NumPy alone.

A kind gives labels, and a signal from 0 to 1 for each block. A family turns that into cells.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.planted import draw_labels

FAMILIES = ("bernoulli", "poisson", "categorical", "gaussian")


def _even(rng, shape, signal, ratio=1):
    return [draw_labels(rng, size, count, ratio) for size, count in zip(shape, signal.shape, strict=True)], signal


def uniform(rng, scale):
    return _even(rng, (300 * scale, 200 * scale), rng.random(rng.integers(2, 10, 2)), 3)


def diagonal(rng, scale):
    count = int(rng.choice([5, 10, 20] if scale == 1 else [20, 40, 80]))
    return _even(rng, (count * 25,) * 2, np.eye(count))


def nested(rng, scale):
    """Three levels of halves, each of which matters less than the one above."""
    signal = sum(
        weight * np.kron(np.eye(2**level), np.ones((8 >> level,) * 2))
        for level, weight in enumerate([0, 0.4, 0.3, 0.3])
    )
    return _even(rng, (400 * scale, 400 * scale), signal)


def few_informative(rng, scale):
    count, n_cols = int(rng.integers(2, 5)), 500 * scale
    cols = rng.permutation(np.r_[np.repeat(np.arange(count), 8), np.full(n_cols - 8 * count, count)])
    return [draw_labels(rng, 300 * scale, count, 1), cols], np.c_[np.eye(count), np.full(count, 0.3)]


def unequal(rng, scale):
    return _even(rng, (600 * scale, 400 * scale), rng.random((6, 5)), 100)


def tall(rng, scale):
    return _even(rng, (3000 * scale**2, 30), rng.random((rng.integers(2, 6), 3)), 3)


def wide(rng, scale):
    labels, signal = tall(rng, scale)
    return labels[::-1], signal.T


def spread(rng, scale):
    """For Gaussian cells the signal is the standard deviation, and all means are equal."""
    return _even(rng, (200 * scale, 150 * scale), rng.random((4, 3)), 2)


def rare(rng, scale):
    """A patch of 10 columns and 1% or 0.2% of the rows, inside one of 2 x 2 blocks."""
    n_rows, n_cols, n_rare = (2000, 200, 20) if scale == 1 else (20_000, 500, 40)
    rows, cols = np.arange(n_rows) % 2, np.arange(n_cols) % 2
    rows[: 2 * n_rare : 2], cols[:20:2] = 2, 2
    return [rng.permutation(rows), rng.permutation(cols)], np.array([[0, 0.25, 0], [0.25, 0, 0.25], [0, 0.25, 1]])


def banded(rng, scale):
    count = int(rng.integers(6, 16)) * min(scale, 2)
    return _even(rng, (count * 30,) * 2, 1.0 * (abs(np.subtract.outer(*[np.arange(count)] * 2)) <= 1))


def staircase(rng, scale):
    return _even(rng, (300 * scale, 300 * scale), np.tri(int(rng.integers(4, 12))), 2)


def overlapping(rng, scale):
    """Biclusters that overlap, so that each combination of them is a class."""
    members = np.array(list(itertools.product([0, 1], repeat=3)))
    return _even(rng, (400 * scale, 300 * scale), (members @ members.T).clip(0, 1).astype(float), 3)


def lopsided(rng, scale):
    """Many row classes, which three column classes tell apart."""
    return _even(rng, (500 * scale, 300 * scale), np.array(list(itertools.product([0, 0.5, 1], repeat=3)))[1:-1])


KINDS = [uniform, diagonal, nested, few_informative, unequal, tall, wide, spread, rare]
UNSEEN = [banded, staircase, overlapping, lopsided]
"""Kinds that the search was not tuned on."""


class Problem(NamedTuple):
    y: object
    family: str
    margins: str | None
    labels: tuple


def draw(kind, number, scale=1):
    """Problem ``number`` of a kind. Consecutive numbers go through the families; the other options are at random."""
    rng = np.random.default_rng([number, scale, len(kind.__name__)])
    family = "gaussian" if kind is spread else FAMILIES[number % len(FAMILIES)]
    (rows, cols), signal = kind(rng, scale)
    x = signal.astype(np.float32)[rows][:, cols]
    margins = "both" if family in ("poisson", "gaussian") and rng.random() < 0.5 else None
    level = (rng.normal(0, 0.4, (len(rows), 1)) + rng.normal(0, 0.4, len(cols))) * bool(margins)
    if family == "bernoulli":
        y = rng.random(x.shape) < 0.1 + 0.8 * x
    elif family == "poisson":
        y = rng.poisson((0.3 + 3 * x) * np.exp(level))
    elif family == "categorical":
        y = np.where(rng.random(x.shape) < 0.1 + 0.8 * x, 2, rng.random(x.shape) < 0.4)
    else:
        y = rng.normal(level, 0.5 + 1.5 * x) if kind is spread else rng.normal(2.5 * x + level)
    y = np.where(rng.random(x.shape) < rng.choice([0, 0.2]), np.nan, y).astype(np.float32)
    return Problem(sp.csr_array(y) if family != "gaussian" and rng.random() < 0.4 else y, family, margins, (rows, cols))
