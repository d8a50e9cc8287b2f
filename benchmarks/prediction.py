"""Held-out log loss on two exams, against a Rasch model that is fitted to the same cells.

python benchmarks/prediction.py DATA_FOLDER [--splits N] [--seed S]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp, softmax

import pyrobic

EXAMS = ("fraction_subtraction", "timss2011_aut")
HELD_OUT = 0.1
NODES = 61
"""Of the quadrature over a person's ability."""


def rasch(y):
    """Each cell's predictive probability of 1 under a Rasch model with normal abilities, by marginal likelihood."""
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
    return softmax(log_joint, 1) @ expit(logits).T


def held_out_losses(y, seed):
    """The log losses of pyrobic and of the Rasch model on one split, and the class counts that pyrobic chose."""
    observed = np.argwhere(~np.isnan(y))
    rows, cols = np.random.default_rng(seed).permutation(observed)[: round(HELD_OUT * len(observed))].T
    training = y.copy()
    training[rows, cols] = np.nan
    fit = pyrobic.fit(training, "bernoulli", seed=seed)
    ones = rasch(training)[rows, cols]
    return {
        "pyrobic": -fit.log_predictive(rows, cols, y[rows, cols], by="position").mean(),
        "rasch": -np.log(np.where(y[rows, cols] == 1, ones, 1 - ones)).mean(),
        "n_classes": fit.n_classes,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {' and '.join(EXAMS)}, each with a matrix.csv")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--seed", type=int, default=10_000, help="the first seed")
    arguments = parser.parse_args()
    for exam in EXAMS:
        y = pd.read_csv(arguments.folder / exam / "matrix.csv", index_col=0).to_numpy(float)
        table = pd.DataFrame([held_out_losses(y, arguments.seed + split) for split in range(arguments.splits)])
        means = ", ".join(f"{name} {table[name].mean():.4f}" for name in ("pyrobic", "rasch"))
        print(f"\n{exam}: {means}\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
