"""The mean-field guide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoNormal, init_to_median, init_to_value
from pyro.nn import PyroParam
from torch import Tensor
from torch.distributions import constraints

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.counts import checked_phi
from pyrobic.families.distributions import PathDerivative
from pyrobic.families.margins import MARGIN_SITES
from pyrobic.ppl.model import Batch, BiclusterModel
from pyrobic.ppl.module import LocalModule, local_parameters
from pyrobic.randomness import seeded

LEAST_LOGIT = -690.0
"""The logarithm that stands for a membership of 0."""


class MeanFieldGuide(LocalModule):
    """Independent memberships ``phi1`` and ``phi2``, enumerated in parallel, and a guide for the continuous sites.

    Theta and pi start where step 3 of the sweep puts them for the given memberships. With ``prior=None`` they are
    parameters of the model, and are set there.

    Parameters
    ----------
    model
        The model to guide.
    phi1, phi2
        Starting memberships (lines, classes), or labels. By default they are drawn at random from ``seed``.
    autoguide
        A Pyro autoguide class, or a function of the same signature, for the continuous global sites. By default the
        plain model gets the factors that CAVI uses, and an extended model gets ``AutoNormal``.
    """

    pi1_posterior: Any
    pi2_posterior: Any
    path_derivative = False
    """Whether gradients reach the conjugate factors only through their draws. That suits the plain ELBO alone."""

    def __init__(
        self,
        model: BiclusterModel,
        phi1: Any = None,
        phi2: Any = None,
        *,
        autoguide: Callable[..., Any] | None = None,
        seed: int = 0,
        _values: tuple[Sequence[Any], Sequence[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        vars(self)["model"] = model  # not a submodule: its parameters are its own
        members, pis, params = _values or _step_three(model, (phi1, phi2), seed)  # laid out as CAVI holds them
        family = model.family
        self.auto: Any = None
        for mode, (phi, q) in enumerate(members):
            setattr(self, f"logits{mode + 1}", PyroParam(phi.T.log().clamp_min(LEAST_LOGIT).contiguous()))
            if mode in model.margins and (margin := model.margins[mode][0]).fitted:
                setattr(self, f"margin{mode + 1}", PyroParam(q.contiguous().clone(), margin.constraint))
        start = {}
        if family.bayesian:
            start = {"theta": family.theta(params), "pi1": pis[0] / pis[0].sum(), "pi2": pis[1] / pis[1].sum()}
        else:
            model.set_estimates(params, *pis)
        with seeded(0), poutine.block():
            sites = poutine.trace(model).get_trace(only_globals=True).stochastic_nodes
        if autoguide is None and set(sites) == set(start) and not model.overrides("block_parameters"):
            if family.bayesian:
                self.theta_posterior = PyroParam(params.clone(), family.posterior_constraint)
                self.pi1_posterior = PyroParam(pis[ROWS].clone(), constraints.positive)
                self.pi2_posterior = PyroParam(pis[COLS].clone(), constraints.positive)
        elif sites:
            with local_parameters():
                self.auto = (autoguide or AutoNormal)(partial(model, only_globals=True), init_loc_fn=_init_to(start))
            with seeded(0), poutine.block():
                self(only_globals=True)  # an autoguide makes its parameters in its first call

    def forward(self, batch: Batch = None, only_globals: bool = False) -> Any:
        model, family = self.model, self.model.family
        if self.auto is not None:
            self.auto()
        elif family.bayesian:
            pyro.sample("theta", self._factor(family.posterior, family.clamp(self.theta_posterior)).to_event(2))
            pyro.sample("pi1", self._factor(dist.Dirichlet, self.pi1_posterior))
            pyro.sample("pi2", self._factor(dist.Dirichlet, self.pi2_posterior))
        if only_globals:
            return [(self.logits(mode), self.margin_q(mode)) for mode in (ROWS, COLS)]
        for mode, plate in enumerate(model.plates(batch)):
            with plate as lines:
                lines = lines[:, None] if mode == ROWS else lines
                z = pyro.sample(
                    f"z{mode + 1}", dist.Categorical(logits=self.logits(mode)[lines]), infer={"enumerate": "parallel"}
                )
                if mode in model.margins:
                    pyro.sample(MARGIN_SITES[mode], self.margin_distribution(mode, self.margin_q(mode), z, lines))
        return None

    @property
    def phi1(self) -> Tensor:
        """The rows' memberships, (m1, J1)."""
        return self.logits(ROWS).softmax(-1)

    @property
    def phi2(self) -> Tensor:
        """The columns' memberships, (m2, J2)."""
        return self.logits(COLS).softmax(-1)

    @torch.no_grad()
    def members(self) -> list[tuple[Tensor, Tensor | None]]:
        """Copies of each mode's memberships (J, lines) and margins."""
        margins = [self.margin_q(mode) for mode in (ROWS, COLS)]
        return [(self.logits(mode).T.softmax(0), None if q is None else q.clone()) for mode, q in enumerate(margins)]

    def logits(self, mode: int) -> Tensor:
        logits = getattr(self, f"logits{mode + 1}")
        return self.model.problem.modes[mode].pin(logits.T).T.clamp_min(10 * LEAST_LOGIT)

    def margin_q(self, mode: int) -> Any:
        if mode in self.model.margins and self.model.margins[mode][0].fitted:
            return getattr(self, f"margin{mode + 1}")
        return self.model.problem.modes[mode].first_q(self.logits(mode).T)

    def margin_distribution(self, mode: int, q: Tensor, classes: Tensor, lines: Tensor) -> Any:
        """The margins of these lines, given that they are in these classes."""
        margin = self.model.margins[mode][0]
        mean, variance = (moment[classes, lines] for moment in margin.moments(q))
        return self._factor(margin.posterior, mean, variance) if self.model.family.bayesian else dist.Delta(mean)

    def _factor(self, make: Callable[..., Any], *parameters: Tensor) -> Any:
        if not self.path_derivative:
            return make(*parameters)
        return PathDerivative(make(*parameters), make(*(parameter.detach() for parameter in parameters)))


def _step_three(model: BiclusterModel, given: Sequence[Any], seed: int) -> tuple[list, list[Tensor], Tensor]:
    problem, rng, members = model.problem, np.random.default_rng(seed), []
    for mode, (phi, size, count) in enumerate(zip(given, model.shape, model.n_classes, strict=True)):
        phi = rng.dirichlet(np.ones(count), size) if phi is None else phi
        phi = problem.tensor(checked_phi(phi, size, count, f"phi{mode + 1}").T)
        members.append((phi, problem.modes[mode].first_q(phi)))
    pis = [problem.proportions(phi) for phi, _ in members]
    return members, pis, problem.family.update(problem.block_stats(*members))


def _init_to(values: dict[str, Tensor]) -> Callable[[Any], Tensor]:
    """Start a site at its value if that suits it, and otherwise at its prior's median."""

    def initial(site: Any = None) -> Any:
        if site is None:
            return initial
        value = values.get(site["name"])
        suits = value is not None and value.shape == site["fn"].shape() and bool(site["fn"].support.check(value).all())
        return (init_to_value(site, values) if suits else init_to_median(site)).double()

    return initial
