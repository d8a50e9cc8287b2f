"""Each class in words: its members, and what sets it apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyrobic.inference.state import facing
from pyrobic.plots.pages import name_text, number
from pyrobic.results.estimates import Estimates
from pyrobic.results.summary import class_table

MEMBERS = 500
"""The most members listed for each class. With more, a page would take long to open."""

TRAITS = 3
"""The most blocks described for each class."""

EVIDENT = 3.0
"""The nats of likelihood by which a block must differ from the other classes' to be worth a mention."""


class Trait(NamedTuple):
    """How a class differs from the others within one class of the other mode."""

    other: int
    higher: bool
    text: str


class Class(NamedTuple):
    number: int
    size: int
    certainty: float
    members: list[tuple[str, float]]  # the name and probability of the surest
    traits: list[Trait]


def describe_classes(fit: Estimates, mode: int) -> list[Class]:
    phi, margins = (fit.phi2, fit.col_margins) if mode else (fit.phi1, fit.row_margins)
    labels, names, sure = fit.labels(mode), fit.record.index(mode), phi.max(1)
    # Among equally sure members, those with the largest margins are the ones that a reader knows.
    order = np.lexsort((np.zeros(len(phi)) if margins is None else -margins, -sure.round(3), labels))
    sizes, certainty, traits = fit.class_sizes(mode), class_table(fit, mode)["certainty"], _traits(fit, mode)
    classes = []
    for k, lines in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
        members = list(zip(map(name_text, names[lines[:MEMBERS]]), sure[lines[:MEMBERS]].tolist(), strict=True))
        classes.append(Class(k, len(lines), certainty[k], members, traits[k]))
    return classes


def _traits(fit: Estimates, mode: int) -> list[list[Trait]]:
    """For each class, the blocks in which pooling it with the other classes would lose the most likelihood."""
    family, stats = fit.family.as_point(), facing(mode, fit.centring.stats(fit.state.stats))
    whole, sizes = stats.sum(0, keepdim=True), fit.class_sizes(mode)
    losses = (family.best_value(stats) + family.best_value(whole - stats) - family.best_value(whole)).numpy()
    theta = np.moveaxis(fit.theta.reshape(*fit.n_classes, -1), mode, 0)
    weights = stats[..., :1].numpy() * (sizes > 0)[:, None, None]
    others = weights.sum(0) - weights
    rest = ((weights * theta).sum(0) - weights * theta) / np.where(others > 0, others, np.nan)
    told = (losses > EVIDENT) & (others[..., 0] > 0) & np.outer(sizes > 0, fit.class_sizes(1 - mode) > 0)
    ranked = [[int(at) for at in np.argsort(-losses[k]) if told[k, at]][:TRAITS] for k in range(len(sizes))]
    return [[_trait(fit, at, theta[k, at], rest[k, at]) for at in best] for k, best in enumerate(ranked)]


def _trait(fit: Estimates, other: int, own: np.ndarray, rest: np.ndarray) -> Trait:
    names = fit.family.parameter_names
    if fit.levels is not None:
        c = int((own - rest).argmax())
        return Trait(other, True, f"level {names[c]} in {own[c]:.0%} of cells, against {rest[c]:.0%}")
    parts = [f"{name} {number(a)} against {number(b)}" for name, a, b in zip(names, own, rest, strict=True)]
    return Trait(other, bool(own[0] > rest[0]), ", ".join(parts))
