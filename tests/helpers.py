"""Small planted problems, and the real data sets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from sklearn.metrics import adjusted_rand_score as ari

import pyrobic

__all__ = ["ari"]

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"

_RATES = [[6.0, 1.0], [1.0, 5.0], [0.3, 0.3]]
THETAS = {
    "bernoulli": [[0.9, 0.15], [0.15, 0.85], [0.1, 0.1]],
    "poisson": _RATES,
    "poisson_process": _RATES,
    "categorical": [
        [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]],
        [[0.1, 0.1, 0.8], [0.8, 0.1, 0.1]],
        [[0.1, 0.8, 0.1], [0.1, 0.1, 0.8]],
    ],
    "gaussian": [[[0, 1], [3, 1]], [[3, 0.5], [0, 1.5]], [[-2, 1], [-2, 1]]],
    "negative_binomial": [[[12, 0.3], [1, 0.5]], [[1, 0.2], [9, 0.4]], [[0.3, 0.3], [0.3, 0.3]]],
    "ordinal": [[[2.5, 1], [-2.5, 1]], [[-2.5, 0.7], [2.5, 1.4]], [[0, 1], [0, 1]]],
}
"""Well-separated blocks, 3 x 2, for every family that needs no exposure."""

CUTPOINTS = [-1.5, -0.3, 0.2, 1.6]

CONJUGATE = [family for family in THETAS if family not in ("negative_binomial", "ordinal")]
PRIORS = ["weak", None]


def planted(family, shape=(60, 50), **options):
    return simulate(family, THETAS[family], shape, **options)


def simulate(family, theta, shape, **options):
    return pyrobic.simulate(family, theta, shape, **({"cutpoints": CUTPOINTS} if family == "ordinal" else {}) | options)


def shared(*parts):
    """The path of a real data file. The test is skipped if the data are not there."""
    if not SHARED.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return SHARED.joinpath(*parts)


def real(name, file="matrix.csv"):
    return pd.read_csv(shared(name, file), index_col=0)


def truth(name):
    return np.asarray(real(name, "row_truth.csv")["label"])


def classic3():
    return scipy.io.mmread(shared("classic3", "matrix.mtx.gz"), spmatrix=False).tocsr()
