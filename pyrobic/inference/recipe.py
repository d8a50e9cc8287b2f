"""How to fit a problem, and what comes out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyrobic.model.state import State


@dataclass(frozen=True)
class Recipe:
    """The checked arguments of ``pyrobic.fit`` that do not define the model."""

    ranges: tuple[range, ...]  # the class counts that each axis may have
    method: str
    init: Any  # "search", "dirichlet", "spectral", each axis's memberships, or the State of an earlier fit
    start: str  # the name under which `init` is recorded
    criterion: str
    effort: float
    max_iter: int
    tol: float
    seed: int
    open_ended: list[int] = field(default_factory=list)  # the axes whose ceiling is only the default
    rough_tol: float | None = None  # stands in for a default `tol` once the search has used up its allowance
    max_time: float | None = None
    update_order: str = "alternating"
    batch_size: tuple[int, ...] | None = None
    step_size: float | None = None
    loss: str | None = None
    chains: int = 4
    draws: int = 500
    model: Any = None
    autoguide: Any = None


@dataclass(frozen=True)
class Outcome:
    state: State
    trace: list[float]  # the full-data ELBO: of the start, then after each sweep or check
    converged: bool
    loss: str | None = None
    cut_short: bool = False  # by max_time
    draws: dict[str, np.ndarray] = field(default_factory=dict)  # (chain, draw, ...), where `state` does not say it all
    parameters: dict[str, np.ndarray] = field(default_factory=dict)  # of an extended Pyro model and its guide
    overrides: list[str] = field(default_factory=list)  # the methods that such a model replaces
    seen: dict[tuple[int, ...], float] = field(default_factory=dict)  # the criterion at the class counts compared
