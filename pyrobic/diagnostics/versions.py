"""The one place that knows how ArviZ 0.23 and 1.x differ."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any


def container(groups: Mapping[str, Any], attrs: dict[str, Any]) -> Any:
    """Datasets as what the installed ArviZ works on: an ``InferenceData`` before 1.0, and a ``DataTree`` since."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 when it is imported
        import arviz
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(attrs=attrs, **groups)
    import xarray

    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attrs), **groups})
