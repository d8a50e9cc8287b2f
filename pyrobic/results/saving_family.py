"""A bound family as JSON."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyrobic.families.base import BaseFamily
from pyrobic.families.coding import Coding
from pyrobic.families.registry import FAMILIES, get_family
from pyrobic.results.saving_names import read_names, write_names


class Setting(NamedTuple):
    """Something that binding sets on a family: the attribute that holds it, and its way to and from JSON."""

    attribute: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


CODING = {"values": "y", "exposures": "t", "value_edges": "y_edges", "exposure_edges": "t_edges"}
CODING |= {"bins": "bins", "exact": "exact"}
"""The attribute of a ``Coding`` for each name in the file."""

SETTINGS = {
    "has_prior": Setting("bayesian", bool, bool),
    "hyperparameters": Setting("hyper", dict, dict),
    "levels": Setting("levels", write_names, read_names),
    "level_codes": Setting("stored", list, list),
    "centre": Setting("centre", float, float),
    "scale": Setting("scale", float, float),
    "least_variance": Setting("floor", float, float),
    "has_outliers": Setting("has_outliers", bool, bool),
    "outlying_kappa": Setting("outlying_kappa", float, float),
    "discrete": Setting("discrete", bool, bool),
    "exact": Setting("exact", bool, bool),
    "origin": Setting("origin", list, list),
    "units": Setting("units", list, list),
    "valid_value": Setting("filler", float, float),
    "coding": Setting(
        "coding",
        lambda coding: {name: getattr(coding, attribute) for name, attribute in CODING.items()},
        lambda saved: Coding(**{attribute: saved[name] for name, attribute in CODING.items()}),
    ),
}
"""Every setting, by its name in the file. The names are permanent; the attributes may change."""


def write_family(family: BaseFamily) -> dict[str, Any]:
    # An attribute of a user's family is the user's own, even if it is called "scale".
    ours = [kind for kind in type(family).__mro__ if kind.__module__.startswith("pyrobic.families.")]
    declared = {attribute for kind in ours for attribute in inspect.get_annotations(kind)}
    values = {attribute: value for attribute, value in vars(family).items() if attribute in declared}
    return {
        "name": family.name,
        "built_in": type(family) is FAMILIES.get(family.name),
        "parameters": family.parameter_names,
        "settings": {
            name: setting.write(values[setting.attribute])
            for name, setting in SETTINGS.items()
            if values.get(setting.attribute) is not None
        },
    }


def unbound_family(name: str, built_in: bool, given: Any) -> BaseFamily:
    """The family that a file names, or the caller's own if the file needs one."""
    if given is None and not built_in:
        raise ValueError(
            f"this fit was made with a family of your own, {name}, whose code a file does not hold: "
            f"use pyrobic.load(path, family={name}())"
        )
    family = get_family(name if given is None else given)
    if built_in and family.name != name:
        raise ValueError(f"family is {family.name}, but this fit was made with {name}: leave family out")
    return family


def read_family(saved: dict[str, Any], unbound: BaseFamily) -> BaseFamily:
    family = copy.copy(unbound)
    for name, value in saved["settings"].items():
        setattr(family, SETTINGS[name].attribute, SETTINGS[name].read(value))
    return family


def same_likelihood(family: BaseFamily, parameters: list[str], params: Tensor, eta: Tensor) -> bool:
    """Whether a user's family gives the log-likelihoods that the fitted one gave, as it would not if it were edited."""
    try:
        return family.parameter_names == parameters and torch.allclose(family.eta(params), eta)
    except (ValueError, RuntimeError):  # the fitted values lie outside its range or its support
        return False
