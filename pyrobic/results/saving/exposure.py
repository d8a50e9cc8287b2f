"""A fit's exposure as named arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from pyrobic.data.convert import convert
from pyrobic.data.dense import DenseStorage
from pyrobic.data.storage import Piece, Storage
from pyrobic.results.saving.archive import Arrays

MOST_CELLS = 1 << 25
"""More exposures than this, a quarter of a gigabyte, are data in their own right and are left out of the file."""


def write_exposure(exposure: Storage | None) -> tuple[dict[str, Any], Arrays]:
    exposure = exposure and exposure.compact()
    if exposure is None or exposure.stored > MOST_CELLS:
        return {"layout": "omitted"}, {}
    if exposure.stored == exposure.size:
        lines = [np.arange(size) for size in exposure.shape]
        return {"layout": "matrix"}, {"exposure/values": exposure.take(*lines).at(*np.ix_(*lines))}
    rows, cols, values = map(np.concatenate, zip(*exposure.map(_listed), strict=True))
    arrays = {"exposure/rows": rows, "exposure/cols": cols, "exposure/values": values.astype(np.float64)}
    return {"layout": "list", "unlisted": "zero" if exposure.unlisted_zeros else "missing"}, arrays


def read_exposure(saved: dict[str, Any], arrays: Arrays, shape: tuple[int, int]) -> Storage | None:
    if saved["layout"] == "omitted":
        return None
    values = arrays["exposure/values"]
    if saved["layout"] == "matrix":
        return DenseStorage(values if values.shape == shape else np.broadcast_to(values, shape))
    matrix = sp.coo_array((values, (arrays["exposure/rows"], arrays["exposure/cols"])), shape)
    return convert(matrix, saved["unlisted"]).cells


def _listed(piece: Piece) -> list[np.ndarray]:
    return [part.ravel() for part in np.broadcast_arrays(*piece.locate(), piece.y)]
