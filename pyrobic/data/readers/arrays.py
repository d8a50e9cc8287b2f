"""NumPy's and SciPy's own files. Pickled objects in them are never loaded."""

from __future__ import annotations

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse as sp

from pyrobic.data.readers.files import listing, parsing
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.table import Matrix
from pyrobic.limits import check_shape, check_stored


def read_npy(path: Path, options: Options) -> Matrix:
    options.allow(("transpose",), "an .npy file")
    with parsing("an .npy file"), path.open("rb") as stream:
        shape = _claimed_shape(stream)
    check_shape(shape)
    check_stored(math.prod(shape))
    with parsing("an .npy file"):
        return Matrix(np.load(path))


def read_npz(path: Path, options: Options) -> Matrix:
    options.allow(("transpose", "layer", "unlisted"), "an .npz file")
    with parsing("an .npz file"), zipfile.ZipFile(path) as archive:
        shapes = {name.removesuffix(".npy"): _claimed_shape(archive.open(name)) for name in archive.namelist()}
    for shape in shapes.values():
        check_stored(math.prod(shape))
    if {"format", "shape", "data"} <= shapes.keys():
        options.allow(("transpose", "unlisted"), "a sparse .npz file")
        return Matrix(_read_sparse(path))
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    name = matrices[0] if options.layer is None and len(matrices) == 1 else options.layer
    if name not in matrices:
        raise ValueError(f"choose one of its matrices with layer=: it holds {listing(matrices) or 'none'}")
    check_shape(shapes[name])
    with parsing("an .npz file"), np.load(path) as arrays:
        return Matrix(arrays[name])


def checked_sparse(matrix: sp.sparray) -> sp.sparray:
    """SciPy trusts stored indices, and a wrong one would make it read outside the matrix."""
    if hasattr(matrix, "check_format"):
        with parsing("a sparse matrix"):
            matrix.check_format(full_check=True)
    return matrix


def _read_sparse(path: Path) -> sp.sparray:
    with parsing("a sparse .npz file"), np.load(path) as arrays:
        shape = tuple(map(int, arrays["shape"]))
    check_shape(shape)
    with parsing("a sparse .npz file"):
        matrix = sp.load_npz(path)
    return checked_sparse(matrix)


def _claimed_shape(stream: IO[bytes]) -> tuple[int, ...]:
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    return read_header(stream)[0]
