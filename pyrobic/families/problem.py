"""A family bound to data: everything about a fit but its class counts and its method."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.storage import COLS, ROWS, Backend, Products
from pyrobic.families.base import BaseFamily, checked_number
from pyrobic.families.known import known_labels
from pyrobic.families.margins import Margins
from pyrobic.families.modes import Mode, make_mode, margins_of
from pyrobic.families.registry import get_family
from pyrobic.meter import Meter

MARGINS: dict[str | None, list[int]] = {None: [], "rows": [ROWS], "cols": [COLS], "both": [ROWS, COLS]}

FLOAT64_CELLS = 1 << 20
"""Up to this many stored cells float32 would save next to nothing, so the default is float64."""


@dataclass(frozen=True)
class Problem:
    data: Data
    family: BaseFamily
    backend: Backend
    products: Products
    modes: tuple[Mode, Mode]
    pi_prior: float  # the concentration of the Dirichlet prior on the class proportions
    meter: Meter = field(default_factory=Meter)
    share: float = 1.0  # of the cells of the problem that `meter` belongs to

    @cached_property
    def constant(self) -> float:
        return self.family.constant(self.data)

    @property
    def margins(self) -> list[int]:
        return list(margins_of(self.modes))

    def reduce(self, mode: int, phi: Tensor, q: Tensor | None) -> Tensor:
        """The reduced statistics of ``mode``, given the other mode's memberships and margins."""
        self.meter.count(self.share)
        return self.modes[1 - mode].reduce(phi, q, partial(self.products, mode))

    def block_stats(self, rows: Any, cols: Any) -> Tensor:
        """The statistics of the blocks, given each mode's memberships and margins."""
        return self.modes[ROWS].block_stats(*rows, self.reduce(ROWS, *cols))  # type: ignore[call-arg]

    def proportions(self, phi: Tensor, prior: Tensor | None = None) -> Tensor:
        """Step 3 for pi: the proportions, or under a prior their Dirichlet concentration."""
        if self.family.bayesian:
            return phi.sum(-1) + (self.pi_prior if prior is None else prior)
        return phi.mean(-1)

    def one_class(self, mode: int) -> tuple[Tensor, Tensor | None]:
        """The memberships and margins of a mode that has a single class."""
        phi = self.tensor(np.ones((1, self.modes[mode].size)))
        return phi, self.modes[mode].first_q(phi)

    def tensor(self, values: Any) -> Tensor:
        """A float64 copy on the problem's device."""
        return torch.tensor(np.ascontiguousarray(values), dtype=torch.float64, device=self.backend.device)

    def afresh(self, rows: np.ndarray, cols: np.ndarray) -> Problem | None:
        """The same model on a submatrix, as a problem of its own. None if its cells are all alike or missing."""
        data = self.data.take(rows, cols)
        if not data.profile().squares:
            return None
        known = [mode.known for mode in self._modes_at(rows, cols)]
        problem = assemble(data, self.family, self.backend, self.margins, known, self.pi_prior)
        return replace(problem, meter=self.meter, share=self.share * data.cells.size / self.data.cells.size)

    def unpinned(self) -> Problem:
        """The same problem without its known labels."""
        rows, cols = (replace(mode, known=None) for mode in self.modes)
        return replace(self, modes=(rows, cols))

    def under(self, family: BaseFamily) -> Problem:
        """The same data, margins and known labels under another family, which is already bound."""
        known = [mode.known for mode in self.modes]
        problem = assemble(self.data, family, self.backend, self.margins, known, self.pi_prior)
        return replace(problem, meter=self.meter, share=self.share)

    def restricted(self, rows: np.ndarray, cols: np.ndarray) -> Problem:
        """A minibatch: a submatrix that keeps this problem's statistics and margins."""
        data, modes = self.data.take(rows, cols), self._modes_at(rows, cols)
        products = self.family.products(data, self.backend, margins_of(modes))
        share = self.share * data.cells.size / self.data.cells.size
        return replace(self, data=data, products=products, modes=modes, share=share)

    def _modes_at(self, rows: np.ndarray, cols: np.ndarray) -> tuple[Mode, Mode]:
        return self.modes[ROWS].take(torch.from_numpy(rows)), self.modes[COLS].take(torch.from_numpy(cols))

    def with_new_products(self, dtype: torch.dtype | None = None) -> Problem:
        """The same problem with its products made anew, in another precision if one is given."""
        backend = self.backend._replace(dtype=dtype or self.backend.dtype)
        products = self.family.products(self.data, backend, margins_of(self.modes))
        return replace(self, backend=backend, products=products)


def make_problem(
    data: Data,
    family: Any,
    *,
    margins: str | None = None,
    prior: Any = "weak",
    known: tuple[Any, Any] = (None, None),
    by: str | None = None,
    device: Any = "cpu",
    dtype: torch.dtype | None = None,
) -> Problem:
    """Check the arguments of ``pyrobic.fit`` that define the model, and bind them together."""
    family = get_family(family)
    if not isinstance(margins, str | None) or margins not in MARGINS:
        raise ValueError(f"margins must be 'rows', 'cols', 'both' or None, not {margins!r}")
    if margins is not None and family.margin is None:
        raise ValueError(f"margins do not apply to the {family.name} family, only to counts and to gaussian data")
    if not (prior is None or isinstance(prior, Mapping) or (isinstance(prior, str) and prior == "weak")):
        raise ValueError(f"prior must be 'weak', None or a dict of hyperparameters, not {prior!r}")
    given = dict(prior) if isinstance(prior, Mapping) else {}
    pi_prior = checked_number("pi", given.pop("pi", 1.0))
    backend = checked_backend(data, dtype, device)
    labels = [known_labels(known[mode], data, mode, by, backend) for mode in (ROWS, COLS)]
    family, data = family.bind(data, None if prior is None else given)
    if dtype is None and family.has_outliers:
        backend = backend._replace(dtype=torch.float64)
    problem = assemble(data, family, backend, MARGINS[margins], labels, pi_prior)
    if margins is not None:
        family = problem.family
        family.hyper |= family.refit_prior(problem.block_stats(problem.one_class(ROWS), problem.one_class(COLS))[0, 0])
        family.hyper |= {key: family.checked_hyperparameter(key, given[key], family.hyper[key]) for key in given}
    return problem


def assemble(
    data: Data, family: BaseFamily, backend: Backend, margins: list[int], known: list[Tensor | None], pi_prior: float
) -> Problem:
    """The problem of a family that is already bound."""

    def find_margins(products: Products) -> Margins:
        if family.margin is None or not margins:
            return {}
        ones = [torch.ones(size, dtype=torch.float64, device=backend.device) for size in data.shape]
        return family.margin.estimate(family, ones, margins, products)

    prepared, products, found = family.prepare(data, backend, find_margins)
    rows, cols = (make_mode(data.shape[mode], known[mode], found.get(mode)) for mode in (ROWS, COLS))
    return Problem(data, prepared, backend, products, (rows, cols), pi_prior)


def checked_backend(data: Data, dtype: Any, device: Any) -> Backend:
    if dtype not in (None, torch.float32, torch.float64):
        raise ValueError(f"dtype must be torch.float32, torch.float64 or None, not {dtype!r}")
    try:
        device = torch.empty(0, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device={device!r} cannot be used here: {str(error).splitlines()[0]}") from error
    return Backend(dtype or (torch.float64 if data.cells.stored <= FLOAT64_CELLS else torch.float32), device)
