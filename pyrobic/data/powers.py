"""Statistics that are powers of a cell's value, and their products in one pass over dense cells.

Most families need nothing else. The fused kernels read each cell once, in its own dtype, and store no statistic.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from torch import Tensor

kernel = numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract", "nsz"})
"""Sums may be reordered, which is what lets them vectorise, but NaN keeps its meaning."""

ROW_BLOCK = 32
"""Rows that stay in the processor's cache while each class takes its turn."""


class Powers(NamedTuple):
    """``z, ..., z ** degree`` for ``z = (y - neutral) / scale``, with a degree of at most 2."""

    degree: int = 1
    neutral: float = 0.0
    scale: float = 1.0

    def statistics(self, y: Tensor) -> list[Tensor]:
        z = y if (self.neutral, self.scale) == (0, 1) else (y - self.neutral).mul_(1 / self.scale)
        return [z, z * z] if self.degree == 2 else [z][: self.degree]

    def product(self, y: np.ndarray, w: np.ndarray, across: bool) -> np.ndarray:
        """The weighted float32 sums of the powers from 0, across each row of ``y`` or down each column."""
        exact: Any = np.float32 if y.dtype == np.float32 or y.dtype.itemsize <= 2 else np.float64
        sums = np.zeros((len(w), 3, y.shape[0 if across else 1]), np.float32)
        (_across if across else _down)(np.ascontiguousarray(y), w, exact(self.neutral), exact(1 / self.scale), sums)
        return sums[:, : self.degree + 1].swapaxes(0, 1)


@kernel
def _standard(value: float, centre: float, factor: float) -> tuple[np.float32, np.float32]:
    """The powers 0 and 1 of a cell. Both are 0 if it is missing."""
    z = np.float32((value - centre) * factor)
    return (np.float32(1), z) if z == z else (np.float32(0), np.float32(0))


@kernel
def _across(y: np.ndarray, w: np.ndarray, centre: float, factor: float, sums: np.ndarray) -> None:
    """Three classes at a time, so that nine sums share each cell's conversion."""
    last = len(w) - 1
    for i in range(len(y)):
        row = y[i]
        for first in range(0, len(w), 3):
            second, third = min(first + 1, last), min(first + 2, last)
            u, v, x = w[first], w[second], w[third]
            u0 = u1 = u2 = v0 = v1 = v2 = x0 = x1 = x2 = np.float32(0)
            for j in range(len(row)):
                seen, z = _standard(row[j], centre, factor)
                square = z * z
                u0, u1, u2 = u0 + u[j] * seen, u1 + u[j] * z, u2 + u[j] * square
                v0, v1, v2 = v0 + v[j] * seen, v1 + v[j] * z, v2 + v[j] * square
                x0, x1, x2 = x0 + x[j] * seen, x1 + x[j] * z, x2 + x[j] * square
            sums[first, 0, i], sums[first, 1, i], sums[first, 2, i] = u0, u1, u2
            sums[second, 0, i], sums[second, 1, i], sums[second, 2, i] = v0, v1, v2
            sums[third, 0, i], sums[third, 1, i], sums[third, 2, i] = x0, x1, x2


@kernel
def _down(y: np.ndarray, w: np.ndarray, centre: float, factor: float, sums: np.ndarray) -> None:
    """Four of a class's rows at a time. Rows of weight 0 are skipped, so certain labels cost one read of the cells."""
    rows, weights = np.empty(ROW_BLOCK + 3, np.int64), np.empty(ROW_BLOCK + 3, np.float32)
    for start in range(0, len(y), ROW_BLOCK):
        for k in range(len(w)):
            n = 0
            for i in range(start, min(start + ROW_BLOCK, len(y))):
                rows[n], weights[n] = i, w[k, i]
                n += 1 if w[k, i] != 0 else 0
            for padding in range(n, n + 3):
                rows[padding], weights[padding] = start, 0
            zeroth, first, second = sums[k, 0], sums[k, 1], sums[k, 2]
            for at in range(0, n, 4):
                a, b, c, d = y[rows[at]], y[rows[at + 1]], y[rows[at + 2]], y[rows[at + 3]]
                wa, wb, wc, wd = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
                for j in range(len(a)):
                    (sa, za), (sb, zb) = _standard(a[j], centre, factor), _standard(b[j], centre, factor)
                    (sc, zc), (sd, zd) = _standard(c[j], centre, factor), _standard(d[j], centre, factor)
                    zeroth[j] += wa * sa + wb * sb + wc * sc + wd * sd
                    first[j] += wa * za + wb * zb + wc * zc + wd * zd
                    second[j] += wa * za * za + wb * zb * zb + wc * zc * zc + wd * zd * zd
