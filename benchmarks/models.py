"""What the models without a closed form, batches and covariates cost, against the nearest conjugate fit.

python -m benchmarks.models [time] [memory]

Both fits get the same data and the true class counts.
"""

import sys
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax
from sklearn.metrics import adjusted_rand_score

import pyrobic
from benchmarks.timing import extra_memory, once, show, timed

SIZES = [((300, 40), (2, 2)), ((1500, 90), (3, 3)), ((3000, 600), (6, 5)), ((10_000, 1000), (6, 5))]

MODELS = {
    # name: the family and its options; the nearest conjugate family and its options
    "bernoulli, margins": ("bernoulli", {"margins": "both"}, "bernoulli", {}),
    "binomial, margins": ("binomial", {"margins": "both"}, "binomial", {}),
    "ordinal": ("ordinal", {}, "categorical", {}),
    "ordinal, margins": ("ordinal", {"margins": "both"}, "categorical", {}),
    "negative binomial, column margins": ("negative_binomial", {"margins": "cols"}, "poisson", {"margins": "cols"}),
    "negative binomial, margins": ("negative_binomial", {"margins": "both"}, "poisson", {"margins": "both"}),
    "poisson, batches": ("poisson", {"margins": "both", "row_batches": True}, "poisson", {"margins": "both"}),
    "bernoulli, covariates": ("bernoulli", {"row_covariates": True}, "bernoulli", {}),
}


def draw(family, options, shape, counts, seed=0):
    """The cells, the options with their values, any exposure, and the true row labels."""
    rng, options, margins = np.random.default_rng(seed), dict(options), options.get("margins")
    x, rows = rng.normal(size=(shape[0], 3)), rng.integers(counts[0], size=shape[0])
    if "row_covariates" in options:
        options["row_covariates"] = x
        rows = rng.multinomial(1, softmax(x @ rng.normal(size=(3, counts[0])), 1)).argmax(1)
    theta = 1.5 * np.eye(*counts) + rng.normal(0, 0.3, counts)
    signal = (theta - theta.mean())[rows][:, rng.integers(counts[1], size=shape[1])]
    signal += rng.normal(0, 0.7 * (margins == "both"), (shape[0], 1)) + rng.normal(0, 0.8 * bool(margins), shape[1])
    if "row_batches" in options:
        options["row_batches"] = rng.integers(4, size=shape[0])
        signal += rng.normal(0, 0.5, (4, shape[1]))[options["row_batches"]]
    trials = rng.integers(1, 12, shape).astype(np.float32) if family == "binomial" else None
    cells = {
        "bernoulli": lambda: rng.random(shape) < expit(signal),
        "binomial": lambda: rng.binomial(trials.astype(int), expit(signal)),
        "ordinal": lambda: np.searchsorted([-2, -0.5, 0.3, 2.2], signal + rng.logistic(size=shape)),
        "poisson": lambda: rng.poisson(np.exp(signal + 1)),
        "negative_binomial": lambda: rng.poisson(np.exp(signal + 1) * rng.gamma(2, 0.5, shape)),
    }
    return cells[family]().astype(np.float32), options, trials, rows


def times():
    lines = []
    for name, (family, given, nearest, its_options) in MODELS.items():
        for shape, counts in SIZES:
            y, options, trials, rows = draw(family, given, shape, counts)
            measure = partial(timed, repeats=3) if y.size < 1e6 else once
            fit, seconds = measure(partial(pyrobic.fit, y, family, counts, exposure=trials, **options))
            _, conjugate = measure(partial(pyrobic.fit, y, nearest, counts, exposure=trials, **its_options))
            found = {"seconds": seconds, "conjugate": conjugate, "ratio": seconds / conjugate}
            lines.append({"model": name, "shape": shape, **found, "row ARI": adjusted_rand_score(rows, fit.row_labels)})
    show("A fit against the nearest conjugate fit", lines)


def memory():
    import dask.array as da

    y = draw("negative_binomial", {"margins": "both"}, (20_000, 2000), (6, 5))[0]
    sparse = sp.csr_array(np.random.default_rng(0).binomial(y.astype(np.int32), 0.1).astype(np.float32))
    forms = {
        "dense": (y, y.nbytes),
        "sparse": (sparse, sparse.data.nbytes + sparse.indices.nbytes),
        "dask": (da.from_array(y, (2500, 2000)), y.nbytes),
    }
    pyrobic.fit(y[:2000], "negative_binomial", (2, 2), margins="both")  # loads the libraries
    lines = [
        {"storage": name, "input, MB": size / 1e6}
        | {
            family: extra_memory(partial(pyrobic.fit, data, family, (6, 5), margins="both")) / size
            for family in ("negative_binomial", "poisson")
        }
        for name, (data, size) in forms.items()
    ]
    show("Further memory over the input's", lines)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("time", "memory"):
        {"time": times, "memory": memory}[name]()
