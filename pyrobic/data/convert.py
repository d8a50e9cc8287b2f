"""From a matrix that a user holds to storage."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pyrobic.data.containers import Unpacked, is_dask, unpack
from pyrobic.data.dense import DenseStorage
from pyrobic.data.levels import encode
from pyrobic.data.sparse import wrap_sparse
from pyrobic.data.storage import Storage
from pyrobic.errors import spell
from pyrobic.limits import check_shape


class Converted(NamedTuple):
    cells: Storage
    levels: list[Any] | None  # where the cells hold text, they are stored as positions in this list
    names: tuple[pd.Index | None, ...]


def convert(given: Any, unlisted: str | None) -> Converted:
    """Wrap a matrix, without copying it if it is numeric."""
    if unlisted not in (None, "zero", "missing"):
        raise ValueError(f"unlisted must be 'zero' or 'missing', not {unlisted!r}")
    matrix = unpack_matrix(given)
    check_shape(matrix.shape)
    unlisted = unlisted or _unlisted(matrix.fill)
    if is_dask(matrix.values):
        from pyrobic.data.chunked import ChunkedStorage

        return Converted(ChunkedStorage(matrix.values, unlisted), None, matrix.names)
    if sp.issparse(matrix.values) and unlisted:
        return Converted(wrap_sparse(matrix.values, unlisted), None, matrix.names)
    if unlisted == "missing":
        raise ValueError(
            f"{spell('unlisted', 'missing')} is for sparse data; in a dense matrix, mark missing cells with NaN"
        )
    array, levels = encode(matrix.dense("data"), matrix.orders)
    return Converted(DenseStorage(array), levels, matrix.names)


def unpack_matrix(given: Any, argument: str = "data") -> Unpacked:
    if isinstance(given, str | bytes) or hasattr(given, "__fspath__"):
        raise ValueError(f"{argument} must be a matrix, not the path {given!r}: open it with pyrobic.read")
    return unpack(given, argument)


def _unlisted(fill: float | None) -> str | None:
    """What a fill value makes of the absent cells. None is for a value that sparse storage cannot stand for."""
    if fill is None:
        raise ValueError(
            "data has sparse columns that store no zero and fill with NaN, as DataFrame.sparse.from_spmatrix makes "
            "them in pandas 3.0: say what the absent cells are, with unlisted='zero' or unlisted='missing'"
        )
    return "zero" if fill == 0 else "missing" if np.isnan(fill) else None
