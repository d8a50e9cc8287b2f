"""Held-out log loss on exams, a questionnaire and ratings, with a baseline that is fitted to the same cells.

python -m benchmarks.prediction DATA_FOLDER [exams] [questionnaire] [ratings] [--splits N] [--seed S]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp, ndtr, softmax
from sklearn.metrics import adjusted_rand_score

import pyrobic
from benchmarks.timing import show

EXAMS = ("fraction_subtraction", "timss2011_aut")
HELD_OUT = 0.1
NODES = 61
"""Of the quadrature over a person's ability."""


def rasch(y):
    """A Rasch model with normal abilities, by marginal likelihood: each cell's probability of 1; the difficulties."""
    right, wrong = (y == 1).astype(float), (y == 0).astype(float)
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)

    def joint(parameters):
        logits = parameters[0] * nodes - parameters[1:, None]  # (items, nodes)
        return logits, right @ log_expit(logits) + wrong @ log_expit(-logits) + np.log(weights / weights.sum())

    def loss(parameters):
        logits, log_joint = joint(parameters)
        posterior = softmax(log_joint, 1)
        residual = right.T @ posterior - (right + wrong).T @ posterior * expit(logits)
        return -logsumexp(log_joint, 1).sum(), np.append(-(residual @ nodes).sum(), residual.sum(1))

    best = minimize(loss, np.append(1.0, np.zeros(y.shape[1])), jac=True, method="L-BFGS-B")
    logits, log_joint = joint(best.x)
    return softmax(log_joint, 1) @ expit(logits).T, best.x[1:]


def additive(rows, cols, y, shape, rounds=40):
    """The additive model with normal row and column effects, whose three variances are learnt by EM.

    Returns the overall mean, each side's means and variances, and the variance of the noise.
    """
    lines, means, variances = (rows, cols), [np.zeros(n) for n in shape], [np.zeros(n) for n in shape]
    widths, noise = [y.var(), y.var()], y.var()
    for _ in range(rounds):
        overall = (y - means[0][rows] - means[1][cols]).mean()
        for side, size in enumerate(shape):
            rest = y - overall - means[1 - side][lines[1 - side]]
            variances[side] = 1 / (np.bincount(lines[side], minlength=size) / noise + 1 / widths[side])
            means[side] = variances[side] * np.bincount(lines[side], rest, size) / noise
            widths[side] = (means[side] ** 2 + variances[side]).mean()
        noise = ((y - overall - means[0][rows] - means[1][cols]) ** 2 + variances[0][rows] + variances[1][cols]).mean()
    return overall, means, variances, noise


def ratings(seed, blocks, shape=(3000, 1000), in_row=25):
    """Cells with additive effects and blocks of this size: their lines, a measurement, and that as 1 to 5 stars."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(shape[0]), in_row)
    cols = np.concatenate([rng.choice(shape[1], in_row, replace=False) for _ in range(shape[0])])
    pattern = (
        blocks * rng.normal(size=(4, 4))[rng.integers(4, size=shape[0])[rows], rng.integers(4, size=shape[1])[cols]]
    )
    effects = rng.normal(0, 0.45, shape[0])[rows] + rng.normal(0, 0.5, shape[1])[cols]
    y = 3.5 + effects + pattern + rng.normal(0, 0.85, len(rows))
    return rows, cols, y, y.round().clip(1, 5)


def split(y, seed):
    """The matrix without some cells, and those cells' rows, columns and values."""
    observed = np.argwhere(~np.isnan(y))
    rows, cols = np.random.default_rng(seed).permutation(observed)[: round(HELD_OUT * len(observed))].T
    training = y.copy()
    training[rows, cols] = np.nan
    return training, (rows, cols, y[rows, cols])


def loss(fit, held_out):
    return -fit.log_predictive(*held_out, by="position").mean()


def matrix(folder, name, file="matrix.csv"):
    return pd.read_csv(folder / name / file, index_col=0)


def on_exams(folder, seed):
    for exam in EXAMS:
        training, (rows, cols, y) = split(matrix(folder, exam).to_numpy(float), seed)
        ones = rasch(training)[0][rows, cols]
        plain, both = (pyrobic.fit(training, "bernoulli", margins=own, seed=seed) for own in (None, "both"))
        yield {
            "data": exam,
            "rasch": -np.log(np.where(y == 1, ones, 1 - ones)).mean(),
            "no margins": loss(plain, (rows, cols, y)),
            "both margins": loss(both, (rows, cols, y)),
            "their column classes": both.n_classes[1],
        }


def on_questionnaire(folder, seed):
    training, held_out = split(matrix(folder, "bfi").to_numpy(float), seed)
    traits = matrix(folder, "bfi", "col_truth.csv").iloc[:, 0]
    for family, margins in (("categorical", None), ("ordinal", None), ("ordinal", "cols"), ("ordinal", "both")):
        fit = pyrobic.fit(training, family, margins=margins, seed=seed)
        yield {
            "data": f"bfi, {family}, margins={margins}",
            "log loss": loss(fit, held_out),
            "ARI, suggested groups": adjusted_rand_score(traits, fit.col_groups()),
            "ARI, 5 groups": adjusted_rand_score(traits, fit.col_groups(5)),
        }


def on_ratings(folder, seed):
    for blocks in (0.0, 0.15, 0.3):
        rows, cols, measured, stars = ratings(seed, blocks)
        held = np.random.default_rng(seed).random(len(rows)) < HELD_OUT
        for family, y in (("gaussian", measured), ("ordinal", stars)):
            training = sp.coo_array((y[~held], (rows[~held], cols[~held])), (rows.max() + 1, cols.max() + 1))
            overall, means, variances, noise = additive(rows[~held], cols[~held], y[~held], training.shape)
            i, j, value = held_out = rows[held], cols[held], y[held]
            mean, sd = overall + means[0][i] + means[1][j], np.sqrt(noise + variances[0][i] + variances[1][j])
            if family == "gaussian":
                baseline = ((value - mean) ** 2 / sd**2 / 2 + np.log(sd * np.sqrt(2 * np.pi))).mean()
            else:  # the first and the last level take the tails
                low, high = np.where(value == 1, -np.inf, value - 0.5), np.where(value == 5, np.inf, value + 0.5)
                baseline = -np.log(ndtr((high - mean) / sd) - ndtr((low - mean) / sd)).mean()
            fit = pyrobic.fit(training, family, margins="both", unlisted="missing", seed=seed)
            yield {"data": f"{family}, blocks of sd {blocks}", "additive": baseline, "pyrobic": loss(fit, held_out)}


COMPARISONS = {"exams": on_exams, "questionnaire": on_questionnaire, "ratings": on_ratings}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds bfi, {' and '.join(EXAMS)}, each with a matrix.csv")
    parser.add_argument("which", nargs="*", default=list(COMPARISONS))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--seed", type=int, default=10_000, help="the first seed")
    arguments = parser.parse_args()
    for name in arguments.which:
        seeds = range(arguments.seed, arguments.seed + arguments.splits)
        table = pd.DataFrame([line for seed in seeds for line in COMPARISONS[name](arguments.folder, seed)])
        means = table.groupby("data", sort=False).mean().map("{:.4f}".format)
        show(f"{name}: means of {arguments.splits} splits", means.reset_index())


if __name__ == "__main__":
    main()
