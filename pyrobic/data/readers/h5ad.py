"""AnnData files."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import Any

from pyrobic.data.readers.arrays import checked_sparse
from pyrobic.data.readers.files import listing, optional, parsing
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.table import Matrix
from pyrobic.limits import check_shape, check_stored
from pyrobic.randomness import GLOBAL_STATE


def read_h5ad(path: Path, options: Options) -> Matrix:
    options.allow(("transpose", "layer", "unlisted"), "an .h5ad file")
    anndata, h5py = optional("anndata", "anndata"), optional("h5py", "anndata")
    with parsing("an .h5ad file"), h5py.File(path, "r") as file:
        nodes = {"X": file.get("X"), "raw": file.get("raw/X", file.get("raw.X")), **file.get("layers", {})}
        sizes = {name: _size(node) for name, node in nodes.items() if node is not None}
    layer = options.layer or "X"
    if layer not in sizes:
        raise ValueError(f"it has no matrix {layer!r}: choose one with layer= from {listing(list(sizes)) or 'none'}")
    for shape, stored in sizes.values():
        check_shape(shape)
        check_stored(stored)
    with parsing("an .h5ad file"), GLOBAL_STATE, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they concern old layouts of annotations, which are not used here
        data = anndata.read_h5ad(path)
    if layer in data.layers:
        return Matrix(checked_sparse(data.layers[layer]), data.obs_names, data.var_names)
    source = data.raw if layer == "raw" else data
    return Matrix(checked_sparse(source.X), data.obs_names, source.var_names)


def _size(node: Any) -> tuple[tuple[int, ...], int]:
    """The shape of a dense or sparse matrix, and the number of values that it stores."""
    if hasattr(node, "shape"):
        return node.shape, math.prod(node.shape)
    return tuple(map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))), node["data"].size
