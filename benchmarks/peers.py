"""The default fit against other tools, on planted problems.

    pip install sparsebm clustering-geodata-cubes
    python -m benchmarks.peers [--cap SECONDS] [--problems ABCDE] [--no-peers]

Each peer runs once, in a process of its own, with its imports untimed. A run that reaches the cap gives a lower bound.
"""

import argparse
import multiprocessing
import os
import tempfile

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

import pyrobic
from benchmarks import planted
from benchmarks.timing import once, show, timed

# Family, counts, and the problem for a seed. E is fitted without its counts.
PROBLEMS = {
    "A": ("bernoulli", (3, 3), lambda seed: planted.dense("bernoulli", (500, 500), (3, 3), 0.2, 0.8, 1, seed=seed)),
    "B": (
        "bernoulli",
        (12, 10),
        lambda seed: planted.dense("bernoulli", (1000, 800), (12, 10), 0.3, 0.7, 10, seed=seed),
    ),
    "C": ("bernoulli", (5, 4), lambda seed: planted.sparse((20_000, 10_000), (5, 4), 0.001, 0.02, 2, seed)),
    "D": ("poisson", (5, 4), lambda seed: planted.dense("poisson", (1000, 500), (5, 4), 1, 3, 3, seed=seed)),
    "E": ("bernoulli", (5, 4), lambda seed: planted.dense("bernoulli", (400, 300), (5, 4), 0.2, 0.8, 2, seed=seed)),
}
SEEDS = range(1000, 1009)


def sparsebm(y, counts):
    from sparsebm import LBM

    def run():
        model = LBM(*counts, verbosity=0)
        model.fit(sp.csr_matrix(y))
        return model.row_labels, model.column_labels

    return run


def spectral(y, counts):
    from sklearn.cluster import SpectralBiclustering

    def run():
        model = SpectralBiclustering(counts, random_state=0).fit(y)
        return model.row_labels_, model.column_labels_

    SpectralBiclustering(2, random_state=0).fit(np.random.default_rng(0).random((20, 20)))
    return run


def geodata_cubes(y, counts):
    from cgc.coclustering import Coclustering

    def run():
        found = Coclustering(y, *counts, max_iterations=100, nruns=10).run_with_threads(nthreads=2)
        return found.row_clusters, found.col_clusters

    return run


def applies(peer, family, y):
    if peer is sparsebm:  # it fits only Bernoulli data, and breaks above a density of 0.5
        return family == "bernoulli" and y.mean() <= 0.5
    return peer is spectral or not sp.issparse(y)


def _child(peer, y, counts, pipe, folder):
    os.chdir(folder)  # importing sparsebm starts a log in the working folder
    run = peer(y, counts)
    pipe.send("ready")
    pipe.send(once(run))


def run_capped(peer, y, counts, cap):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=_child, args=(peer, y, counts, theirs, folder))
        process.start()
        theirs.close()
        try:
            ours.recv()
            return ours.recv() if ours.poll(cap) else (None, cap)
        finally:
            process.kill()
            process.join()


def ari(problem, labels):
    return np.mean([adjusted_rand_score(*pair) for pair in zip(problem.labels, labels, strict=True)])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--cap", type=float, default=30)
    parser.add_argument("--problems", default="ABCDE")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    own, others = [], []
    for name in arguments.problems:
        family, counts, make = PROBLEMS[name]
        runs, left = [], [] if arguments.no_peers else [sparsebm, spectral, geodata_cubes]
        for seed in SEEDS:
            problem = make(seed)
            fit, seconds = timed(lambda: pyrobic.fit(problem.y, family, None if name == "E" else counts), 3)  # noqa: B023
            best = pyrobic.fit(problem.y, family, init=problem.labels)
            quality = ari(problem, (fit.row_labels, fit.col_labels))
            runs.append((seconds, quality, fit.elbo > best.elbo - 1))
            for peer in [
                peer for peer in left if applies(peer, family, problem.y)
            ]:  # each on the first seed it can fit
                left.remove(peer)
                labels, theirs = run_capped(peer, problem.y, counts, arguments.cap)
                row = {"problem": name, "peer": peer.__name__, "seconds": theirs, "capped": labels is None}
                row |= {
                    "times slower": theirs / seconds,
                    "its ARI": labels and ari(problem, labels),
                    "our ARI": quality,
                }
                others.append(row)
        seconds, quality, optimal = np.array(runs).T
        own.append(
            {"problem": name, "median seconds": np.median(seconds), "slowest": seconds.max()}
            | {"mean ARI": quality.mean(), "at the optimum": f"{optimal.sum():.0f} of {len(runs)}"}
        )
    show("pyrobic.fit", own)
    show("Peers, on the same matrix", others)


if __name__ == "__main__":
    main()
