"""A table: a matrix whose cells share a family. Its two sides are the axis of the rows and an axis of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.storage import COLS, ROWS, Backend, Products, T
from pyrobic.data.units import Units
from pyrobic.families.base import BaseFamily, SizeFactors
from pyrobic.families.estimators import Estimator
from pyrobic.meter import Meter
from pyrobic.model.margins import FittedMargins, HeldMargins, Margins
from pyrobic.model.state import Blocks, Members, facing, line_dot
from pyrobic.model.views import FactorView, UnreducedView, View

KEPT_COLUMNS, KEPT_CELLS = 512, 1 << 22
"""Where each column is its own class, the statistics of all cells are kept up to these sizes."""


@dataclass(frozen=True)
class TableModel:
    """A table without its cells."""

    name: str
    number: int
    suffix: str  # what tells its Pyro sites from those of other tables
    estimator: Estimator[Any]
    margins: tuple[Margins, Margins]
    each: bool  # whether each column is a class of its own
    units: Units | None  # of its columns, if they are standardised

    @property
    def family(self) -> BaseFamily:
        return self.estimator.family

    @property
    def axes(self) -> tuple[int, int]:
        return ROWS, self.number + 1

    def site(self, name: str) -> str:
        """The name of one of its Pyro sites."""
        return name + self.suffix

    def margin_site(self, side: int) -> str:
        return self.site(("row_margin", "col_margin")[side])

    def slot(self, side: int) -> int:
        """Its place among the tables on the axis of ``side``."""
        return 0 if side else self.number

    def lines(self, members: Sequence[Members], side: int) -> tuple[Tensor, Any]:
        """The memberships and the margins of one side, out of the members of all axes."""
        own = members[self.number + 1 if side else ROWS]
        return own.phi, own.margins[0 if side else self.number]

    @cached_property
    def held_margins(self) -> dict[int, HeldMargins]:
        """The margins, fitted or not, of each side that has any."""
        return {side: margins for side, margins in enumerate(self.margins) if isinstance(margins, HeldMargins)}

    @cached_property
    def fitted_margins(self) -> dict[int, FittedMargins]:
        return {side: margins for side, margins in enumerate(self.margins) if isinstance(margins, FittedMargins)}

    @property
    def size_factors(self) -> SizeFactors:
        return [margins.size_factors for margins in self.margins]

    def with_data(self, data: Data, backend: Backend, meter: Meter, share: float = 1.0) -> Table:
        """``data`` must be checked, and in the family's units."""
        products = self.family.products(data, backend, self.size_factors)
        return self.extended(Table, data, backend, products, meter, share)

    def extended(self, kind: Callable[..., T], *values: Any) -> T:
        """The model as one of its subclasses, whose further fields have these values."""
        return kind(*(getattr(self, field.name) for field in fields(TableModel)), *values)


@dataclass(frozen=True)
class Table(TableModel):
    data: Data
    backend: Backend
    products: Products
    meter: Meter
    share: float  # of the cells that make one pass on the meter

    @cached_property
    def constant(self) -> float:
        return self.family.constant(self.data)

    @cached_property
    def log_jacobian(self) -> float:
        """What turns the density of the standardised cells into that of the cells as they were given."""
        return 0.0 if self.units is None or self.family.discrete else self.units.log_jacobian(self.data)

    def product(self, side: int, weights: Tensor) -> Tensor:
        self.meter.count(self.share)
        return self.products(side, weights)

    def view(self, side: int, members: Sequence[Members]) -> View:
        """The table as ``side`` sees it, given the members of the other side."""
        return self._columnwise if self.each else self.view_through(side, *self.lines(members, 1 - side))

    def view_through(self, side: int, weights: Tensor, margins: Any) -> View:
        """The view of ``side``, given any weights on the lines of the other side, and their margins."""
        product = partial(self.product, side)
        if not self._equal_weights:
            return View(side, self.margins[side], self.margins[1 - side].reduce(weights, margins, product))
        counts = Margins().reduce(weights, None, product)[..., 1, :]
        return FactorView(side, self.margins[side], counts, line_dot(weights, margins[..., 0, :, :]))

    @cached_property
    def _equal_weights(self) -> bool:
        factors = self.family.margin == "factor" and len(self.fitted_margins) == 2
        return factors and self.data.exposure is None and self.data.n_observed == self.data.cells.size

    @cached_property
    def _columnwise(self) -> View:
        n_cols, one = self.data.shape[COLS], torch.ones(1, dtype=torch.float64, device=self.backend.device)
        n_statistics = self.products(ROWS, one.expand(1, n_cols)).shape[1]
        if n_cols > KEPT_COLUMNS or self.data.cells.size * math.sqrt(n_statistics) > KEPT_CELLS:
            return UnreducedView(self.margins[ROWS], self.product, self.data.shape, one)
        return View(ROWS, self.margins[ROWS], self.product(ROWS, one.expand(n_cols).diag()))

    def block_stats(self, members: Sequence[Members], view: View | None = None) -> Tensor:
        """(..., J1, J2, S). A ``view`` that is up to date saves a pass over the data."""
        view = view or self.view(ROWS, members)
        return facing(view.side, view.block_stats(*self.lines(members, view.side)))

    def update(self, members: Sequence[Members], previous: Blocks | None = None, view: View | None = None) -> Blocks:
        """Step 3."""
        return self.blocks(self.block_stats(members, view), previous)

    def blocks(self, stats: Tensor, previous: Blocks | None = None) -> Blocks:
        """Step 3 from these statistics."""
        params = self.estimator.update(stats, None if previous is None else previous.params)
        return Blocks(params, self.estimator.eta(params), stats)

    def refined(self, members: Sequence[Members], blocks: Blocks) -> Blocks:
        """The blocks once step 3 has been taken on whatever their statistics miss."""
        return blocks

    def scored(self, members: Sequence[Members], blocks: Blocks) -> Blocks:
        """The same params, with the statistics that these members give them."""
        return blocks._replace(stats=self.block_stats(members))

    def restricted(self, rows: np.ndarray, cols: np.ndarray) -> Table:
        """A minibatch: a submatrix that keeps this table's statistics and margins."""
        data = self.data.take(rows, cols)
        margins = self.margins[ROWS].take(torch.from_numpy(rows)), self.margins[COLS].take(torch.from_numpy(cols))
        share = self.share * data.cells.size / self.data.cells.size
        return replace(self, margins=margins).with_data(data, self.backend, self.meter, share)

    def for_search(self) -> Self:
        rough = self.estimator.for_search()
        return self if rough is self.estimator else replace(self, estimator=rough)


def axis_site(tables: Sequence[TableModel], axis: int, name: str) -> str:
    """The Pyro site of an axis's ``"pi"`` or ``"z"``."""
    return f"{name}1" if axis == ROWS else tables[axis - 1].site(f"{name}2")


def inferred_axes(tables: Sequence[TableModel]) -> list[int]:
    """The axes whose classes are unknown: all but those where each column is its own."""
    return [ROWS, *(table.number + 1 for table in tables if not table.each)]


def site_suffix(name: str, n_tables: int) -> str:
    return f"_{name}".replace("/", "_") if n_tables > 1 else ""  # netCDF reads a slash as a folder
