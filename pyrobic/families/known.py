"""Labels that the caller holds fixed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.names import match_names
from pyrobic.data.storage import Backend
from pyrobic.limits import MAX_CLASSES


def known_labels(known: Any, data: Data, mode: int, by: str | None, backend: Backend) -> Tensor | None:
    if known is None:
        return None
    argument, line = (("known_rows", "row"), ("known_cols", "column"))[mode]
    if isinstance(known, Mapping | pd.Series):
        known = pd.Series(known, dtype=object)
        positions = match_names(data.index(mode), known.index, argument)
        if (positions < 0).any():
            raise ValueError(f"{argument} names {str(known.index[positions < 0][0])!r}, which is not a {line} of data")
        values = np.full(data.shape[mode], -1, object)
        values[positions] = known.to_numpy()
    else:
        values = np.asarray(known, object)
        if values.shape != (data.shape[mode],):
            raise ValueError(f"{argument} must have one label for each of {data.shape[mode]} {line}s, with -1 for none")
    labels = pd.to_numeric(pd.Series(np.where(pd.isna(values), -1, values)), errors="coerce").to_numpy(np.float64)
    bad = ~((labels >= -1) & (labels < MAX_CLASSES) & (labels == np.floor(labels)))
    if bad.any():
        raise ValueError(f"{argument} must hold class numbers from 0, or -1 for none, not {values[bad][0]!r}")
    return torch.as_tensor(labels.astype(np.int64), device=backend.device) if (labels >= 0).any() else None
