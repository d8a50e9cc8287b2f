"""Everything else that users call, in seconds and as a multiple of a default Bernoulli fit of the same shape.

python -m benchmarks.interfaces
"""

import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp

import pyrobic
from benchmarks import planted
from benchmarks.timing import show, timed
from pyrobic.sklearn import VariationalBiclustering

SHAPES, COUNTS = {"small": (300, 200), "large": (5000, 2000)}, (4, 3)
RANGES = {"bernoulli": (0.1, 0.9), "categorical": (0.1, 1)}


def drawn(plot):
    figure = plot()
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


def calls(shape, folder):
    def problem(family):
        return planted.dense(family, shape, COUNTS, *RANGES.get(family, (0.5, 4)), 2, seed=5000)

    for family in planted.FAMILIES:
        data = problem(family)
        yield f"fit {family}", partial(pyrobic.fit, data.y, family, COUNTS, exposure=data.exposure)
    yield "fit poisson, margins", partial(pyrobic.fit, problem("poisson").y, "poisson", COUNTS, margins="both")
    y = problem("bernoulli").y
    yield "fit, choosing the counts", partial(pyrobic.fit, y, "bernoulli")
    for method in ("natural", "svi", "gibbs"):
        yield f"fit, {method}", partial(pyrobic.fit, y, "bernoulli", COUNTS, method=method)
    yield "estimator", partial(VariationalBiclustering("bernoulli", COUNTS).fit, y)
    fit, rng = pyrobic.fit(y, "bernoulli", COUNTS), np.random.default_rng(0)
    cells = [rng.integers(size, size=y.size // 10) for size in shape]
    yield "predict a tenth of the cells", partial(fit.predict, *cells)
    yield "log_predictive of them", partial(fit.log_predictive, *cells, y[tuple(cells)])
    yield "classify_rows", partial(fit.classify_rows, y)
    yield "diagnose", partial(pyrobic.diagnose, fit)
    yield "to_arviz", fit.to_arviz
    for plot in ("plot", "plot_theta", "plot_memberships"):
        yield plot, partial(drawn, getattr(fit, plot))
    yield "save and load", lambda: (fit.save(folder / "fit"), pyrobic.load(folder / "fit"))
    table = pd.DataFrame(y.astype(np.int8)).rename(index="r{}".format, columns="c{}".format)
    table.to_csv(folder / "y.csv")
    table.to_parquet(folder / "y.parquet")
    scipy.io.mmwrite(folder / "y.mtx", sp.coo_array(y))
    np.save(folder / "y.npy", y)
    for suffix in ("csv", "parquet", "mtx", "npy"):
        yield f"read .{suffix}", partial(pyrobic.read, folder / f"y.{suffix}")
    options = ["--family", "bernoulli", "--out", folder / "out", "--overwrite"]
    yield "pyrobic fit, start to exit", python("-m", "pyrobic", "fit", folder / "y.csv", *options)


def main():
    plt.switch_backend("agg")
    columns = {}
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds = pd.Series({what: timed(call, 1)[1] for what, call in calls(shape, Path(folder))})
        columns |= {f"{name}: seconds": seconds, f"{name}: fits": seconds / seconds["fit bernoulli"]}
    show(f"Shapes {SHAPES}", pd.DataFrame(columns).reset_index(names="call"))
    starts = {
        "pyrobic --help": ["-m", "pyrobic", "--help"],
        "import torch": ["-c", "import torch"],
        "from pyrobic import fit": ["-c", "from pyrobic import fit"],
    }
    show("Start-up", [{"command": name, "seconds": timed(python(*line), 3)[1]} for name, line in starts.items()])


if __name__ == "__main__":
    main()
