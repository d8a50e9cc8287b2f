"""``pyrobic.read``."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from pyrobic.data.data import Data


def read(path: str | Path) -> Data:
    """Read a CSV file that has a header, and row names in its first column."""
    return Data(pd.read_csv(path, index_col=0))
