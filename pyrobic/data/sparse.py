"""Sparse matrices, whose unlisted cells are either zero or missing. They are never made dense."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyrobic.data.storage import (
    Backend,
    Piece,
    Products,
    Statistics,
    Storage,
    T,
    as_numeric,
    full_weight,
    map_in_threads,
    recomputed,
    to_tensor,
)
from pyrobic.limits import check_shape

PIECE_ENTRIES = 1 << 20
"""Entries handled at once, which bounds the temporary arrays."""


class SparseStorage(Storage):
    """``matrix`` must be a CSR array in canonical form."""

    def __init__(self, matrix: sp.csr_array, unlisted: str) -> None:
        self.matrix, self.unlisted = matrix, unlisted
        self.shape = (int(matrix.shape[0]), int(matrix.shape[1]))

    @property
    def stored(self) -> int:
        return int(self.matrix.nnz)

    @property
    def unlisted_zeros(self) -> int:
        return self.size - self.stored if self.unlisted == "zero" else 0

    def pieces(self) -> list[Piece]:
        def locate(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            counts = np.diff(self.matrix.indptr.clip(start, stop))
            return np.repeat(np.arange(self.shape[0]), counts)[None], self.matrix.indices[None, start:stop]

        starts = range(0, max(self.stored, 1), PIECE_ENTRIES)
        spans = [(start, min(start + PIECE_ENTRIES, self.stored)) for start in starts]
        return [Piece(self.matrix.data[None, start:stop], partial(locate, start, stop)) for start, stop in spans]

    def map(self, function: Callable[[Piece], T]) -> list[T]:
        return map_in_threads(function, self.pieces())

    def at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        rows, cols = np.broadcast_arrays(rows, cols)
        if not rows.size:
            return np.empty(rows.shape)
        index = rows.ravel(), cols.ravel()
        values = np.asarray(self.matrix[index], np.float64)
        if self.unlisted == "missing":
            values[~self.with_values(np.ones(self.stored, bool))[index]] = np.nan
        return values.reshape(rows.shape)

    def dense(self) -> np.ndarray:
        values = self.matrix.toarray()
        return (
            values
            if self.unlisted == "zero"
            else np.where(self.with_values(np.ones(self.stored, bool)).toarray(), values, np.nan)
        )

    def take(self, rows: np.ndarray, cols: np.ndarray) -> Storage:
        taken = self.matrix[rows][:, cols]
        taken.sort_indices()
        return SparseStorage(taken, self.unlisted)

    def recode(self, function: Callable[[np.ndarray], np.ndarray]) -> Storage:
        return SparseStorage(self.with_values(function(self.matrix.data)), self.unlisted)

    def without(self, rows: np.ndarray, cols: np.ndarray) -> Storage:
        own = self.matrix.tocoo()  # adding matrices would drop the stored zeros
        index = np.concatenate([own.row, rows]), np.concatenate([own.col, cols])
        values = np.concatenate([own.data, np.full(len(rows), np.nan)])
        return SparseStorage(sp.csr_array((values, index), self.shape), self.unlisted)

    def with_values(self, values: np.ndarray) -> sp.csr_array:
        """The same pattern holding other values."""
        matrix = sp.csr_array((values, self.matrix.indices, self.matrix.indptr), shape=self.shape)
        matrix.has_canonical_format = True
        return matrix

    def products(self, statistics: Statistics, exposure: Storage | None, complete: bool, backend: Backend) -> Products:
        if recomputed(statistics):
            return _RecomputedProducts(self, statistics, backend)
        return _SparseProducts(self, statistics, exposure, complete, backend)


def wrap_sparse(matrix: Any, unlisted: str) -> SparseStorage:
    """Any SciPy sparse matrix. The caller's arrays are shared if they are canonical CSR, and are never changed."""
    check_shape(matrix.shape)
    matrix = sp.csr_array(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return SparseStorage(SparseStorage(matrix, unlisted).with_values(as_numeric(matrix.data[: matrix.nnz])), unlisted)


class Bags:
    """A sparse matrix whose product is a weighted sum of embeddings: several times faster than a CSR product.

    A boolean matrix must store only True, and then its values are not kept.
    """

    def __init__(self, matrix: sp.csr_array, backend: Backend) -> None:
        def tensor(part: np.ndarray) -> Tensor:
            return torch.from_numpy(np.require(part, requirements=["C", "W"])).to(backend.device)

        self.indices, self.offsets = tensor(matrix.indices), tensor(matrix.indptr)
        self.values = None if matrix.dtype == bool else tensor(matrix.data)

    def __call__(self, table: Tensor) -> Tensor:
        """``(matrix @ table).T``, for a contiguous table."""
        return embedding_bag(
            self.indices, table, self.offsets, mode="sum", per_sample_weights=self.values, include_last_offset=True
        ).T


class _SparseProducts:
    """Each statistic is a background, its value on an unlisted cell, plus a sparse correction."""

    def __init__(
        self, cells: SparseStorage, statistics: Statistics, exposure: Storage | None, complete: bool, backend: Backend
    ) -> None:
        self.shape, self.dtype = cells.shape, backend.dtype
        zeros = cells.unlisted_zeros > 0
        self.weight = full_weight(exposure, cells.shape, backend) if zeros or complete else None
        unlisted = torch.tensor(0.0 if zeros else statistics.neutral, dtype=torch.float64)
        self.backgrounds = [float(value) for value in statistics.statistics(unlisted)]
        host = Backend(backend.dtype)

        def corrections(piece: Piece) -> list[Tensor]:
            y = to_tensor(piece.y[0], host)
            weights = []
            if not complete:
                weights = [-y.isnan().to(y.dtype) if zeros else (~y.isnan()).to(y.dtype)]
                if exposure is not None:
                    weights = [weights[0] * to_tensor(exposure.at(*piece.locate())[0], host).nan_to_num()]
                y = y.nan_to_num(statistics.neutral)
            pairs = zip(statistics.statistics(y), self.backgrounds, strict=True)
            values = [value - background if background else value for value, background in pairs]
            return [value.to(backend.dtype) for value in weights + values]

        bags = []
        for parts in zip(*map(corrections, cells.pieces()), strict=True):
            indicator = all(bool((part * part).equal(part)) for part in parts)
            matrix = cells.with_values(torch.cat([part.bool() if indicator else part for part in parts]).numpy())
            if np.count_nonzero(matrix.data) < (matrix.nnz if indicator else matrix.nnz // 2):
                matrix = matrix.copy()  # the pattern is the caller's
                matrix.eliminate_zeros()
            bags.append([Bags(matrix, backend), Bags(matrix.T.tocsr(), backend)])
        self.bags: list[list[Bags] | None] = [None, *bags] if complete else list(bags)

    def __call__(self, side: int, w: Tensor) -> Tensor:
        table = torch.empty(w.shape[::-1], dtype=self.dtype, device=w.device).copy_(w.T)
        sums = w.new_empty(len(w), len(self.bags), self.shape[side])
        for s, bag in enumerate(self.bags):
            sums[:, s] = 0.0 if bag is None else bag[side](table)
        if self.weight is not None:
            sums[:, 0] += self.weight(side, w)
        for s, background in enumerate(self.backgrounds, 1):
            if background:
                sums[:, s] += background * w.sum(-1, keepdim=True)
        return sums


class _RecomputedProducts:
    """Many statistics of few distinct values, all 0 at an unlisted cell. Their weight is left at 0.

    An entry is kept only if a statistic is not 0 there, as its value's place in a table. So the memory does not grow
    with the number of statistics.
    """

    def __init__(self, cells: SparseStorage, statistics: Statistics, backend: Backend) -> None:
        self.shape, self.dtype = cells.shape, backend.dtype
        values = np.unique(np.concatenate([[0.0], *(np.unique(np.nan_to_num(piece.y)) for piece in cells.pieces())]))
        table = torch.stack(statistics.statistics(torch.from_numpy(values)))
        self.table = table.to(backend.device, backend.dtype)
        code_of = (np.arange(len(values)) * table.any(0).numpy()).astype(np.min_scalar_type(-len(values)))
        codes = [code_of[np.searchsorted(values, np.nan_to_num(piece.y[0]))] for piece in cells.pieces()]
        matrix = cells.with_values(np.concatenate(codes)).copy()
        matrix.eliminate_zeros()
        matrix = matrix.copy()  # which frees what was eliminated
        self.bags = [Bags(matrix, backend), Bags(matrix.T.tocsr(), backend)]

    def __call__(self, side: int, w: Tensor) -> Tensor:
        weights, bags = w.T.to(self.dtype).contiguous(), copy.copy(self.bags[side])
        sums, codes = w.new_zeros(len(w), 1 + len(self.table), self.shape[side]), cast(Tensor, bags.values).int()
        for s, statistic in enumerate(self.table, 1):
            bags.values = statistic.index_select(0, codes)
            sums[:, s] = bags(weights)
        return sums
