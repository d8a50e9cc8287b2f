"""MatrixMarket files with the lists of names beside them, as in a Cell Ranger folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp

from pyrobic.data.readers.files import extension, open_text, parsing
from pyrobic.data.readers.notation import tidy
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.table import Matrix
from pyrobic.limits import check_shape, check_stored

MOST_COMPRESSION = 1_000
"""No list of entries shrinks more than this, so a header that claims more entries is wrong."""


def find_market(folder: Path) -> Path:
    found = [path for path in sorted(folder.iterdir()) if extension(path) == ".mtx"]
    if len(found) != 1:
        raise ValueError(f"a folder must hold one MatrixMarket file, such as matrix.mtx.gz, but it holds {len(found)}")
    return found[0]


def read_market(path: Path, options: Options) -> Matrix:
    options.allow(("transpose", "unlisted", "combine", "encoding"), "a MatrixMarket file")
    with parsing("MatrixMarket"):
        n_rows, n_cols, entries, *_ = scipy.io.mminfo(path)
    check_shape((n_rows, n_cols))
    check_stored(entries)
    if entries > path.stat().st_size * MOST_COMPRESSION:
        raise ValueError(f"its header claims {entries:,} entries, far more than the file can hold")
    with parsing("MatrixMarket"):
        values = scipy.io.mmread(path, spmatrix=False)
    if sp.issparse(values):
        values = _without_repeats(values, options.combine)

    def names(size: int, *files: str) -> list[str] | None:
        return _names_beside(path, files, size, options.encoding)

    if (barcodes := names(n_cols, "barcodes.tsv")) is not None:  # cells become rows, as in an .h5ad file
        features = names(n_rows, "features.tsv", "genes.tsv")
        return Matrix(values, features and _gene_names(features), barcodes).transposed()
    return Matrix(values, names(n_rows, "row_names.txt"), names(n_cols, "col_names.txt"))


def _without_repeats(entries: sp.coo_array, combine: str | None) -> Any:
    if combine not in (None, "sum"):
        raise ValueError("the repeated entries of a MatrixMarket file can only be added up, with combine='sum'")
    summed = entries.tocsr()
    if summed.nnz < entries.nnz and combine is None:
        at = pd.Index(entries.row.astype(np.int64) * entries.shape[1] + entries.col).duplicated().argmax()
        raise ValueError(
            f"the entry ({entries.row[at] + 1}, {entries.col[at] + 1}) is repeated: to add them up, use combine='sum'"
        )
    return summed


def _names_beside(path: Path, files: tuple[str, ...], size: int, encoding: str | None) -> list[str] | None:
    """The lines of the first of these files that exists. It shares any prefix of the matrix, as on GEO."""
    prefix = path.name.rpartition("matrix.mtx")[0]
    candidates = (path.with_name(prefix + file + suffix) for file in files for suffix in ("", ".gz"))
    if (found := next(filter(Path.is_file, candidates), None)) is None:
        return None
    with parsing(f"a list of names in {found.name}"), open_text(found, encoding) as stream:
        names = [tidy(line) for line in stream.read().rstrip().split("\n")]
    if len(names) != size:
        raise ValueError(f"{found.name} lists {len(names):,} names where the matrix needs {size:,}")
    return names


def _gene_names(features: list[str]) -> list[str]:
    """Each feature's symbol, with its identifier where several share a symbol."""
    fields = [line.split("\t")[:2] for line in features]
    shared = pd.Index([field[-1] for field in fields]).duplicated(keep=False)
    return [f"{field[-1]} ({field[0]})" if repeat else field[-1] for field, repeat in zip(fields, shared, strict=True)]
