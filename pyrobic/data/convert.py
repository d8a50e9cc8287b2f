"""From the containers that users hold to storage."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from pyrobic.data.dense import DenseStorage
from pyrobic.data.sparse import wrap_sparse
from pyrobic.data.storage import Storage, as_numeric
from pyrobic.limits import check_shape


class Converted(NamedTuple):
    cells: Storage
    levels: list[Any] | None = None  # where the cells hold text, they are stored as positions in this list


def convert(values: Any, unlisted: str | None) -> Converted:
    """Wrap a matrix, without copying it if it is numeric."""
    if unlisted not in (None, "zero", "missing"):
        raise ValueError(f"unlisted must be 'zero' or 'missing', not {unlisted!r}")
    if isinstance(values, str | bytes) or hasattr(values, "__fspath__"):
        raise ValueError(f"data must be a matrix, not the path {values!r}: open it with pyrobic.read")
    if isinstance(values, torch.Tensor):
        values = _from_tensor(values)
    if isinstance(values, pd.DataFrame):
        check_shape(values.shape)
        dtypes = set(values.dtypes)
        if all(isinstance(dtype, pd.SparseDtype) for dtype in dtypes):
            return _from_sparse_frame(values, unlisted)
    if sp.issparse(values):
        return Converted(wrap_sparse(values, unlisted or "zero"))
    if type(values).__module__.startswith("dask.array"):
        from pyrobic.data.chunked import ChunkedStorage

        check_shape(values.shape)
        return Converted(ChunkedStorage(values, unlisted))
    if unlisted == "missing":
        raise ValueError("unlisted='missing' is for sparse data; in a dense matrix, mark missing cells with NaN")
    if isinstance(values, pd.DataFrame):
        array, levels = encode(_frame_values(values, dtypes), _shared_order(dtypes))
    else:
        array, levels = encode(_to_array(values))
    check_shape(array.shape)
    return Converted(DenseStorage(array), levels)


def encode(array: np.ndarray, order: list[Any] | None = None) -> tuple[np.ndarray, list[Any] | None]:
    """Numbers as they are, and text as positions in a list of levels, sorted unless ``order`` is given."""
    if array.dtype.kind not in "OUST":
        return as_numeric(array), None
    codes, found = pd.factorize(array.ravel().astype(object, copy=False))
    levels = [level.item() if isinstance(level, np.generic) else level for level in found]
    if all(isinstance(level, Real) for level in levels):
        return np.array([*levels, np.nan], np.float64)[codes].reshape(array.shape), None
    ranked = sorted(levels, key=order.index if order else lambda x: (0, x) if isinstance(x, Real) else (1, str(x)))
    position = {level: code for code, level in enumerate(ranked)}
    return np.array([*map(position.get, levels), np.nan], np.float64)[codes].reshape(array.shape), ranked


def _to_array(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(np.float64 if values.dtype.kind in "biuf" else object), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError("data must be a matrix, but its rows differ in length") from error
    # NumPy would turn a NaN among the strings of a list into the text "nan".
    return np.asarray(values, object) if array.dtype.kind in "US" else array


def _frame_values(frame: pd.DataFrame, dtypes: set[Any]) -> np.ndarray:
    if all(isinstance(dtype, np.dtype) for dtype in dtypes) and len(dtypes) == 1:
        return frame.to_numpy()
    if all(dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(np.float64, na_value=np.nan)
    return frame.to_numpy(object)


def _shared_order(dtypes: set[Any]) -> list[Any] | None:
    dtype = next(iter(dtypes))
    return list(dtype.categories) if len(dtypes) == 1 and isinstance(dtype, pd.CategoricalDtype) else None


def _from_tensor(tensor: torch.Tensor) -> Any:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy()
    entries = tensor.to_sparse_coo().coalesce()
    return sp.coo_array((entries.values().numpy(), tuple(entries.indices().numpy())), shape=tuple(tensor.shape))


def _from_sparse_frame(frame: pd.DataFrame, unlisted: str | None) -> Converted:
    fills = {"missing" if pd.isna(dtype.fill_value) else dtype.fill_value for dtype in frame.dtypes}
    if fills not in ({0}, {"missing"}):
        raise ValueError(f"the sparse columns of data must all have fill value 0, or all NaN, not {fills}")
    columns = [column.array for _, column in frame.items()]
    starts = np.cumsum([0] + [len(column.sp_values) for column in columns])
    rows = np.concatenate([column.sp_index.indices for column in columns])
    matrix = sp.csc_array((np.concatenate([column.sp_values for column in columns]), rows, starts), shape=frame.shape)
    return Converted(wrap_sparse(matrix, unlisted or ("zero" if fills == {0} else "missing")))
