"""The latent block model in Pyro: the public definition of what pyrobic fits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.nn import PyroParam
from pyro.ops.indexing import Vindex
from torch import Tensor
from torch.distributions import constraints

from pyrobic.data.data import as_data
from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.counts import fixed_counts
from pyrobic.families.margins import MARGIN_SITES
from pyrobic.families.modes import margins_of
from pyrobic.families.problem import Problem, make_problem
from pyrobic.ppl.module import LocalModule, local_parameters

MAX_ENUMERATED = 1 << 26
"""The most pairs of a cell and a block in one call. With their gradients they take several gigabytes."""

Batch = Sequence[int | Tensor | None] | None
"""For rows and for columns: how many to draw at random, which to take, or None for all."""


class Globals(NamedTuple):
    theta: Tensor
    pi: tuple[Tensor, Tensor]


class BiclusterModel(LocalModule):
    """Rows and columns have classes, and each cell depends on the block that it falls in.

    The sites are ``theta``, ``pi1`` and ``pi2`` (parameters when ``prior=None``), ``z1`` and ``row_margin`` in the
    plate ``rows``, ``z2`` and ``col_margin`` in the plate ``cols``, and ``y`` in both. All are in float64.

    To extend the model, override ``block_parameters``, ``class_probabilities`` or ``cell_likelihood``. Declare any
    further global variable as a ``pyro.nn.PyroSample``, or sample it in one of the first two.

    Parameters
    ----------
    data, family, n_classes, exposure, unlisted, **options
        As in ``pyrobic.fit``. The options are ``margins``, ``prior``, ``device`` and ``dtype``.

    Attributes
    ----------
    family
        The family, set to the scale of the data.
    n_classes, shape
        The class counts and the shape of the data.
    """

    theta: Any
    pi1: Any
    pi2: Any

    def __init__(
        self, data: Any, family: Any, n_classes: Any, *, exposure: Any = None, unlisted: Any = None, **options: Any
    ) -> None:
        super().__init__()
        bound = isinstance(data, Problem)  # `pyrobic.fit` has checked its arguments already
        self.problem = data if bound else make_problem(as_data(data, exposure, unlisted), family, **options)
        self.family, self.shape = self.problem.family, self.problem.data.shape
        self.n_classes = fixed_counts(n_classes, self.shape)
        self.margins = margins_of(self.problem.modes)
        self._all_cells: tuple[Tensor, Tensor, Tensor | None] | None = None
        if not self.family.bayesian:
            pi1, pi2 = (self.problem.tensor(np.full(count, 1 / count)) for count in self.n_classes)
            whole = self.problem.block_stats(*(self.problem.one_class(mode) for mode in (ROWS, COLS)))
            self.set_estimates(self.family.update(whole.expand(*self.n_classes, -1)), pi1, pi2)

    def forward(self, batch: Batch = None, only_globals: bool = False) -> Any:
        """Run the model, on all cells or on a minibatch of rows and columns, and return the cells."""
        for name in self._pyro_samples:  # sampled here, outside the plates
            getattr(self, name)
        theta = self.block_parameters().double()
        pi = (self.class_probabilities(ROWS).double(), self.class_probabilities(COLS).double())
        if only_globals:
            return Globals(theta, pi)
        row_plate, col_plate = self.plates(batch)
        with row_plate as rows:
            z1 = pyro.sample("z1", dist.Categorical(of_lines(pi[ROWS], rows[:, None])))
            levels = self._sample_margin(ROWS)
        with col_plate as cols:
            z2 = pyro.sample("z2", dist.Categorical(of_lines(pi[COLS], cols)))
            levels += self._sample_margin(COLS)
        self._check_size(z1, z2, len(rows) * len(cols))
        y, observed, exposure = self.cells(rows, cols)
        blocks = Vindex(theta)[(..., z1, z2) + (slice(None),) * len(self.family.event_shape)]
        with row_plate, col_plate:
            cell = self.cell_distribution(blocks, rows[:, None], cols[None, :], exposure, levels)
            return pyro.sample("y", cell.mask(observed), obs=y)

    def block_parameters(self) -> Tensor:
        """Sample the site ``theta``, of shape (J1, J2) or (J1, J2, components)."""
        if not self.family.bayesian:
            return self.family.clamp(self.theta)
        return pyro.sample("theta", self.family.prior(self.problem.backend.device).expand(self.n_classes).to_event(2))

    def class_probabilities(self, mode: int) -> Tensor:
        """The prior class probabilities of the rows (``mode`` 0) or the columns (1): (J,), or (lines, J)."""
        name = f"pi{mode + 1}"
        if not self.family.bayesian:
            return getattr(self, name)
        concentration = self.problem.tensor(np.full(self.n_classes[mode], self.problem.pi_prior))
        return pyro.sample(name, dist.Dirichlet(concentration))

    def cell_likelihood(self, theta: Tensor, rows: Tensor, cols: Tensor, exposure: Tensor | None) -> Any:
        """The distribution of the cells at ``rows`` and ``cols``, whose blocks have ``theta``. All four broadcast."""
        return self.family.likelihood(theta, exposure)

    def cell_distribution(
        self, theta: Tensor, rows: Tensor, cols: Tensor, exposure: Tensor | None, levels: Sequence[Tensor]
    ) -> Any:
        """``cell_likelihood`` after these values of the margins have acted."""
        for level, (margin, _) in zip(levels, self.margins.values(), strict=True):
            theta, exposure = margin.apply(theta, exposure, level)
        return self.cell_likelihood(theta, rows, cols, exposure)

    @property
    def terms_in_block(self) -> int:
        """The memory that a cell takes in one block, against a simple family's. The gradient holds every level."""
        return 1 + self.family.n_free // 4

    def plates(self, batch: Batch) -> tuple[Any, Any]:
        def plate(name: str, size: int, lines: int | Tensor | None, dim: int) -> Any:
            chosen: Any = {"subsample" if isinstance(lines, Tensor) else "subsample_size": lines}
            return pyro.plate(name, size, dim=dim, device=str(self.problem.backend.device), **chosen)

        rows, cols = (None, None) if batch is None else batch
        return plate("rows", self.shape[ROWS], rows, -2), plate("cols", self.shape[COLS], cols, -1)

    def cells(self, rows: Tensor, cols: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The values of these rows and columns, which of them are observed, and their exposures."""
        everything = all(torch.equal(i.cpu(), torch.arange(n)) for i, n in zip((rows, cols), self.shape, strict=True))
        if everything and self._all_cells is not None:
            return self._all_cells
        data, device, grid = self.problem.data, self.problem.backend.device, np.ix_(rows.tolist(), cols.tolist())
        y, t = data.cells.at(*grid), data.exposure_at(*grid)
        observed = ~np.isnan(y) if t is None else ~np.isnan(y) & (t > 0)
        exposure = None if t is None else self.problem.tensor(np.where(observed, t, 1.0))
        cells = self.family.observations(y).to(device), torch.as_tensor(observed, device=device), exposure
        if everything:
            self._all_cells = cells
        return cells

    @contextmanager
    def given(self, values: Mapping[str, Tensor]) -> Iterator[Globals]:
        """A context in which the global sites have these values, for calling ``cell_distribution``."""
        with local_parameters(), self._pyro_context, poutine.block(), poutine.condition(data=dict(values)):
            yield self.forward(only_globals=True)

    def overrides(self, *methods: str) -> list[str]:
        """Those of ``methods`` that differ from this class's own."""
        return [m for m in methods if getattr(getattr(self, m), "__func__", None) is not getattr(BiclusterModel, m)]

    def set_estimates(self, theta: Tensor, pi1: Tensor, pi2: Tensor) -> None:
        """With ``prior=None``, set the parameters."""
        self.theta = PyroParam(theta.clone(), self.family.theta_constraint)
        self.pi1 = PyroParam(pi1.clamp_min(1e-300), constraints.simplex)
        self.pi2 = PyroParam(pi2.clamp_min(1e-300), constraints.simplex)

    def _sample_margin(self, mode: int) -> list[Tensor]:
        if mode not in self.margins:
            return []
        return [pyro.sample(MARGIN_SITES[mode], self.margins[mode][0].prior())]

    def _check_size(self, z1: Tensor, z2: Tensor, n_cells: int) -> None:
        size = n_cells * torch.broadcast_shapes(z1.shape, z2.shape)[:-2].numel() * self.terms_in_block
        if size > MAX_ENUMERATED:
            raise ValueError(
                f"this call needs {size:,} likelihood terms at once, past the limit of {MAX_ENUMERATED:,}: "
                "use pyrobic.FactoredELBO, or pass a smaller batch=(rows, columns) to the model and the guide"
            )


def of_lines(probabilities: Tensor, lines: Tensor) -> Tensor:
    """The class probabilities of these lines. Only (lines, J) differs between lines: more dimensions hold particles."""
    return probabilities[lines] if probabilities.ndim == 2 else probabilities
