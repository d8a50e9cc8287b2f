"""The time that pyrobic.read takes on a 5,000 x 2,000 CSV file, against pandas.read_csv.

Run: python benchmarks/reading.py
"""

import csv
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pyrobic import read

SHAPE = (5_000, 2_000)
REPEATS = 3
"""The best of this many runs is kept, taken in turns so that both readers meet the same load."""


def cases():
    """Each file's name, its cells, the options that write it and those that pandas needs to read it."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(2.0, SHAPE)
    reals = rng.normal(size=SHAPE).round(4)
    european = {"sep": ";", "decimal": ","}
    yield "0 and 1", counts % 2, {}, {}
    yield "counts, names in quotes", counts, {"quoting": csv.QUOTE_NONNUMERIC}, {}
    yield "reals, 10% missing", np.where(rng.random(SHAPE) < 0.1, np.nan, reals), {}, {}
    yield "semicolons, decimal commas", reals, european, european
    yield "yes and no", np.array(["no", "yes"], object)[counts % 2], {}, {}


def seconds(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def main():
    rows, cols = ([f"{side}{at}" for at in range(size)] for side, size in zip("rc", SHAPE, strict=True))
    print(f"{'cells':<28}{'pandas':>9}{'pyrobic':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matrix.csv")
        for name, cells, writing, reading in cases():
            pd.DataFrame(cells, rows, cols).to_csv(path, index_label="name", **writing)
            runs = [(seconds(pd.read_csv, path, index_col=0, **reading), seconds(read, path)) for _ in range(REPEATS)]
            theirs, ours = np.min(runs, 0)
            print(f"{name:<28}{theirs:>8.2f}s{ours:>8.2f}s{ours / theirs:>7.2f}", flush=True)


if __name__ == "__main__":
    main()
