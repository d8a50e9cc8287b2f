"""Leave-one-out, Gibbs chains and ensembles on real data.

python -m benchmarks.workflow (loo | mixing | ensemble | cores) DATA_FOLDER
"""

import sys
import warnings

import numpy as np

import pyrobic
from benchmarks.diagnosis import REAL, load
from benchmarks.timing import once, show
from pyrobic.inference.mixing import mixing as measured

BINARY = ["house_votes84", "fraction_subtraction", "fungus_tree"]


def loo(folder):
    import arviz

    cases = {name: (load(folder, name), REAL[name]) for name in [*BINARY, "heart", "srbct", "cstr", "memmott1999"]}
    cases["house_votes84, transposed"] = cases["house_votes84"][0].T, REAL["house_votes84"]
    cases["fraction_subtraction, margins"] = (
        cases["fraction_subtraction"][0],
        {"family": "bernoulli", "margins": "both"},
    )
    rows = []
    for name, (y, options) in cases.items():
        found = arviz.loo(pyrobic.fit(y, **options).to_arviz(), pointwise=True)
        rows.append({"data": name, "shape": y.shape, "% with k above 0.7": 100 * float((found.pareto_k > 0.7).mean())})
    show("Default fits", rows)


def mixing(folder):
    rows = []
    for name in BINARY:
        for options in ({}, {"n_classes": (3, 3), "init": "dirichlet"}):
            fit = pyrobic.fit(load(folder, name), "bernoulli", method="gibbs", **options)
            r_hat, size = measured(fit.record.tables, fit.record.outcome.draws)
            together = (fit.draws["z2"][..., None] == fit.draws["z2"][..., None, :]).mean(1)
            row = {"data": name, "start": fit.start, "classes": fit.n_classes, "R-hat": r_hat, "effective size": size}
            rows.append(row | {"columns' co-membership, most between chains": np.ptp(together, axis=0).max()})
    show("Four chains of 500 draws", rows)


def ensemble(folder):
    y = load(folder, "bfi").to_numpy(float)
    observed, rows = np.argwhere(~np.isnan(y)), []
    i, j = np.random.default_rng(0).permutation(observed)[: len(observed) // 10].T
    training = y.copy()
    training[i, j] = np.nan
    for family, margins in (("categorical", None), ("ordinal", "both")):
        runs = pyrobic.ensemble(training, family, runs=5, margins=margins)
        *single, averaged = (-one.log_predictive(i, j, y[i, j]).mean() for one in (*runs.fits, runs))
        rows.append({"family": family, "one run": np.mean(single), "best run": min(single), "averaged": averaged})
    show("Log loss on a tenth of bfi's cells, held out", rows)


def cores(folder):
    rows = []
    for name in ("fungus_tree", "bfi", "classic3"):
        y, options = load(folder, name), REAL[name]
        pyrobic.fit(y, effort=0.1, **options)  # loads the code
        _, alone = once(lambda: [pyrobic.fit(y, seed=seed, **options) for seed in range(8)])  # noqa: B023
        _, together = once(lambda: pyrobic.ensemble(y, **options))  # noqa: B023
        rows.append({"data": name, "eight fits, s": alone, "ensemble / those": together / alone})
    show("Wall-clock time", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"loo": loo, "mixing": mixing, "ensemble": ensemble, "cores": cores}[sys.argv[1]](sys.argv[2])
