"""The one conversion of every array-like argument: its values, with NaN for the missing ones, and its names."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from pyrobic.data.frames import to_pandas
from pyrobic.data.levels import Orders, category_orders, encode, is_number
from pyrobic.data.names import has_names
from pyrobic.limits import MAX_STORED


class Unpacked(NamedTuple):
    """What a container holds. Numbers share the container's memory wherever it has them in one piece."""

    values: Any  # an ndarray, a SciPy sparse array or a Dask array, of any number of dimensions
    names: tuple[pd.Index | None, ...]  # for each dimension
    orders: Orders = ()
    fill: float | None = 0.0  # the value of the cells that a sparse container does not store; None if in doubt

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def dense(self, argument: str) -> np.ndarray:
        """The values as an ndarray. Where the fill is in doubt, it is NaN."""
        values = self.values.compute() if is_dask(self.values) else self.values
        if not sp.issparse(values):
            return values if isinstance(self.values, np.ndarray) else as_array(values, argument)
        if math.prod(self.shape) > MAX_STORED:
            raise ValueError(f"{argument} has shape {self.shape}, too large to make dense: the limit is {MAX_STORED:,}")
        if self.fill == 0:
            return values.toarray()
        entries, array = values.tocoo(), np.full(self.shape, np.nan if self.fill is None else self.fill, np.float64)
        array[entries.coords] = entries.data
        return array

    def as_line(self, side: int) -> Unpacked:
        """A vector as a matrix of one row (``side`` 0) or one column."""
        shape, names = ((-1, 1), (*self.names, None)) if side else ((1, -1), (None, *self.names))
        return self._replace(values=self.values.reshape(shape), names=names)


def unpack(given: Any, argument: str) -> Unpacked:
    """Take any container apart. ``argument`` is its name in errors."""
    if isinstance(given, Unpacked):
        return given
    if isinstance(given, pd.DataFrame | pd.Series):
        return _from_pandas(given, argument)
    if isinstance(given, pd.Index | pd.api.extensions.ExtensionArray):
        return _from_pandas(pd.Series(given.to_flat_index() if isinstance(given, pd.Index) else given), argument, False)
    if isinstance(given, torch.Tensor):
        return _unnamed(_from_tensor(given))
    if sp.issparse(given):
        return _unnamed(given)
    if is_dask(given):
        return _from_dask(given)
    if _is_a(given, "sparse", "SparseArray"):
        return _unnamed(_stored_entries(given), float(given.fill_value))
    if _is_a(given, "xarray", "DataArray"):
        return unpack(given.data, argument)._replace(names=tuple(given.indexes.get(dim) for dim in given.dims))
    if _is_a(given, "xarray", "Dataset"):
        raise ValueError(f"{argument} is an xarray Dataset: choose one of its variables, {list(given.data_vars)}")
    if _is_a(given, "anndata", "AnnData"):
        return unpack(main_matrix(given, argument), argument)._replace(names=(given.obs_names, given.var_names))
    plain = isinstance(given, np.ndarray | list | tuple | range) or pd.api.types.is_scalar(given)
    if not plain and (frame := to_pandas(given)) is not None:
        return _from_other_frame(frame, argument)
    return _unnamed(_from_sequence(given, argument))


def as_array(given: Any, argument: str) -> np.ndarray:
    """Any container's values, numbers or not, as an ndarray."""
    return unpack(given, argument).dense(argument)


def as_floats(given: Any, argument: str) -> np.ndarray:
    """Any container's values, which must be numbers, in float64."""
    values, levels = encode(as_array(given, argument), argument=argument)
    refuse_text(levels, argument)
    return values.astype(np.float64, copy=False)


def refuse_text(levels: list[Any] | None, argument: str) -> None:
    if levels is not None:
        text = next(level for level in levels if not is_number(level))
        raise ValueError(f"{argument} must hold numbers, but it holds {text!r}")


def is_dask(values: Any) -> bool:
    return _is_a(values, "dask.array", "Array")


def main_matrix(adata: Any, argument: str) -> Any:
    """An ``AnnData``'s ``X``, read into memory if it is backed by a file."""
    if (matrix := adata.X) is None:
        raise ValueError(f"{argument} has no X: choose a layer from {layer_names(adata)}")
    return matrix[:] if adata.isbacked else matrix


def layer_names(adata: Any) -> list[str]:
    return [name for name in adata.layers if name is not None]  # newer versions list X as the layer None


def _is_a(value: Any, module: str, name: str) -> bool:
    """``isinstance`` without the import: nobody holds a container of a library that is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _unnamed(values: Any, fill: float | None = 0.0) -> Unpacked:
    return Unpacked(values, (None,) * values.ndim, fill=fill)


def _from_sequence(given: Any, argument: str) -> np.ndarray:
    try:
        has_masks = isinstance(given, list | tuple) and any(map(np.ma.isMaskedArray, given))
        array = np.ma.stack(given) if has_masks else np.asanyarray(given)
    except ValueError as error:
        raise ValueError(f"{argument} must be an array, but its rows differ in length") from error
    if np.ma.is_masked(array):
        return np.asarray(np.ma.filled(array.astype(np.float64 if array.dtype.kind in "biuf" else object), np.nan))
    # NumPy would turn a NaN among the strings of a list into the text "nan".
    return np.asarray(given, object) if array.dtype.kind in "US" else np.asarray(array)


def _from_tensor(tensor: torch.Tensor) -> Any:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy()
    entries = tensor.to_sparse_coo().coalesce()
    return sp.coo_array((entries.values().numpy(), tuple(entries.indices().numpy())), shape=tuple(tensor.shape))


def _stored_entries(array: Any) -> Any:
    """The entries of an array of the ``sparse`` package, whatever its fill value."""
    if getattr(array, "compressed_axes", None) == (0,) and array.ndim == 2:
        return sp.csr_array((array.data, array.indices, array.indptr), shape=array.shape)
    entries = array.asformat("coo")
    return sp.coo_array((entries.data, tuple(entries.coords)), shape=entries.shape)


def _from_dask(array: Any) -> Unpacked:
    chunk = array._meta  # an empty chunk, by which Dask itself knows their type
    if not _is_a(chunk, "sparse", "SparseArray") or chunk.fill_value == 0:
        return _unnamed(array)
    if np.isnan(chunk.fill_value) and array.ndim == 2:
        return _unnamed(array.map_blocks(_stored_entries, meta=sp.coo_array((0, 0), dtype=array.dtype)), np.nan)
    return _unnamed(array.map_blocks(type(chunk).todense, meta=np.empty(chunk.shape, array.dtype)))


def _from_other_frame(frame: pd.DataFrame | pd.Series, argument: str) -> Unpacked:
    """A frame of Polars or Arrow. It has no row names, unless it keeps those of the pandas frame that it was."""
    named = has_names(frame.index)
    if not named and isinstance(frame, pd.DataFrame) and frame.shape[1] > 1:
        first, others = frame.columns[0], frame.dtypes.iloc[1:]
        if all(dtype.kind in "biuf" for dtype in others) and _holds_text(frame.iloc[:, 0]):
            raise ValueError(
                f"{argument} has text in its first column, {first!r}, and numbers in the others. If that column names "
                f"the rows, pass pyrobic.Data(frame.drop({first!r}), row_names=frame[{first!r}]); "
                "if it holds levels to fit, make the other columns text too"
            )
    return _from_pandas(frame, argument, named)


def _holds_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and not all(map(is_number, column.dropna()))


def _from_pandas(table: pd.DataFrame | pd.Series, argument: str, has_index: bool = True) -> Unpacked:
    names = (table.index if has_index else None, *table.axes[1:])
    dtypes = list(dict.fromkeys(table.dtypes)) if isinstance(table, pd.DataFrame) else [table.dtype]
    numeric = all(dtype.kind in "biuf" for dtype in dtypes)
    sparse = [dtype for dtype in dtypes if isinstance(dtype, pd.SparseDtype)]
    fills = {"NaN" if pd.isna(dtype.fill_value) else dtype.fill_value for dtype in sparse}
    if numeric and sparse and (sparse == dtypes or fills == {"NaN"}):
        if len(fills) > 1:
            raise ValueError(f"the sparse columns of {argument} must all have the same fill value, not {fills}")
        return _from_sparse_columns(table, fills.pop())._replace(names=names)
    if len(dtypes) == 1 and isinstance(dtypes[0], np.dtype):
        values = table.to_numpy()
    elif isinstance(table, pd.Series) and not table.hasnans:
        values = table.to_numpy()  # whole numbers stay whole, since they may be long identifiers
    else:
        values = table.to_numpy(np.float64, na_value=np.nan) if numeric else table.to_numpy(object)
    if any(map(_is_ordered_arrow, dtypes)):  # Arrow keeps the categories with the values, not in the type
        columns = (column.array for _, column in pd.DataFrame(table).items())
        dtypes = [(c.__arrow_array__().to_pandas() if _is_ordered_arrow(c.dtype) else c).dtype for c in columns]
    return Unpacked(values, names, category_orders(dtypes))


def _is_ordered_arrow(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and getattr(dtype.pyarrow_dtype, "ordered", False)


def _from_sparse_columns(table: pd.DataFrame | pd.Series, fill: Any) -> Unpacked:
    def entries(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(column.array, pd.arrays.SparseArray):
            return column.array.sp_index.to_int_index().indices, column.array.sp_values
        return np.arange(len(column)), column.to_numpy(np.float64, na_value=np.nan)

    rows, values = zip(*(entries(column) for _, column in pd.DataFrame(table).items()), strict=True)
    starts = np.cumsum([0, *map(len, rows)])
    matrix = sp.csc_array((np.concatenate(values), np.concatenate(rows), starts), shape=(len(table), len(rows)))
    if fill == "NaN":
        # In pandas 3.0, from_spmatrix fills with NaN. Only a stored zero shows that the absent cells are not zeros.
        columns = table.dtypes if isinstance(table, pd.DataFrame) else [table.dtype]
        stored = [part for part, dtype in zip(values, columns, strict=True) if isinstance(dtype, pd.SparseDtype)]
        fill = None if matrix.nnz < table.size and all(part.all() for part in stored) else np.nan
    return _unnamed(matrix if table.ndim == 2 else matrix.tocoo().reshape(table.shape), fill)
