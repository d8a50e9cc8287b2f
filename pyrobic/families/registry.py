"""Families by name."""

from __future__ import annotations

import copy
from typing import Any

from pyrobic.families.base import BaseFamily
from pyrobic.families.bernoulli import Bernoulli
from pyrobic.families.binomial import Binomial
from pyrobic.families.categorical import Categorical
from pyrobic.families.gaussian import Gaussian
from pyrobic.families.general import Family, General
from pyrobic.families.negative_binomial import NegativeBinomial
from pyrobic.families.ordinal import Ordinal
from pyrobic.families.poisson import Poisson
from pyrobic.families.poisson_process import PoissonProcess

FAMILIES: dict[str, type[BaseFamily]] = {
    family.name: family
    for family in (Bernoulli, Poisson, PoissonProcess, Categorical, Gaussian, NegativeBinomial, Ordinal, Binomial)
}


def get_family(family: Any) -> BaseFamily:
    """The family that a name, class or instance stands for."""
    if isinstance(family, str) and family.lower() in FAMILIES:
        family = FAMILIES[family.lower()]
    if isinstance(family, type) and issubclass(family, BaseFamily | Family):
        family = family()
    if isinstance(family, Family):
        return General(definition=copy.copy(family))
    if isinstance(family, BaseFamily):
        return family
    raise ValueError(f"family must be one of {', '.join(FAMILIES)}, or a pyrobic.Family, not {family!r}")
