"""The cost of a fit in matrix products with the same data, and how it grows.

python -m benchmarks.machine [sweep] [dense] [sparse] [huge] [growth] [gpu]
"""

import sys
from functools import partial

import numpy as np
import torch
from sklearn.metrics import adjusted_rand_score

import pyrobic
from benchmarks import planted
from benchmarks.timing import extra_memory, once, show, timed

RANGES = {"bernoulli": (0.2, 0.8), "poisson": (1, 3), "gaussian": (-1, 1)}


def product_seconds(y, count, repeats=5):
    phi = np.random.default_rng(0).dirichlet(np.ones(count), y.shape[1]).astype(np.float32)
    return timed(lambda: y @ phi, repeats)[1]


def quality(problem, fit):
    pairs = zip(problem.labels, (fit.row_labels, fit.col_labels), strict=True)
    return dict(zip(("row ARI", "col ARI"), (adjusted_rand_score(*pair) for pair in pairs), strict=True))


def size_of(y):
    return y.nbytes if isinstance(y, np.ndarray) else y.data.nbytes + y.indices.nbytes + y.indptr.nbytes


def sweep_seconds(y, **options):
    """On noise the memberships keep changing, so every product is computed in full."""
    run = partial(pyrobic.fit, y, "bernoulli", (8, 6), init="dirichlet", tol=0, **options)
    return (timed(partial(run, max_iter=12))[1] - timed(partial(run, max_iter=2))[1]) / 10


def sweep():
    y = planted.dense("bernoulli", (10_000, 5000), (8, 6), 0.48, 0.52, seed=2000).y
    show("One sweep, 10,000 x 5,000", [{"products": sweep_seconds(y) / product_seconds(y, 6)}])


def gpu():
    y = planted.dense("bernoulli", (40_000, 25_000), (8, 6), 0.49, 0.51, seed=2000).y
    resident = torch.from_numpy(y).cuda()
    read = timed(lambda: resident.sum().item())[1]
    show(f"One sweep on {torch.cuda.get_device_name()}", [{"reads": sweep_seconds(y, device="cuda") / read}])


def dense():
    rows = []
    for missing in (0.0, 0.3):
        for family, (low, high) in RANGES.items():
            problem = planted.dense(family, (12_500, 8000), (8, 6), low, high, 3, missing, seed=2001)
            run = partial(pyrobic.fit, problem.y, family, (8, 6))
            pyrobic.fit(problem.y[:600], family, (8, 6))  # loads the code
            memory, (fit, seconds) = extra_memory(run), timed(run)
            row = {"family": family, "missing": missing, "seconds": seconds}
            row |= {"products": seconds / product_seconds(problem.y, 6), "memory / input": memory / problem.y.nbytes}
            rows.append(row | quality(problem, fit))
    show("A whole fit, 12,500 x 8,000", rows)


def _sparse(shape, counts, high):
    pyrobic.fit(planted.sparse((300, 200), (2, 2), 0.1, 0.5).y, "bernoulli", (2, 2))  # loads the code
    problem, found = planted.sparse(shape, counts, high / 20, high, 2, seed=2002), []
    memory = extra_memory(lambda: found.extend(once(partial(pyrobic.fit, problem.y, "bernoulli", counts))))
    fit, seconds = found
    row = {"entries": problem.y.nnz, "seconds": seconds, "products": seconds / product_seconds(problem.y, counts[1], 1)}
    row |= {"extra GB": memory / 1e9, "memory / input": memory / size_of(problem.y)} | quality(problem, fit)
    row["ELBO - true start's"] = fit.elbo - pyrobic.fit(problem.y, "bernoulli", init=problem.labels).elbo
    show(f"A whole fit, sparse {shape[0]:,} x {shape[1]:,}, {counts[0]} x {counts[1]} classes", [row])


def sparse():
    _sparse((100_000, 20_000), (8, 6), 0.0095)


def huge():
    _sparse((1_000_000, 100_000), (20, 20), 0.0019)


def growth():
    def dense_problem(shape):
        return planted.dense("poisson", shape, (5, 4), 1, 4, 2, seed=2003)

    def sparse_problem(shape):
        return planted.sparse(shape, (5, 4), 0.002, 0.04, 2, seed=2003)

    rows = []
    for name, make, shapes in [
        ("tall", dense_problem, [(50_000, 100), (500_000, 100)]),
        ("wide", dense_problem, [(100, 50_000), (100, 500_000)]),
        ("square", dense_problem, [(3000, 3000), (9487, 9487)]),
        ("sparse", sparse_problem, [(10_000, 5000), (100_000, 5000)]),
    ]:
        runs = [partial(pyrobic.fit, make(shape).y, "poisson", (5, 4)) for shape in shapes]
        seconds = [timed(run, 3)[1] for run in runs]
        memory = [_allocated(run) for run in runs]
        rows.append(
            {"shape": name, "seconds": seconds[1], "time": seconds[1] / seconds[0], "memory": memory[1] / memory[0]}
        )
    show("Ten times the cells", rows)


def _allocated(run):
    """Peak bytes that torch holds. The size of the process is too coarse for the smaller fits."""
    with torch.profiler.profile(profile_memory=True) as profiler:
        run()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()


if __name__ == "__main__":
    for part in sys.argv[1:] or ["sweep", "dense", "sparse", "huge", "growth"]:
        globals()[part]()
