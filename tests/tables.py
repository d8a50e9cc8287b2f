"""Planted data of several kinds that share their row classes, drawn with NumPy alone."""

import numpy as np
import pandas as pd

FAMILIES = {"genes": "poisson", "proteins": "gaussian", "calls": "bernoulli"}


def matrices(n=60, seed=0):
    """Three named tables and the true row classes. No table tells all three classes apart by itself."""
    rng = np.random.default_rng(seed)
    z, rows = np.arange(n) % 3, [f"r{i}" for i in range(n)]
    cells = {
        "genes": rng.poisson(np.array([[8, 1], [1, 8], [1, 8]])[z][:, np.arange(12) % 2]),
        "proteins": rng.normal(np.array([[0, 3], [0, 3], [3, 0]])[z][:, np.arange(8) % 2]),
        "calls": (rng.random((n, 6)) < np.array([[0.1], [0.9], [0.1]])[z]).astype(int),
    }
    return {name: pd.DataFrame(y, rows).add_prefix(name[0]) for name, y in cells.items()}, z


def survey(n=90, seed=0, missing=0.05):
    """A frame with measurements, answers and categories, and the true row classes."""
    rng = np.random.default_rng(seed)
    z = np.arange(n) % 3

    def pick(levels, shift=0):
        return np.array(levels, object)[np.where(rng.random(n) < 0.85, (z + shift) % 3, rng.integers(3, size=n))]

    frame = pd.DataFrame(
        {
            "age": np.round(rng.normal(30 + 20 * z, 3)),
            "smokes": np.where(rng.random(n) < np.array([0.9, 0.1, 0.1])[z], "Yes", "No"),
            "region": pick(["north", "south", "east"]),
            "income": rng.normal(np.array([7e4, 3e4, 5e4])[z], 3e3),
            "sex": 1 + (rng.random(n) < np.array([0.5, 0.9, 0.1])[z]),
            "q1": pick([1, 2, 3]).astype(int),
            "height": rng.normal(1.7, 0.1, n),
            "q2": pick([1, 2, 3], 1).astype(int),
        },
        [f"p{i}" for i in range(n)],
    )
    return frame.mask(rng.random(frame.shape) < missing), z
