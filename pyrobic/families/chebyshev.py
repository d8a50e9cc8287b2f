"""Chebyshev series in a cell's offset, which is the sum of a row's part and a column's part.

A smooth function of the offset is replaced by the polynomial that agrees with it at a few nodes. A polynomial in a sum
is a sum of products of polynomials in its two parts, so it can be added up through the two products.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

MOST_TERMS = 30
"""In the series of one part. Beyond this, rounding in the powers would outweigh the gain."""


class Span(NamedTuple):
    """The interval ``centre +- reach``, and the number of terms of a series on it."""

    centre: float = 0.0
    reach: float = 0.0
    terms: int = 1

    @property
    def nodes(self) -> np.ndarray:
        return self.centre + self.reach * chebyshev.chebpts1(self.terms)


def span_for(low: float, high: float, strip: float, error: float, most: int = MOST_TERMS) -> Span:
    """With the terms that reach ``error`` for a function whose poles lie ``strip`` from the real line (Bernstein)."""
    if high <= low:
        return Span(low)
    reach = (high - low) / 2
    terms = math.ceil(-math.log(error) / math.asinh(strip / reach))
    return Span(low + reach, reach, min(max(terms, 4), most))


def _to_series(terms: int) -> np.ndarray:
    return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(terms), terms - 1))


def _in_powers(terms: int) -> np.ndarray:
    return np.array([np.pad(chebyshev.cheb2poly(row), (0, terms - 1 - n)) for n, row in enumerate(np.eye(terms))])


@lru_cache(maxsize=64)
def nodes_and_series(span: Span, device: torch.device) -> tuple[Tensor, Tensor]:
    """The nodes, and the matrix that takes a function's values there to the coefficients of its series."""
    return torch.tensor(span.nodes, device=device), torch.tensor(_to_series(span.terms), device=device)


@lru_cache(maxsize=64)
def from_powers(terms: int, device: torch.device) -> Tensor:
    """The matrix that takes the powers of a number to the Chebyshev polynomials at it."""
    return torch.tensor(_in_powers(terms), device=device)


@lru_cache(maxsize=64)
def mixing(own: Span, other: Span, whole: Span, device: torch.device) -> Tensor:
    """``[p, q, n]``: the share of power p of one part, times polynomial q of the other, in polynomial n of their sum."""
    offsets = (own.nodes[:, None] + other.nodes - whole.centre) / (whole.reach or 1.0)
    values = torch.tensor(chebyshev.chebvander(offsets, whole.terms - 1))
    series = torch.tensordot(torch.tensor(_to_series(own.terms)), torch.tensor(_to_series(other.terms)) @ values, 1)
    return torch.tensordot(torch.tensor(_in_powers(own.terms).T), series, 1).to(device)
