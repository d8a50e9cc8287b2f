"""Labels that the caller holds fixed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrobic.data.containers import unpack
from pyrobic.data.data import Data
from pyrobic.data.lookup import Lookup, check_by
from pyrobic.errors import spell
from pyrobic.limits import MAX_CLASSES


def known_labels(known: Any, data: Data, side: int, by: str | None, device: torch.device) -> Tensor | None:
    """The label of each line, with -1 where it is unknown. None if all are."""
    check_by(by)
    if known is None:
        return None
    argument, line = (("known_rows", "row"), ("known_cols", "column"))[side]
    given = unpack(pd.Series(known, dtype=object) if isinstance(known, Mapping) else known, argument)
    values, index = given.dense(argument).astype(object), data.index(side)
    names = given.names[0] if values.ndim == 1 else None
    # A Series with the data's own index is a column of the same table, which leaves no doubt.
    if names is not None and (by == "position" or isinstance(known, Mapping) or not names.equals(index)):
        lookup = Lookup(index, side, spell(argument) + " names {name}, which is not a {line} of data")
        positions = lookup.positions(names, by, argument)
        if names.has_duplicates:
            raise ValueError(f"{spell(argument)} names {str(names[names.duplicated()][0])!r} twice")
        listed, values = values, np.full(len(index), -1, object)
        values[positions] = listed
    if values.shape != (len(index),):
        raise ValueError(f"{spell(argument)} must have one label for each of {len(index)} {line}s, with -1 for none")
    labels = pd.to_numeric(pd.Series(np.where(pd.isna(values), -1, values)), errors="coerce").to_numpy(np.float64)
    bad = ~((labels >= -1) & (labels < MAX_CLASSES) & (labels == np.floor(labels)))
    if bad.any():
        raise ValueError(f"{spell(argument)} must hold class numbers from 0, or -1 for none, not {values[bad][0]!r}")
    return torch.as_tensor(labels.astype(np.int64), device=device) if (labels >= 0).any() else None
