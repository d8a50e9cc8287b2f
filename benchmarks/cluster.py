"""A fit of a Zarr matrix four times as large as the memory of a two-worker cluster on this machine.

    python -m benchmarks.cluster

It writes 8 GB, less what compression saves, to a temporary folder.
"""

import tempfile

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from sklearn.metrics import adjusted_rand_score as ari

import pyrobic
from benchmarks.planted import draw_labels
from benchmarks.timing import once, show

WORKER_BYTES = 1e9
SHAPE, CHUNKS, COUNTS = (100_000, 20_000), (2000, 5000), (8, 6)


def main():
    rng = np.random.default_rng(4000)
    rows, cols = (draw_labels(rng, size, count, 3) for size, count in zip(SHAPE, COUNTS, strict=True))
    theta = rng.uniform(0.2, 0.8, COUNTS).astype(np.float32)

    def draw(block_info=None):
        (top, bottom), (left, right) = block_info[None]["array-location"]
        chances = theta[rows[top:bottom]][:, cols[left:right]]
        return (np.random.default_rng([top, left]).random(chances.shape, np.float32) < chances).astype(np.float32)

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with tempfile.TemporaryDirectory() as folder:
        da.map_blocks(draw, chunks=da.empty(SHAPE, chunks=CHUNKS).chunks, dtype=np.float32).to_zarr(folder)
        y = da.from_zarr(folder)
        with LocalCluster(memory_limit=WORKER_BYTES, **settings) as cluster, Client(cluster):
            read = once(y.sum().compute)[1]
            fit, seconds = once(lambda: pyrobic.fit(y, "bernoulli", COUNTS))
    row = {"matrix / workers' memory": y.nbytes / (2 * WORKER_BYTES), "seconds": seconds, "reads": seconds / read}
    show("Beyond memory", [row | {"row ARI": ari(rows, fit.row_labels), "col ARI": ari(cols, fit.col_labels)}])


if __name__ == "__main__":
    main()
