"""Dask arrays, with dense or sparse chunks. The chunks stay where they are; only weights and sums travel.

Each chunk is wrapped in the storage that it would have in memory, so no product is written a second time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pyrobic.data.dense import DenseStorage
from pyrobic.data.incremental import Incremental
from pyrobic.data.sparse import SparseStorage, wrap_sparse
from pyrobic.data.storage import Backend, Piece, Products, Statistics, Storage, T, as_numeric


class ChunkedStorage(Storage):
    def __init__(self, array: da.Array, unlisted: str | None) -> None:
        if np.isnan(array.shape).any():
            raise ValueError("data has chunks of unknown size: call compute_chunk_sizes() on it first")
        if array.dtype.kind not in "biuf":
            raise ValueError(f"data in a Dask array must hold real numbers, not {array.dtype}")
        self.array, self.unlisted = array, unlisted or "zero"
        self.shape = (int(array.shape[0]), int(array.shape[1]))
        self.edges = [np.cumsum([0, *sizes]) for sizes in array.chunks]
        self._blocks = array.to_delayed()
        self._counts: tuple[int, int] | None = None
        if unlisted == "missing" and not any(self._each(_is_sparse)):
            raise ValueError("unlisted='missing' is for sparse data; in a dense matrix, mark missing cells with NaN")

    @property
    def stored(self) -> int:
        return self._counted()[0]

    @property
    def unlisted_zeros(self) -> int:
        return self._counted()[1]

    def _counted(self) -> tuple[int, int]:
        if self._counts is None:
            counts = self._each(_count)
            self._counts = sum(stored for stored, _ in counts), sum(zeros for _, zeros in counts)
        return self._counts

    def map(self, function: Callable[[Piece], T]) -> list[T]:
        return self.map_with(None, function)

    def map_with(self, other: Storage | None, function: Callable[[Piece], T]) -> list[T]:
        shared, parts = _literal(partial(_map, function)), self._parts_of(other)
        found = _compute([self._task(shared, *index, parts[index]) for index in self._indices()])
        return [result for results in found for result in results]

    def at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        rows, cols = np.broadcast_arrays(rows, cols)
        i, j = rows.ravel(), cols.ravel()
        which = np.ravel_multi_index((self._chunk_of(0, i), self._chunk_of(1, j)), self._blocks.shape)
        order = np.argsort(which, kind="stable")
        groups = [group for group in np.split(order, np.flatnonzero(np.diff(which[order])) + 1) if len(group)]
        tasks = [self._task(_at, *divmod(which[g[0]], self._blocks.shape[1]), i[g], j[g]) for g in groups]
        values = np.empty(len(i))
        for group, found in zip(groups, _compute(tasks), strict=True):
            values[group] = found
        return values.reshape(rows.shape)

    def take(self, rows: np.ndarray, cols: np.ndarray) -> Storage:
        ranked, places = zip(*(np.unique(lines, return_inverse=True) for lines in (rows, cols)), strict=True)
        parts = [
            np.split(lines, np.searchsorted(lines, edges[1:-1]))
            for lines, edges in zip(ranked, self.edges, strict=True)
        ]
        tasks = [
            [self._task(_take, a, b, i, j) for b, j in enumerate(parts[1]) if len(j)]
            for a, i in enumerate(parts[0])
            if len(i)
        ]
        grid = _compute(tasks)
        if sp.issparse(grid[0][0]):
            return wrap_sparse(sp.block_array(grid), self.unlisted).take(*places)
        return DenseStorage(np.block(list(grid))).take(*places)

    def some_rows(self, rows: np.ndarray) -> Storage:
        by_chunk = np.split(rows, np.searchsorted(rows, self.edges[0][1:-1]))
        columns = [np.arange(start, stop) for start, stop in pairwise(self.edges[1]) if stop > start]

        def chunk(i: np.ndarray, j: np.ndarray) -> da.Array:
            task = self._task(_take, *(int(self._chunk_of(side, at[0])) for side, at in enumerate((i, j))), i, j)
            return da.from_delayed(task, (len(i), len(j)), meta=np.empty((0, 0), self.array.dtype))

        return ChunkedStorage(da.block([[chunk(i, j) for j in columns] for i in by_chunk if len(i)]), self.unlisted)

    def recode(self, function: Callable[[np.ndarray], np.ndarray]) -> Storage:
        return self._changed(partial(_recode, function))

    def without(self, rows: np.ndarray, cols: np.ndarray) -> Storage:
        return self._changed(partial(_without, rows, cols))

    def products(self, statistics: Statistics, exposure: Storage | None, complete: bool, backend: Backend) -> Products:
        exposures = self._parts_of(exposure)

        def compute(side: int, w: Tensor, among: np.ndarray | None) -> Tensor:
            whole = np.zeros((len(w), self.shape[1 - side]))
            whole[:, slice(None) if among is None else among] = w.numpy()
            parts = np.split(whole, self.edges[1 - side][1:-1], 1)
            sent = {at: _literal(part) for at, part in enumerate(parts) if among is None or part.any()}
            product = _literal(partial(_product, statistics, complete, backend, side))
            lines: dict[int, list[Any]] = defaultdict(list)
            for index in self._indices():
                if index[1 - side] in sent:
                    lines[index[side]].append(self._task(product, *index, sent[index[1 - side]], exposures[index]))
            sums = _compute([dask.delayed(sum)(lines[at]) for at in sorted(lines)])
            return torch.from_numpy(np.concatenate(sums, -1))

        # A correction reads only the chunks in which a weight changed, so it never costs more than a whole product.
        sides = [Incremental(partial(compute, side), few=0.5) for side in (0, 1)]
        return lambda side, w: sides[side](w.to("cpu", backend.dtype)).to(w.device, copy=True)

    def _parts_of(self, other: Storage | None) -> dict[tuple[int, int], Any]:
        """The part of another matrix, such as the exposure, that belongs to each chunk."""
        if other is None:
            return dict.fromkeys(self._indices())
        if isinstance(other, ChunkedStorage):
            blocks = other.array.rechunk(self.array.chunks).to_delayed()
            return {index: dask.delayed(_wrap)(blocks[index], other.unlisted) for index in self._indices()}
        parts = {}
        for index in self._indices():
            lines = [np.arange(*edges[at : at + 2]) for at, edges in zip(index, self.edges, strict=True)]
            parts[index] = _literal(other.take(*lines))
        return parts

    def _indices(self) -> Iterator[tuple[int, int]]:
        sizes = self.array.chunks
        return ((a, b) for a, b in np.ndindex(self._blocks.shape) if sizes[0][a] and sizes[1][b])

    def _chunk_of(self, side: int, lines: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges[side], lines, "right") - 1

    def _task(self, function: Any, a: int, b: int, *arguments: Any) -> Any:
        """``function(storage of chunk (a, b), its first row and column, *arguments)``, not yet computed."""
        origin = (int(self.edges[0][a]), int(self.edges[1][b]))
        return dask.delayed(_on_chunk)(function, self._blocks[a, b], self.unlisted, origin, *arguments)

    def _each(self, function: Callable[..., T]) -> list[T]:
        shared = _literal(function)
        return _compute([self._task(shared, *index) for index in self._indices()])

    def _changed(self, function: Callable[..., Any]) -> Storage:
        def changed(block: Any, block_info: Any) -> Any:
            origin = tuple(start for start, _ in block_info[0]["array-location"])
            return _on_chunk(function, block, unlisted, origin)

        unlisted = self.unlisted
        array = self.array.map_blocks(changed, dtype=np.float64, meta=np.empty((0, 0)))
        return ChunkedStorage(array, unlisted)


def _literal(value: Any) -> Any:
    """One key for a value, so that it reaches each worker once and Dask neither hashes nor searches it."""
    return dask.delayed(value, pure=False, traverse=False)


def _compute(tasks: list[Any]) -> list[Any]:
    # Dask runs on the active client if there is one, and otherwise on local threads.
    return list(dask.compute(*tasks, optimize_graph=False))


def _wrap(block: Any, unlisted: str) -> Storage:
    if hasattr(block, "to_scipy_sparse"):  # a chunk from the `sparse` package
        block = block.to_scipy_sparse()
    if sp.issparse(block):
        return wrap_sparse(block, unlisted)
    block = np.ma.filled(block.astype(np.float64), np.nan) if np.ma.isMaskedArray(block) else np.asarray(block)
    return DenseStorage(as_numeric(block))


def _contents(cells: Any) -> Any:
    return cells.matrix if isinstance(cells, SparseStorage) else cells.array


def _on_chunk(function: Callable[..., T], block: Any, unlisted: str, origin: tuple[int, ...], *arguments: Any) -> T:
    return function(_wrap(block, unlisted), origin, *arguments)


def _is_sparse(cells: Storage, origin: tuple[int, int]) -> bool:
    return isinstance(cells, SparseStorage)


def _count(cells: Storage, origin: tuple[int, int]) -> tuple[int, int]:
    return cells.stored, cells.unlisted_zeros


def _map(function: Callable[[Piece], T], cells: Storage, origin: tuple[int, int], other: Storage | None) -> list[T]:
    def shifted(piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        rows, cols = piece.locate()
        return rows + np.int64(origin[0]), cols + np.int64(origin[1])

    return cells.map_with(other, lambda piece: function(piece._replace(locate=partial(shifted, piece))))


def _at(cells: Storage, origin: tuple[int, int], rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    return cells.at(rows - origin[0], cols - origin[1])


def _take(cells: Storage, origin: tuple[int, int], rows: np.ndarray, cols: np.ndarray) -> Any:
    return _contents(cells.take(rows - origin[0], cols - origin[1]))


def _recode(function: Callable[[np.ndarray], np.ndarray], cells: Storage, origin: tuple[int, int]) -> Any:
    return _contents(cells.recode(function))


def _without(rows: np.ndarray, cols: np.ndarray, cells: Storage, origin: tuple[int, int]) -> Any:
    rows, cols = rows - origin[0], cols - origin[1]
    inside = (rows >= 0) & (rows < cells.shape[0]) & (cols >= 0) & (cols < cells.shape[1])
    return _contents(cells.without(rows[inside], cols[inside]))


def _product(
    statistics: Statistics,
    complete: bool,
    backend: Backend,
    side: int,
    cells: Storage,
    origin: tuple[int, int],
    w: np.ndarray,
    exposure: Storage | None,
) -> np.ndarray:
    products = cells.products(statistics, exposure, complete, backend)
    return products(side, torch.tensor(w, device=backend.device)).cpu().numpy()
