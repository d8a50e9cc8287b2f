"""Exposures: lining them up with the data, and checking them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from pyrobic.data.convert import convert
from pyrobic.data.dense import DenseStorage
from pyrobic.data.names import by_name, match_names
from pyrobic.data.storage import COLS, LINES, ROWS, Storage

if TYPE_CHECKING:
    from pyrobic.data.data import Data


def align_exposure(exposure: Any, data: Data) -> Storage:
    """``exposure`` as a matrix of the data's shape. Names are matched where both have them."""
    if isinstance(exposure, pd.Series):
        exposure = _series_as_matrix(exposure, data)
    names: tuple[pd.Index | None, ...] = (None, None)
    if isinstance(exposure, type(data)):
        cells, levels, names = exposure.cells, exposure.levels, exposure.names
    else:
        if isinstance(exposure, pd.DataFrame):
            names = (exposure.index, exposure.columns)
        elif isinstance(exposure, torch.Tensor):
            exposure = exposure.reshape(1, -1) if exposure.ndim < 2 else exposure
        elif not sp.issparse(exposure) and np.ndim(exposure) < 2:
            exposure = np.atleast_2d(exposure)
        try:
            cells, levels = convert(exposure, None)
        except ValueError as error:
            raise ValueError(str(error).replace("data", "exposure", 1)) from error
    if levels is not None:
        text = next(level for level in levels if not isinstance(level, int | float))
        raise ValueError(f"exposure must hold numbers, but it holds {text!r}")

    order = [_order(names[mode], data, mode, cells.shape[mode]) for mode in (ROWS, COLS)]
    if any(lines is not None for lines in order):
        cells = cells.take(*(np.arange(n) if at is None else at for at, n in zip(order, cells.shape, strict=True)))
    if cells.shape == data.shape:
        return cells
    if isinstance(cells, DenseStorage) and all(n in (1, m) for n, m in zip(cells.shape, data.shape, strict=True)):
        return DenseStorage(np.broadcast_to(cells.array, data.shape))
    raise ValueError(
        f"exposure has shape {cells.shape}, which does not broadcast to the data's shape {data.shape}; "
        f"one value for each row needs shape ({data.shape[0]}, 1)"
    )


def _order(names: pd.Index | None, data: Data, mode: int, length: int) -> np.ndarray | None:
    wanted = data.names[mode]
    if (
        names is None
        or wanted is None
        or not by_name(names, wanted)
        or names.equals(wanted)
        or length == 1 < data.shape[mode]
    ):
        return None
    line = LINES[mode]
    positions = match_names(names, wanted, f"the {line}s of exposure")
    if (positions < 0).any():
        raise ValueError(f"exposure has no {line} named {str(wanted[positions < 0][0])!r}")
    return positions


def _series_as_matrix(series: pd.Series, data: Data) -> Any:
    covers = [set(map(str, data.index(mode))) <= set(map(str, series.index)) for mode in (ROWS, COLS)]
    if all(covers):
        covers = [len(series) == n for n in data.shape]
    if sum(covers) != 1:
        raise ValueError(
            "exposure is a Series, so its index must hold the data's row names or its column names, and not both; "
            "otherwise pass an array of shape (rows, 1) or (1, columns)"
        )
    mode = covers.index(True)
    values = series.to_numpy()[match_names(series.index, data.index(mode), "exposure")]
    return np.expand_dims(values, 1 - mode)


def check_exposure(data: Data) -> None:
    """Raise unless each observed cell has a finite exposure, at least 0, and above 0 if it counts anything."""
    cells, exposure = data.cells, data.exposure
    if exposure is None:
        return
    distinct = exposure.compact()
    if distinct.stored == distinct.size and not distinct.first(lambda piece: ~((piece.y > 0) & (piece.y < np.inf))):
        return

    position = exposure.first(lambda piece: (piece.y < 0) | np.isinf(piece.y))
    # The exposure of a missing cell may be missing too.
    if cells.unlisted_zeros:
        position = position or exposure.first(lambda piece: np.isnan(piece.y) & ~np.isnan(piece.beside), cells)
    else:
        position = position or cells.first(lambda piece: np.isnan(piece.beside) & ~np.isnan(piece.y), exposure)
    if position:
        value = float(exposure.at(np.array(position[:1]), np.array(position[1:]))[0])
        raise ValueError(f"exposure must be finite and not negative, but {data.where(*position)} has {value:g}")
    if position := cells.first(lambda piece: (piece.y > 0) & (piece.beside == 0), exposure):
        raise data.bad_cell(position, "a positive count needs a positive exposure", " at zero exposure")
