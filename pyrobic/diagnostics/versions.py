"""The one place that knows how ArviZ 0.23 and 1.x differ."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from pyrobic.randomness import GLOBAL_STATE


def container(groups: Mapping[str, Any], attrs: dict[str, Any]) -> Any:
    """Datasets as what the installed ArviZ works on: an ``InferenceData`` before 1.0, and a ``DataTree`` since."""
    arviz = _import_arviz()
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(attrs=attrs, **groups)
    import xarray

    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs), **groups})


def _import_arviz() -> ModuleType:
    """0.23 announces 1.0 when it is imported, and fails unless it can note the day in the user's cache."""
    with GLOBAL_STATE, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            return import_module("arviz")
        except OSError:
            from unittest.mock import patch

            with tempfile.TemporaryDirectory() as cache, patch("platformdirs.user_cache_dir", return_value=cache):
                return import_module("arviz")
