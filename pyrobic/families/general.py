"""Families that are given only as a Pyro distribution, for which step 3 is solved numerically."""

from __future__ import annotations

import copy
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints, transforms

from pyrobic.data.data import Data
from pyrobic.data.entries import Entries, list_entries
from pyrobic.data.powers import Powers
from pyrobic.data.storage import Backend, Products
from pyrobic.families import newton
from pyrobic.families.base import BaseFamily, Level, checked_number, tails
from pyrobic.families.coding import Coding, make_coding
from pyrobic.families.factors import FixedFactors
from pyrobic.families.levels import against_first, level_counts
from pyrobic.families.margins import Margins

SAMPLE, GUESSES = 4096, 625
"""Cells to which the single block that centres the prior is fitted, and the most guesses tried as its start."""

PRIOR_SD = 3.0
"""The weak prior's standard deviation, in each parameter's ``units``."""

REACH = 16.0
"""A constrained parameter stays this near the single block's on its log or logit scale, so that it stays finite."""

TOLERANCE, COLD_TOLERANCE, WARM_TOLERANCE = 1e-7, 0.05, 1.0
"""Nats that Newton's last step may promise: in a fit; in a search; and there, when the next sweep will go on."""

LIGHT, HASTY_LIGHT = 1e-10, 1e-5
"""Terms of less weight than this are left out of step 3: in a fit, and in a search."""


class Terms(NamedTuple):
    """Weighted cells, each assigned to a block by its number."""

    block: Tensor
    y: Tensor
    t: Tensor
    weight: Tensor


class Family(BaseFamily):
    """A family of your own: name its parameters, and return a Pyro distribution for them.

    Theta holds the parameters in the order of ``parameters``. Under a prior, each block has a normal prior on the
    unconstrained scale (``prior={"mean": [...], "sd": [...]}``) and a Laplace approximation to its posterior.

    Attributes
    ----------
    parameters
        The constraint of each parameter. Each is one number for each block.
    takes_exposure
        Set it if ``distribution`` has an ``exposure`` argument. The family then accepts ``exposure`` and ``margins``.

    Examples
    --------
    >>> import pyro.distributions as dist
    >>> class Waiting(Family):
    ...     parameters = {"rate": dist.constraints.positive}
    ...
    ...     def distribution(self, rate):
    ...         return dist.Exponential(rate)
    """

    parameters: ClassVar[Mapping[str, constraints.Constraint]]
    origin: Sequence[float] = ()  # the single block's parameters, unconstrained
    units: Sequence[float] = ()  # a step of each unconstrained parameter that changes a cell's distribution markedly
    coding: Coding
    hasty = False
    search_effort = 0.3
    filler: float  # a value in the support

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__
        cls.margin = FixedFactors if cls.takes_exposure else None

    @abstractmethod
    def distribution(self, *parameters: Any, **named: Any) -> Distribution:
        """The distribution of a cell. It gets each parameter by name, as a tensor, and must broadcast."""

    def likelihood(self, theta: Tensor, exposure: Tensor | None = None) -> Distribution:
        named = dict(zip(self.parameters, self._as_vector(theta).unbind(-1), strict=True))
        if self.takes_exposure:
            named["exposure"] = theta.new_ones(()) if exposure is None else exposure
        return self.distribution(**named)

    # ---- Binding

    def check_support(self, data: Data) -> None:
        super().check_support(data)
        cell = self.likelihood(self.constrain(torch.zeros(self.n_free, dtype=torch.float64)))
        if not hasattr(cell, "mask"):
            raise ValueError(f"{self.name}.distribution must return one of pyro.distributions, not {type(cell)}")
        support: Any = cell.support
        rule = f"the {self.name} family needs values in {support}"
        data.require(lambda y: (y == y) & ~support.check(torch.tensor(y, dtype=torch.float64)).numpy(), rule)
        if data.cells.unlisted_zeros and not support.check(torch.zeros(())):
            raise ValueError(f"data: {rule}, but its unlisted cells are zero; did you mean unlisted='missing'?")
        self.discrete = support.is_discrete  # type: ignore[misc]

    def adapt(self, data: Data) -> dict[str, Any]:
        cells = data.sample(SAMPLE)
        exposure = data.exposure_at(cells.rows, cells.cols)
        y, t = torch.tensor(cells.y), torch.tensor(np.ones(len(cells.y)) if exposure is None else exposure)
        y, t = y[t > 0], t[t > 0]
        if not len(y):
            raise ValueError("exposure is zero for the observed cells, so nothing was observed")
        self.filler = float(y[0])
        spread = data.profile().variance ** 0.5 or 1.0
        self._fit_single_block(y, t, self._first_guess(y, t, abs(data.profile().mean) or 1.0, spread), spread)
        # A location may lie anywhere in the data's range, however tightly most cells cluster.
        least = [spread if real and not self.discrete else 0.0 for real in self._unbounded]
        return {"mean": self.origin, "sd": [PRIOR_SD * max(pair) for pair in zip(self.units, least, strict=True)]}

    def _first_guess(self, y: Tensor, t: Tensor, size: float, spread: float) -> list[float]:
        """Unconstrained parameters, each at whichever of the data's own scales suits it."""
        scales = np.log([1.0, spread, size, 1 / size, size / float(t.mean())]).tolist()
        options = [[0.0, float(y.median()), scales[2]] if real else scales for real in self._unbounded]
        guesses = y.new_tensor(list(itertools.islice(itertools.product(*options), GUESSES)))
        fits = self.log_likelihood(self.constrain(guesses)[:, None], y, t).nan_to_num(-torch.inf).sum(-1)
        return guesses[fits.argmax()].tolist()

    def _fit_single_block(self, y: Tensor, t: Tensor, guess: list[float], spread: float) -> None:
        """Set ``origin`` and ``units``."""
        pooled = copy.copy(self)
        pooled.bayesian, pooled.origin, pooled.units = True, guess, [1.0] * self.n_free
        # A faint pull to the guess keeps a parameter finite if the sample does not pin it down.
        pooled.hyper = {"mean": guess, "sd": [1e12 if real else PRIOR_SD for real in self._unbounded]}
        params = pooled.maximise(lambda: [Terms(torch.zeros(len(y), dtype=torch.long), y, t, torch.ones_like(y))], ())
        per_cell = (params[:, 1:].norm(dim=-1) * len(y) ** 0.5).clamp_max(10 * max(spread, 1.0)).tolist()
        self.origin = params[:, 0].tolist()
        self.units = [sd if real else 1.0 for sd, real in zip(per_cell, self._unbounded, strict=True)]

    @property
    def _unbounded(self) -> list[bool]:
        # By what a constraint does, since a pickled one is a copy.
        return [biject_to(constraint) == transforms.identity_transform for constraint in self.parameters.values()]

    def checked_hyperparameter(self, key: str, value: Any, weak: Any) -> Any:
        values = np.atleast_1d(value).tolist()
        if len(values) != len(weak):
            raise ValueError(f"prior[{key!r}] needs one number for each of {self.parameter_names}, not {value!r}")
        return [checked_number(key, number, positive=key != "mean") for number in values]

    def prepare(
        self, data: Data, backend: Backend, find_margins: Callable[[Products], Margins]
    ) -> tuple[Self, Products, Margins]:
        counted = cache(partial(data.products, Powers(), backend))  # made only if there are margins to find
        margins = find_margins(lambda mode, w: counted()(mode, w))
        family, entries = copy.copy(self), self.entries(data, margins)
        family.coding = make_coding(entries, self.filler)
        family.exact = family.coding.exact
        return family, family._products(entries, backend), margins

    def products(self, data: Data, backend: Backend, margins: Margins) -> Products:
        return self._products(self.entries(data, margins), backend)

    def _products(self, entries: Entries, backend: Backend) -> Products:
        return entries.products(self.coding.codes(entries), len(self.coding.y), backend)

    def entries(self, data: Data, margins: Margins) -> Entries:
        rows, cols = (
            margins[mode][1][0, 0].cpu().numpy() if mode in margins else np.ones(size)
            for mode, size in enumerate(data.shape)
        )
        return list_entries(data, (rows, cols))

    # ---- Step 3. Under a prior, a block's params are (P, 1 + P): the mode, then the covariance's Cholesky factor.

    def log_likelihood(self, theta: Tensor, y: Tensor, t: Tensor) -> Tensor:
        return self.likelihood(theta, t).log_prob(y)

    def natural(self, theta: Tensor) -> Tensor:
        y, t = theta.new_tensor(self.coding.y), theta.new_tensor(self.coding.t)
        return against_first(self.log_likelihood(theta.unsqueeze(-1 - len(self.event_shape)), y, t).clamp_min(-1e100))

    def eta(self, params: Tensor) -> Tensor:
        return self.natural(self.mode(params))

    def update(self, stats: Tensor, previous: Tensor | None = None) -> Tensor:
        counts = level_counts(stats).reshape(-1, stats.shape[-1])
        least = (HASTY_LIGHT if self.hasty else LIGHT) + 1e-13 * counts.sum(-1, keepdim=True)  # above the rounding
        block, code = (counts > least).nonzero().unbind(-1)
        y, t = stats.new_tensor(self.coding.y), stats.new_tensor(self.coding.t)
        terms = [Terms(block, y[code], t[code], counts[block, code])]
        return self.maximise(lambda: terms, stats.shape[:-1], previous, stats.device)

    def contrasts(self, stats: Tensor, dim: int) -> Tensor:
        """In place of the many indicators, the score of each parameter under a single block."""
        origin, steps = stats.new_tensor(self.origin), 0.01 * stats.new_tensor(self.units).diag()
        scores = self.natural(self.constrain(origin + steps)) - self.natural(self.constrain(origin - steps))
        weight = torch.zeros_like(scores[:1]).index_fill_(1, torch.tensor(0, device=stats.device), 1.0)
        return torch.tensordot(torch.cat([weight, scores]), stats, ([1], [dim])).movedim(0, dim)

    def for_search(self) -> Self:
        family = copy.copy(self)
        family.hasty = True
        return family

    def level_stats(self, stats: Tensor) -> Tensor:
        return level_counts(stats) @ stats.new_tensor([self.coding.t, self.coding.y]).T

    def maximise(
        self,
        terms: Callable[[], Iterable[Terms]],
        shape: Sequence[int],
        previous: Tensor | None = None,
        device: Any = None,
    ) -> Tensor:
        """The best params of blocks of this shape, for these weighted cells."""
        origin, units, mean, sd = (
            torch.tensor(values, dtype=torch.float64, device=device)
            for values in (self.origin, self.units, self.hyper["mean"], self.hyper["sd"])
        )

        transform = self.transform

        def objective(point: Tensor, active: Tensor) -> Iterator[Tensor]:
            if self.bayesian:
                yield -((origin + units * point - mean) / sd).square().sum(-1) / 2
            for part in terms():
                kept = active[part.block].nonzero()[:, 0]
                block, y, t, weight = (values.index_select(0, kept) for values in part)
                theta = transform(origin + units * point).index_select(0, block).view(len(block), *self.event_shape)
                yield point.new_zeros(len(point)).index_add(0, block, weight * self.log_likelihood(theta, y, t))

        start = origin.new_zeros(*shape, self.n_free)
        if previous is not None:
            start = start + (self._unconstrained(previous) - origin) / units
        limit = origin.new_tensor([np.inf if real else REACH for real in self._unbounded])
        tolerance = TOLERANCE if not self.hasty else COLD_TOLERANCE if previous is None else WARM_TOLERANCE
        point, curvature = newton.maximise(
            objective, start.reshape(-1, self.n_free).clamp(-limit, limit), limit, tolerance
        )
        mode = (origin + units * point).reshape(start.shape)
        if not self.bayesian:
            return self.constrain(mode)
        # Measured in prior standard deviations, the posterior is at least as narrow as the prior.
        sizes, axes = torch.linalg.eigh(curvature * (sd / units) * (sd / units)[:, None])
        root = torch.linalg.qr((axes / sizes.clamp_min(1.0).sqrt()[:, None]).mT).R.mT
        root = sd[:, None] * root * root.diagonal(dim1=-2, dim2=-1).sign()[:, None]
        return torch.cat([mode[..., None], root.reshape(*start.shape, -1)], -1)

    def divergence(self, params: Tensor) -> Tensor:
        """With the log-likelihood taken at the mode, this makes a block's value Laplace's estimate of its evidence."""
        mean, sd = params.new_tensor(self.hyper["mean"]), params.new_tensor(self.hyper["sd"])
        narrowing = (sd / params[..., 1:].diagonal(dim1=-2, dim2=-1)).log()
        return (((params[..., 0] - mean) / sd).square() / 2 + narrowing).sum(-1)

    # ---- Theta and its unconstrained values

    @property
    def parameter_names(self) -> list[str]:
        return list(self.parameters)

    @property
    def transform(self) -> transforms.Transform:
        return transforms.StackTransform([biject_to(constraint) for constraint in self.parameters.values()], -1)

    def constrain(self, unconstrained: Tensor) -> Tensor:
        theta = self.transform(unconstrained)
        return theta if self.event_shape else theta[..., 0]

    def _as_vector(self, theta: Tensor) -> Tensor:
        return theta if self.event_shape else theta[..., None]

    def _unconstrained(self, params: Tensor) -> Tensor:
        return params[..., 0] if self.bayesian else self.transform.inv(self._as_vector(params))

    def mode(self, params: Tensor) -> Tensor:
        return self.constrain(params[..., 0]) if self.bayesian else params

    def _at(self, params: Tensor, z: float) -> Tensor:
        """Theta with each parameter ``z`` posterior standard deviations from its mode."""
        return self.constrain(params[..., 0] + z * params[..., 1:].norm(dim=-1))

    def posterior_mean(self, params: Tensor) -> Tensor:
        points, weights = np.polynomial.hermite_e.hermegauss(21)
        return torch.stack([self._at(params, z) for z in points], -1) @ params.new_tensor(weights / weights.sum())

    def interval(self, params: Tensor, mass: float) -> tuple[np.ndarray, np.ndarray]:
        ends = torch.stack([self._at(params, NormalDist().inv_cdf(q)) for q in tails(mass)])
        return ends.amin(0).numpy(), ends.amax(0).numpy()

    def predictive(self, params: Tensor, exposure: Tensor | None, levels: Sequence[Level]) -> Distribution:
        for level, _ in levels:
            _, exposure = FixedFactors.apply(params, exposure, level)
        return self.likelihood(self.mode(params), exposure if exposure is None else exposure.clamp_min(1e-300))

    @property
    def neutral(self) -> float:
        return self.filler

    # ---- Pyro

    def prior_params(self) -> list[list[float]]:
        return np.column_stack([self.hyper["mean"], np.diag(self.hyper["sd"])]).tolist()

    def posterior(self, params: Tensor) -> Any:
        from pyrobic.families.distributions import Laplace

        return Laplace(params[..., 0], params[..., 1:], self.theta_constraint)

    @property
    def theta_constraint(self) -> constraints.Constraint:
        from pyrobic.families.distributions import Parameters

        return Parameters(list(self.parameters.values()), list(self.origin), list(self.units))

    @property
    def posterior_constraint(self) -> constraints.Constraint:
        from pyrobic.families.distributions import ModeAndRoot

        return ModeAndRoot(list(self.origin), list(self.units))
