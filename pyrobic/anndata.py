"""Biclustering of an ``AnnData``, in scanpy's style. It needs the ``anndata`` extra."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pyrobic.api.fitting import fit
from pyrobic.api.result import Fit
from pyrobic.data.containers import as_array, layer_names, main_matrix
from pyrobic.data.data import Data
from pyrobic.data.names import by_name, match_names
from pyrobic.data.storage import COLS, ROWS

try:
    from anndata import AnnData
except ImportError as error:
    raise ImportError("pyrobic.anndata needs the anndata package: pip install 'pyrobic[anndata]'") from error


def bicluster(
    adata: AnnData,
    family: Any,
    n_classes: Any = None,
    *,
    layer: str | None = None,
    mask_var: Any = None,
    exposure: Any = None,
    unlisted: str | None = None,
    key_added: str = "bicluster",
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Find classes of observations and of variables, and store them in ``adata`` as ``annotate`` does.

    Parameters
    ----------
    adata
        The annotated matrix. If it is backed by a file, the matrix is read into memory.
    family, n_classes, unlisted, **options
        As in ``pyrobic.fit``.
    layer
        The layer to fit. By default, ``adata.X``.
    mask_var
        The variables to fit: a boolean for each, or the name of such a column of ``adata.var``.
    exposure
        The name of a column of ``adata.obs`` or of a layer, or numbers for the fitted matrix as in ``pyrobic.fit``.
    key_added
        The key under which the results are stored.
    copy
        Whether to return an annotated copy, and leave ``adata`` as it is.

    Returns
    -------
    AnnData or None
        The copy, if one was asked for.
    """
    _check(adata, key_added)
    kept = _kept_variables(adata, mask_var)
    if isinstance(exposure, str):
        exposure = _named_exposure(adata, exposure, kept)
    names: dict[str, Any] = {"row_names": adata.obs_names, "col_names": adata.var_names[kept]}
    data = Data(_matrix(adata, layer, kept), exposure=exposure, unlisted=unlisted, **names)
    result = fit(data, family, n_classes, **options)
    target = adata if not copy else adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    _store(target, result, key_added, (np.arange(adata.n_obs), np.flatnonzero(kept)))
    if layer is not None:
        target.uns[key_added]["params"]["layer"] = layer
    return target if copy else None


def annotate(adata: AnnData, result: Fit, *, key_added: str = "bicluster") -> None:
    """Store a fit of some or all of an ``AnnData`` in it.

    Under ``key_added``, ``obs`` and ``var`` get the classes, ``obsm`` and ``varm`` get phi, and ``uns`` gets theta and
    the rest. Observations and variables that were not fitted get missing values.

    Parameters
    ----------
    adata
        The annotated matrix, which is changed.
    result
        A fit. Its lines are matched by name, or by position if it has no names.
    key_added
        The key under which the results are stored.
    """
    _check(adata, key_added)
    _store(adata, result, key_added, (_positions(adata, result, ROWS), _positions(adata, result, COLS)))


def _check(adata: Any, key: Any) -> None:
    if not isinstance(adata, AnnData):
        raise ValueError(f"adata must be an AnnData, not {type(adata).__name__}: for a matrix, use pyrobic.fit")
    if not isinstance(key, str) or not key or "/" in key:  # HDF5 reads a slash as a folder
        raise ValueError(f"key_added must be a name without a slash, not {key!r}")


def _kept_variables(adata: AnnData, mask: Any) -> np.ndarray:
    if isinstance(mask, str) and mask not in adata.var:
        raise ValueError(f"mask_var: adata.var has no column {mask!r}, only {list(adata.var)}")
    if mask is None:
        return np.ones(adata.n_vars, bool)
    kept = np.array(as_array(adata.var[mask] if isinstance(mask, str) else mask, "mask_var").tolist())
    if kept.dtype != bool or kept.shape != (adata.n_vars,) or not kept.any():
        raise ValueError(f"mask_var must be true or false for each of {adata.n_vars} variables, and true for some")
    return kept


def _matrix(adata: AnnData, layer: str | None, kept: np.ndarray) -> Any:
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"layer: adata has no layer {layer!r}, only {layer_names(adata)}")
    matrix = main_matrix(adata, "adata") if layer is None else adata.layers[layer]
    return matrix if kept.all() else matrix[:, kept]


def _named_exposure(adata: AnnData, name: str, kept: np.ndarray) -> Any:
    if name in adata.obs:
        return adata.obs[[name]].to_numpy()
    if name not in adata.layers:
        raise ValueError(f"exposure: {name!r} is neither a column of adata.obs nor a layer")
    return _matrix(adata, name, kept)


def _positions(adata: AnnData, result: Fit, mode: int) -> np.ndarray:
    """Where each of the fit's lines lies in ``adata``."""
    names, own, what = result.record.names[mode], (adata.obs_names, adata.var_names)[mode], ("obs", "var")[mode]
    if names is None or not by_name(names, own):
        if result.shape[mode] != len(own):
            raise ValueError(f"result has no names and shape {result.shape}, but adata has shape {adata.shape}")
        return np.arange(len(own))
    positions = match_names(own, names, f"adata.{what}_names")
    if (positions < 0).any():
        raise ValueError(f"result has a line named {str(names[positions < 0][0])!r}, but adata.{what}_names has not")
    return positions


def _store(adata: AnnData, result: Fit, key: str, positions: tuple[np.ndarray, np.ndarray]) -> None:
    for mode, (table, fitted) in enumerate((("obs", result.phi1), ("var", result.phi2))):
        codes, phi = np.full(adata.shape[mode], -1), np.full((adata.shape[mode], fitted.shape[1]), np.nan)
        codes[positions[mode]], phi[positions[mode]] = result.labels(mode), fitted
        getattr(adata, table)[key] = pd.Categorical.from_codes(codes, [str(k) for k in range(phi.shape[1])])
        getattr(adata, f"{table}m")[key] = phi
    params = {"family": result.family.name, "method": result.method, "seed": result.record.recipe.seed}
    adata.uns[key] = {
        "params": params | ({"margins": result.margins} if result.margins else {}),
        "n_classes": np.array(result.n_classes),
        "parameter_names": np.array(result.family.parameter_names, object),
        **{name: getattr(result, name) for name in ("theta", "pi1", "pi2", "elbo", "icl", "converged")},
    }
