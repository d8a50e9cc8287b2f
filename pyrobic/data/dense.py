"""Dense matrices, read in place in whatever dtype and memory order the caller has them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.storage import (
    ROWS,
    Backend,
    Piece,
    Products,
    Statistics,
    Storage,
    T,
    full_weight,
    map_in_threads,
    to_tensor,
)

PIECE_CELLS = 1 << 20
"""Cells handled at once: few enough that a piece and its statistics stay in the processor's cache."""

RESIDENT_CELLS = 1 << 22
"""Up to this many cells the statistics are computed once and kept; above it, piece by piece in each product."""

FEW_CHANGES = 0.05
"""A product is corrected rather than recomputed while at most this share of the lines changed their weights."""


class DenseStorage(Storage):
    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.shape = (array.shape[0], array.shape[1])
        # Pieces are runs of whole lines of the mode that lies outermost in memory.
        self.outer = int(array.flags.f_contiguous and not array.flags.c_contiguous)
        self.lines = array.T if self.outer else array

    def __reduce__(self) -> tuple[Any, ...]:
        """A broadcast exposure is sent to Dask's workers without its repeats."""
        return _broadcast, (self.compact().array, self.shape)

    def spans(self, cells: int) -> list[slice]:
        """Runs of outer lines that hold about this many cells each."""
        n_outer, n_inner = self.lines.shape
        step = max(1, cells // n_inner)
        return [slice(start, min(start + step, n_outer)) for start in range(0, n_outer, step)]

    def map(self, function: Callable[[Piece], T]) -> list[T]:
        def locate(span: slice) -> tuple[np.ndarray, np.ndarray]:
            outer, inner = np.arange(span.start, span.stop)[:, None], np.arange(self.lines.shape[1])[None, :]
            return (inner, outer) if self.outer else (outer, inner)

        spans = self.spans(PIECE_CELLS)
        return map_in_threads(function, (Piece(self.lines[span], partial(locate, span)) for span in spans))

    def at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return np.asarray(self.array[rows, cols], np.float64)

    def take(self, rows: np.ndarray, cols: np.ndarray) -> Storage:
        if (compact := self.compact()).shape != self.shape:
            lines = [
                lines if size > 1 else lines[:1] * 0 for lines, size in zip((rows, cols), compact.shape, strict=True)
            ]
            return DenseStorage(np.broadcast_to(compact.array[np.ix_(*lines)], (len(rows), len(cols))))
        outer, inner = (cols, rows) if self.outer else (rows, cols)
        taken = np.empty((len(outer), len(inner)), self.array.dtype)
        step = max(1, PIECE_CELLS // self.lines.shape[1])
        every_inner = np.array_equal(inner, np.arange(self.lines.shape[1]))
        for start in range(0, len(outer), step):
            some = self.lines[outer[start : start + step]]
            taken[start : start + step] = some if every_inner else some.take(inner, 1)
        return DenseStorage(taken.T if self.outer else taken)

    def compact(self) -> DenseStorage:
        return DenseStorage(self.array[tuple(slice(None if step else 1) for step in self.array.strides)])

    def recode(self, function: Callable[[np.ndarray], np.ndarray]) -> Storage:
        return DenseStorage(function(self.array))

    def without(self, rows: np.ndarray, cols: np.ndarray) -> Storage:
        array = self.array.astype(np.promote_types(self.array.dtype, np.float32))
        array[rows, cols] = np.nan
        return DenseStorage(array)

    def products(self, statistics: Statistics, exposure: Storage | None, complete: bool, backend: Backend) -> Products:
        return _DenseProducts(self, statistics, exposure, complete, backend)

    def as_weight(self, backend: Backend) -> Callable[[int, Tensor], Tensor]:
        if all(self.array.strides):
            return super().as_weight(backend)
        # A broadcast vector or number has rank one, and needs no pass over the cells.
        by_row = self.array.strides[1] == 0
        factors = [self.array[:, 0], np.ones(self.shape[1])] if by_row else [np.ones(self.shape[0]), self.array[0]]
        vectors = [torch.tensor(factor, dtype=torch.float64, device=backend.device).nan_to_num() for factor in factors]
        return lambda mode, w: torch.outer(w @ vectors[1 - mode], vectors[mode])


def _broadcast(array: np.ndarray, shape: tuple[int, int]) -> DenseStorage:
    return DenseStorage(array if array.shape == shape else np.broadcast_to(array, shape))


class _DenseProducts:
    def __init__(
        self, cells: DenseStorage, statistics: Statistics, exposure: Storage | None, complete: bool, backend: Backend
    ) -> None:
        self.cells, self.statistics, self.exposure, self.backend = cells, statistics, exposure, backend
        self.weight = full_weight(exposure, cells.shape, backend) if complete else None
        self.resident: list[Tensor] | None = None
        self.last: dict[int, tuple[Tensor, Tensor]] = {}
        if cells.size <= RESIDENT_CELLS or backend.device.type != "cpu":
            self.resident = list(self._matrices(slice(None), slice(None)))

    def __call__(self, mode: int, w: Tensor) -> Tensor:
        across = mode == self.cells.outer  # each result is a sum along the contiguous axis
        narrow = w.to(self.backend.dtype)
        if self.resident is None:
            sums = list(self._updated(across, narrow))
        else:
            sums = [narrow @ (matrix.T if across else matrix) for matrix in self.resident]
        return torch.stack(sums if self.weight is None else [self.weight(mode, w), *sums], 1).double()

    def _matrices(self, outer: slice | np.ndarray, inner: slice | np.ndarray) -> Iterator[Tensor]:
        """The statistics of these cells, led by the weights if cells are missing."""
        y = to_tensor(self.cells.lines[outer, inner], self.backend)
        if self.weight is None:
            weight = torch.eq(y, y, out=torch.empty_like(y))
            if self.exposure is not None:
                lines = np.ix_(*(np.arange(n)[i] for n, i in zip(self.cells.lines.shape, (outer, inner), strict=True)))
                exposure = self.exposure.at(*(lines if self.cells.outer == ROWS else lines[::-1]))
                weight = weight * to_tensor(exposure, self.backend).nan_to_num()
            yield weight.to(self.backend.dtype)
            y = y.nan_to_num(self.statistics.neutral)
        for matrix in self.statistics.statistics(y):
            yield matrix.to(self.backend.dtype)

    def _updated(self, across: bool, w: Tensor) -> Tensor:
        """The products as (S, n, lines). Once labels settle, few weights change and few cells need reading."""
        sums = None
        if across in self.last and self.last[across][0].shape == w.shape:
            known, sums = self.last[across]
            changed = ((w - known).abs() > torch.finfo(w.dtype).eps * w.abs().amax(0)).any(0).nonzero()[:, 0]
            if len(changed) > FEW_CHANGES * w.shape[1]:
                sums = None
            elif len(changed):
                sums = sums + self._streamed(across, (w - known)[:, changed], changed.numpy())
                w = known.index_copy(1, changed, w[:, changed])
            else:
                return sums
        if sums is None:
            sums = self._streamed(across, w, None)
        self.last[across] = (w.clone(), sums)
        return sums

    def _streamed(self, across: bool, w: Tensor, among: np.ndarray | None) -> Tensor:
        """The products over the summed lines ``among`` (None: all), to which the columns of ``w`` belong."""
        everything = slice(None)
        n_inner = self.cells.lines.shape[1]
        if across:
            inner = everything if among is None else among
            spans = self.cells.spans(PIECE_CELLS * n_inner // w.shape[1])
            parts = [torch.stack([_linear(m, w).T for m in self._matrices(span, inner)]) for span in spans]
            return torch.cat(parts, -1).double()
        total = torch.zeros((), dtype=torch.float64)
        for span in self.cells.spans(PIECE_CELLS):
            if among is not None and span.start >= len(among):
                break
            matrices = self._matrices(span if among is None else among[span], everything)
            weights = w[:, span].contiguous()
            total = torch.stack([_linear(weights, m.T) for m in matrices]).double().add_(total)
        return total


def _linear(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b.T``. On thin float32 products oneDNN is about three times faster than the BLAS behind ``@``."""
    if a.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
    return a @ b.T
