"""CAVI against stochastic VI.

python -m benchmarks.methods [DATA_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import scipy.io
from pyro.infer import SVI, TraceEnum_ELBO
from sklearn.metrics import adjusted_rand_score as ari

import pyrobic
from benchmarks import planted
from benchmarks.timing import extra_memory, once, show, timed


def recovery():
    problem, rng = planted.dense("bernoulli", (3000, 1500), (6, 5), 0.2, 0.8, seed=3001), np.random.default_rng(0)
    start = [np.where(rng.random(len(z)) < 0.5, rng.integers(z.max() + 1, size=len(z)), z) for z in problem.labels]
    found = []
    memory = extra_memory(
        lambda: found.extend(once(lambda: pyrobic.fit(problem.y, "bernoulli", method="svi", init=start)))
    )
    fit, seconds = found
    quality = {"row ARI": ari(problem.labels[0], fit.row_labels), "col ARI": ari(problem.labels[1], fit.col_labels)}
    show("SVI on 3000 x 1500, half the labels random", [{"seconds": seconds, "extra GB": memory / 1e9} | quality])


def losses():
    y = planted.dense("bernoulli", (2000, 1000), (6, 5), 0.2, 0.8, seed=3000).y
    pair = pyrobic.fit(y, "bernoulli", (6, 5), init="dirichlet", max_iter=0).to_pyro()
    factored, enumerated = (
        timed(SVI(*pair, pyro.optim.Adam({"lr": 0.01}), loss).step, repeats)[1]
        for loss, repeats in ((pyrobic.FactoredELBO(), 21), (TraceEnum_ELBO(max_plate_nesting=2), 1))
    )
    show(
        "Seconds in a step, 2000 x 1000",
        [{"factored": factored, "enumerated": enumerated, "ratio": enumerated / factored}],
    )


def races(folder=None):
    cases = {
        "clear 500 x 400": (
            planted.dense("bernoulli", (500, 400), (4, 3), 0.2, 0.8, seed=3002).y,
            "bernoulli",
            (4, 3),
            {},
        ),
        "weak 1000 x 800": (
            planted.dense("bernoulli", (1000, 800), (8, 6), 0.42, 0.58, 5, seed=3003).y,
            "bernoulli",
            (8, 6),
            {},
        ),
        "sparse 20,000 x 5000": (
            planted.sparse((20_000, 5000), (5, 4), 0.001, 0.02, 2, 3004).y,
            "bernoulli",
            (5, 4),
            {},
        ),
    }
    if folder:
        for name, family, counts in [("house_votes84", "bernoulli", (4, 4)), ("bfi", "categorical", (5, 5))]:
            cases[name] = (pd.read_csv(Path(folder, name, "matrix.csv"), index_col=0), family, counts, {})
        cases["classic3"] = (
            scipy.io.mmread(Path(folder, "classic3", "matrix.mtx.gz")),
            "poisson",
            (3, 6),
            {"margins": "both"},
        )
    rows = []
    for name, (y, family, counts, options) in cases.items():
        table = (race := pyrobic.compare(y, family, counts, seeds=3, **options)).table
        for method, runs in table.groupby("method", sort=False):
            medians = runs[["seconds", "passes_to_best", "passes", "gap"]].median().to_dict()
            medians["most below CAVI"] = (table["elbo"][table["method"] == "cavi"].to_numpy() - runs["elbo"]).max()
            rows.append({"data": name, "method": method} | medians | {"tolerance": race.tolerance})
    show("Medians over three starts", rows)


if __name__ == "__main__":
    recovery()
    losses()
    races(*sys.argv[1:])
