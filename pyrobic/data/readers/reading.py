"""``pyrobic.read``."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyrobic.data.data import Data, as_data
from pyrobic.data.readers.arrays import read_npy, read_npz
from pyrobic.data.readers.files import MissingFileError, extension
from pyrobic.data.readers.h5ad import read_h5ad
from pyrobic.data.readers.listed import event_data, long_data
from pyrobic.data.readers.market import find_market, read_market
from pyrobic.data.readers.options import EVENTS, LONG, WIDE, Options
from pyrobic.data.readers.table import Matrix
from pyrobic.data.readers.tables import read_table
from pyrobic.data.readers.wide import refuse_totals, wide_matrix
from pyrobic.data.storage import COLS, ROWS

MATRIX_FORMATS = {".mtx": read_market, ".npy": read_npy, ".npz": read_npz, ".h5ad": read_h5ad}

SHARED_WITH_EXPOSURE = ("header", "row_names", "transpose", "decimal", "encoding", "missing")
"""The options that also describe an exposure file of the same format."""


def read(
    path: str | os.PathLike[str],
    *,
    exposure: Any = None,
    header: bool | None = None,
    row_names: bool | None = None,
    name_col: str | None = None,
    skip_rows: int | None = None,
    drop_rows: Sequence[str] = (),
    drop_cols: Sequence[str] = (),
    transpose: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: Sequence[str] = (),
    text_levels: bool = False,
    sheet: str | int | None = None,
    layer: str | None = None,
    row: str | None = None,
    col: str | None = None,
    value: str | None = None,
    unlisted: str | None = None,
    combine: str | None = None,
    exposure_col: str | None = None,
    time: str | None = None,
    window: Any = None,
    unit: str | None = None,
) -> Data:
    """Read a matrix from a file. Where the file is ambiguous, the error names the argument that settles it.

    Parameters
    ----------
    path
        CSV, TSV or other delimited text (also as .gz, .bz2, .xz or .zip), a workbook, Parquet, MatrixMarket,
        a Cell Ranger folder, ``.npy``, ``.npz`` or ``.h5ad``.
    exposure
        A file of exposures, matched by name: a matrix, or one column. Or anything that ``fit`` takes as one.
    header, row_names
        Whether the first row holds column names, and the first column row names. By default the file must show it.
    name_col
        The column of row names, if it is not the first.
    skip_rows
        The number of lines above the table. By default, titles are recognised.
    drop_rows, drop_cols
        Names of the file's rows and columns to leave out.
    transpose
        Whether to swap rows and columns.
    separator, decimal
        The character between fields, and the decimal mark. By default the file must show them.
    encoding
        The encoding of text, if it is not UTF-8.
    missing
        Further spellings of a missing cell, such as ``"-99"``.
    text_levels
        Whether text among numbers is a level of categorical data. By default it is an error.
    sheet
        A workbook's sheet: its name, or its number from 1.
    layer
        A layer of an ``.h5ad`` file or ``"raw"``, or an array of an ``.npz`` file.
    row, col, value
        For a long table: the columns that hold each cell's row name, column name and value.
    unlisted
        Whether absent cells are ``"zero"`` or ``"missing"``. A long table must say; in a sparse file they are zero.
    combine, exposure_col
        For a long table: ``combine`` and ``exposure`` of ``Data.from_long``.
    time, window, unit
        For an event log, together with ``row`` and ``col``: see ``Data.from_events``.

    Returns
    -------
    Data
        Names are text, as the file spells them.
    """
    options = Options(**{name: given for name, given in locals().items() if name not in ("path", "exposure")})
    with reading(path) as file:
        data = _read_data(file, options)
    if not isinstance(exposure, str | os.PathLike):
        return as_data(data, exposure)
    with reading(exposure) as other:
        shared = SHARED_WITH_EXPOSURE if extension(other) == extension(file) else ()
        own = Options(**{name: getattr(options, name) for name in shared})
        return as_data(data, _facing(_read_matrix(other, own), own, data))


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Check that a file exists, and put its name before any error about its contents."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be the name of a file or folder, not {type(path).__name__}")
    file = Path(path).expanduser()
    if not file.exists():
        raise MissingFileError(f"{path}: there is no such file or folder")
    if not (file.is_file() or file.is_dir()):
        raise ValueError(f"{path}: a pipe cannot be read twice, as finding its layout needs: save it to a file")
    try:
        yield find_market(file) if file.is_dir() else file
    except UnicodeError as error:
        raise ValueError(
            f"{path}: it is not text in the expected encoding ({error}): save it as UTF-8, "
            "or name its encoding, such as encoding='cp1252' or encoding='utf-16'"
        ) from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _read_data(path: Path, options: Options) -> Data:
    if options.listed and extension(path) not in MATRIX_FORMATS:
        if options.time is None:
            return long_data(read_table(path, options, LONG, "a long table"), options)
        return event_data(read_table(path, options, EVENTS, "an event log"), options)
    matrix = _read_matrix(path, options)
    if extension(path) not in MATRIX_FORMATS:
        refuse_totals(matrix)
    return _as_data(matrix, options)


def _read_matrix(path: Path, options: Options) -> Matrix:
    if read_format := MATRIX_FORMATS.get(extension(path)):
        return read_format(path, options)
    return wide_matrix(read_table(path, options, WIDE, "a wide table"), options)


def _facing(exposure: Matrix, options: Options, data: Data) -> Data:
    """Exposures the same way round as the data. One column lists rows, or else columns if those are its names."""
    if exposure.values.shape[1] != 1 or exposure.rows is None:
        return _as_data(exposure, options)
    rows, cols = (data.index(side).astype(str).isin(exposure.rows).mean() for side in (ROWS, COLS))
    if rows == cols == 1:
        raise ValueError("its names are those of the rows and of the columns alike: give a whole matrix of exposures")
    return _as_data(exposure, Options(transpose=bool(cols > rows)))


def _as_data(matrix: Matrix, options: Options) -> Data:
    matrix = matrix.transposed() if options.transpose else matrix
    data = Data(matrix.values, row_names=matrix.rows, col_names=matrix.cols, unlisted=options.unlisted)
    return data.replace(levels=matrix.levels or data.levels, orders=matrix.orders)
