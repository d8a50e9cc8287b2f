"""What inference, prediction and the Pyro model ask of a family.

Inference sees a family only through ``log f = sum_s T_s(y) eta_s(theta) + h(y)``. Arrays hold one block in each
entry of their leading dimensions:

- ``stats`` (..., S): a block's weighted sums of the statistics ``T_s``. The first is its total weight.
- ``params``: what is known of a block's theta. With point estimates it is theta; under a prior, its posterior.
- ``eta`` (..., S): the expected coefficients of the statistics.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pyrobic.data.data import Data
from pyrobic.data.exposure import check_exposure
from pyrobic.data.powers import Powers
from pyrobic.data.storage import Backend, Products, Statistics

if TYPE_CHECKING:
    from pyrobic.families.margins import Margin, Margins

Level = tuple[Tensor, Tensor]
"""The posterior mean and variance of a margin."""

EDGE = 1e-12
"""How near a point estimate may come to the edge of its range, so that its logarithm stays finite."""

EMPTY = 1e-200
"""A weight added to each block, so that the estimate of an empty one is defined."""


class BaseFamily(ABC):
    name: ClassVar[str]
    takes_exposure: ClassVar[bool] = False
    margin: ClassVar[type[Margin] | None] = None
    conjugate_prior: ClassVar[bool] = False
    search_effort: ClassVar[float] = 1.0
    """Scales the exploration, for a family whose sweeps are slow."""
    relative: ClassVar[type[BaseFamily] | None] = None
    """A simpler family whose classes are a good start for this one."""
    discrete: ClassVar[bool] = True
    words: ClassVar[Mapping[str, float]] = {}
    """Text that stands for a value."""

    # Set by `bind`. Everything that it sets is plain data, so that a fit can be saved without pickle.
    bayesian: bool = True
    hyper: dict[str, Any]
    levels: list[Any] | None = None
    exact: bool = True
    """Whether the statistics lose nothing. If they do, a fit is finished cell by cell."""
    has_outliers: bool = False
    """Whether some cells lie so far from the rest that float32 cannot sum them together."""

    def bind(self, data: Data, prior: Mapping[str, Any] | None) -> tuple[Self, Data]:
        """Check the data, and return them with a copy of this family that is set to their scale.

        ``prior`` holds the hyperparameters that replace those of the weak prior, or is None for point estimates.
        """
        family = copy.copy(self)
        data = family.check(data)
        if not data.n_observed:
            raise ValueError("data has no observed cell: every one is missing")
        family.bayesian = prior is not None
        weak = family.adapt(data)
        for key, value in (prior or {}).items():
            if key not in weak:
                raise ValueError(f"prior has no hyperparameter {key!r}: the {self.name} family has {[*weak, 'pi']}")
            weak[key] = family.checked_hyperparameter(key, value, weak[key])
        family.hyper = weak
        return family, data

    def check(self, data: Data) -> Data:
        """The data as numbers. Raises if a cell lies outside the family's support."""
        if data.exposure is not None and not self.takes_exposure:
            raise ValueError(f"exposure does not apply to the {self.name} family, only to families of counts")
        data = self.encode(data)
        self.check_support(data)
        check_exposure(data)
        return data

    def encode(self, data: Data) -> Data:
        return data.as_numbers(f"the {self.name} family needs numbers", self.words)

    def check_support(self, data: Data) -> None:
        if not np.isfinite(data.profile().squares):
            data.require(lambda y: abs(y.astype(np.float64)) > 1e150, "values must be finite (and below 1e150)")

    def checked_hyperparameter(self, key: str, value: Any, weak: Any) -> Any:
        return checked_number(key, value, positive=key != "mean")

    @abstractmethod
    def adapt(self, data: Data) -> dict[str, Any]:
        """Take the data's scale, and return the hyperparameters of the weak prior."""

    def refit_prior(self, stats: Tensor) -> dict[str, Any]:
        """The weak hyperparameters that change once margins are out, given the statistics of all that is left."""
        return {}

    def as_point(self) -> Self:
        """The same family without its prior."""
        family = copy.copy(self)
        family.bayesian = False
        return family

    # ---- Inference

    @abstractmethod
    def products(self, data: Data, backend: Backend, margins: Margins) -> Products:
        """The two products of the data's statistics."""

    def prepare(
        self, data: Data, backend: Backend, find_margins: Callable[[Products], Margins]
    ) -> tuple[Self, Products, Margins]:
        """The family as it applies to these data, their products, and their margins."""
        products = self.products(data, backend, {})
        return self, products, find_margins(products)

    def constant(self, data: Data) -> float:
        """The sum of ``h(y)`` over the observed cells."""
        return 0.0

    def as_probability(self, data: Data, eta: Tensor) -> tuple[Tensor, float]:
        """Coefficients and a constant under which the statistics bound the cells' log probability from below."""
        return eta, self.constant(data)

    @abstractmethod
    def update(self, stats: Tensor, previous: Tensor | None = None) -> Tensor:
        """Step 3 of the sweep: the best ``params``. An iterative update may start from ``previous``."""

    @abstractmethod
    def eta(self, params: Tensor) -> Tensor:
        """The expected coefficients of the statistics."""

    @abstractmethod
    def natural(self, theta: Tensor) -> Tensor:
        """The coefficients of the statistics at one value of theta."""

    @abstractmethod
    def divergence(self, params: Tensor) -> Tensor:
        """Under a prior, what each block's posterior costs the ELBO."""

    def value(self, stats: Tensor, params: Tensor, eta: Tensor) -> Tensor:
        """Each block's part of the ELBO."""
        fit = torch.linalg.vecdot(stats, eta)
        return fit - self.divergence(params) if self.bayesian else fit

    def best_value(self, stats: Tensor) -> Tensor:
        """Each block's part of the ELBO once step 3 has been taken."""
        params = self.update(stats)
        return self.value(stats, params, self.eta(params))

    def stages(self) -> Sequence[Self]:
        """Simpler versions of the family, which a search fits first, each from the answer of the one before."""
        return []

    def for_search(self) -> Self:
        """The family with a step 3 that is only as exact as a search needs."""
        return self

    def contrasts(self, stats: Tensor, dim: int) -> Tensor:
        """The weight and a few telling statistics along ``dim``, for the spectral start."""
        return stats

    def level_stats(self, stats: Tensor) -> Tensor:
        """Each block's weight and the sum of its values, for a family that can have margins."""
        return stats[..., :2]

    def level_weights(self, theta: Tensor) -> Tensor | float:
        """How much a cell of each block counts in the level of its classes: fully, unless the block is an outlier."""
        return 1.0

    def clamp(self, params: Tensor) -> Tensor:
        """The nearest ``params`` that the family allows."""
        return params

    # ---- Results

    @property
    @abstractmethod
    def parameter_names(self) -> list[str]:
        """The names of theta's components."""

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one block's theta."""
        return (len(self.parameter_names),) if len(self.parameter_names) > 1 else ()

    @property
    def n_free(self) -> int:
        """The number of free parameters in a block."""
        return len(self.parameter_names)

    def checked_theta(self, theta: Any) -> Tensor:
        """A user's theta as a tensor. Raises unless it has the layout and the range of this family."""
        try:
            blocks = torch.tensor(np.array(theta, np.float64))
        except (TypeError, ValueError) as error:
            raise ValueError("theta must be an array of numbers with one entry for each block") from error
        event_shape = self.event_shape_for(blocks)
        if blocks.ndim < 2 or blocks.shape[2:] != event_shape or not blocks.numel():
            layout = ", ".join(["J1", "J2", *map(str, event_shape)])
            raise ValueError(f"theta of the {self.name} family must have shape ({layout}), not {tuple(blocks.shape)}")
        bad = ~(self.allows(blocks) & blocks.isfinite().reshape(*blocks.shape[:2], -1).all(-1))
        if bad.any():
            row, col = bad.nonzero()[0].tolist()
            raise ValueError(
                f"theta[{row}, {col}] = {blocks[row, col].tolist()} is outside the {self.name} family's range"
            )
        return blocks

    def event_shape_for(self, theta: Tensor) -> tuple[int, ...]:
        return self.event_shape

    def allows(self, theta: Tensor) -> Tensor:
        return self.theta_constraint.check(theta)

    def theta(self, params: Tensor) -> Tensor:
        """The estimate, or the posterior mean."""
        return self.posterior_mean(params) if self.bayesian else params

    @abstractmethod
    def posterior_mean(self, params: Tensor) -> Tensor: ...

    @abstractmethod
    def interval(self, params: Tensor, mass: float) -> tuple[np.ndarray, np.ndarray]:
        """The central posterior interval of each component of theta."""

    @abstractmethod
    def predictive(self, params: Tensor, exposure: Tensor | None, levels: Sequence[Level]) -> Distribution:
        """The distribution of a new cell of each block, for this exposure and these margins."""

    def expected_cell(self, predictive: Distribution) -> Tensor:
        """What ``predict`` reports of a predictive distribution."""
        return predictive.mean

    def observations(self, y: np.ndarray) -> Tensor:
        """Stored cells as values of the family's distributions, with missing ones at some valid value."""
        return torch.as_tensor(np.nan_to_num(y, nan=self.neutral), dtype=torch.float64)

    @property
    def neutral(self) -> float:
        return 0.0

    # ---- Pyro

    @abstractmethod
    def likelihood(self, theta: Tensor, exposure: Tensor | None = None) -> Distribution:
        """The Pyro distribution of a cell."""

    def prior(self, device: Any = None) -> Any:
        """The Pyro distribution of one block's theta."""
        return self.posterior(torch.tensor(self.prior_params(), dtype=torch.float64, device=device))

    @abstractmethod
    def prior_params(self) -> Sequence[Any]:
        """The ``params`` of a block without cells."""

    @abstractmethod
    def posterior(self, params: Tensor) -> Any:
        """The Pyro distribution that ``params`` describe."""

    @property
    @abstractmethod
    def theta_constraint(self) -> constraints.Constraint: ...

    @property
    def posterior_constraint(self) -> constraints.Constraint:
        return constraints.positive


class ConjugateFamily(BaseFamily):
    """A family whose step 3 has a closed form, with and without a prior."""

    conjugate_prior = True

    @property
    def statistics(self) -> Statistics:
        """The statistics after the weight. For most families that is the cell's value."""
        return Powers()

    @property
    def concentration_direction(self) -> list[float]:
        """The change in a posterior's unconstrained parameters that narrows it and keeps its mean."""
        return [1.0] * len(self.prior_params())

    @property
    def level_direction(self) -> float:
        """The change in a block's first unconstrained parameter that makes up for a unit rise in a margin's."""
        return -1.0

    @abstractmethod
    def estimate(self, stats: Tensor) -> Tensor:
        """The maximum-likelihood theta."""

    @abstractmethod
    def conjugate(self, stats: Tensor) -> Tensor:
        """The parameters of the posterior."""

    @abstractmethod
    def expected_natural(self, params: Tensor) -> Tensor: ...

    def products(self, data: Data, backend: Backend, margins: Margins) -> Products:
        return data.products(self.statistics, backend)

    def update(self, stats: Tensor, previous: Tensor | None = None) -> Tensor:
        # A block without weight is empty, whatever rounding has left in its other sums.
        return self.clamp(self.conjugate(stats) if self.bayesian else self.estimate(stats * (stats[..., :1] > 0)))

    def eta(self, params: Tensor) -> Tensor:
        return self.expected_natural(params) if self.bayesian else self.natural(params)


@lru_cache(maxsize=64)
def on_device(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A constant that a sweep needs, sent to the device once. It must not be changed."""
    return torch.tensor(values, dtype=torch.float64, device=device)


def checked_number(key: str, value: Any, positive: bool = True) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ValueError(f"prior[{key!r}] must be a finite number, not {value!r}")
    if positive and value <= 0:
        raise ValueError(f"prior[{key!r}] must be positive, not {value!r}")
    return float(value)


def tails(mass: float) -> tuple[float, float]:
    """The two quantiles that bound a central interval."""
    if not 0 < mass < 1:
        raise ValueError(f"mass must lie between 0 and 1, not {mass!r}")
    return (1 - mass) / 2, (1 + mass) / 2
