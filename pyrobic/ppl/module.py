"""A PyroModule that owns its parameters."""

from __future__ import annotations

import weakref
from typing import Any

import pyro
from pyro.nn import PyroModule


class LocalModule(PyroModule):
    """Through Pyro's global store, two modules with the same parameter names would silently share their values."""

    def __init__(self) -> None:
        with local_parameters():
            super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with local_parameters():
            result = super().__call__(*args, **kwargs)
        for parameter in self.parameters():  # SVI looks for this, which only the store would otherwise set
            vars(parameter).setdefault("unconstrained", weakref.ref(parameter))
        return result


def local_parameters() -> Any:
    """A context in which PyroModules keep their parameters to themselves."""
    return pyro.settings.context(module_local_params=True)
