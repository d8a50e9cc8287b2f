"""The formats that hold a table: text, workbooks and Parquet."""

from __future__ import annotations

import csv
import io
import lzma
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from pyrobic.data.names import has_names
from pyrobic.data.readers.delimited import read_delimited
from pyrobic.data.readers.files import extension, listing, open_text, optional, parsing
from pyrobic.data.readers.notation import Notation, tidy
from pyrobic.data.readers.options import SHEET, TEXT, Options
from pyrobic.data.readers.table import Table
from pyrobic.limits import check_shape, check_stored

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
FOREIGN = (
    ".h5",
    ".hdf5",
    ".loom",
    ".rds",
    ".rda",
    ".rdata",
    ".mat",
    ".sav",
    ".dta",
    ".pkl",
    ".pickle",
    ".json",
    ".tar",
)
"""Formats that people may try, and that would make a puzzling error if read as text."""


def read_table(path: Path, options: Options, layout: Sequence[str], kind: str) -> Table:
    """``layout`` lists the options that apply to this ``kind`` of table, besides those of its format."""
    suffix = extension(path)
    if suffix in FOREIGN:
        raise ValueError(f"{suffix} files are not read: save it as CSV, Excel, Parquet, MatrixMarket, .npy or .h5ad")
    if suffix in WORKBOOKS:
        options.allow([*layout, *SHEET], f"{kind} in a workbook")
        return _read_sheet(path, options)
    if suffix in PARQUET:
        options.allow(layout, f"{kind} in a Parquet file")
        return _read_parquet(path, options)
    options.allow([*layout, *TEXT], f"{kind} in a text file")
    try:
        return read_delimited(partial(open_text, path, options.encoding), options)
    except (csv.Error, EOFError, BadZipFile, zlib.error, lzma.LZMAError, OSError) as error:
        raise ValueError(f"it cannot be read as a table of text: {error}") from error


def _read_sheet(path: Path, options: Options) -> Table:
    """A sheet has the titles and doubts of a text file, so it is read as one."""
    optional("python_calamine", "excel")
    with parsing("a workbook"):
        book = pd.ExcelFile(path, engine="calamine")
    with book:
        sheets = book.sheet_names
        if options.sheet is None and len(sheets) > 1:  # empty sheets and notes are no rivals to the one table
            sheets = [name for name in sheets if (_cells(book, name) != "").any().sum() > 1] or sheets
        cells = _cells(book, _sheet(sheets, options.sheet))
    if options.decimal == ",":  # that describes numbers typed as text, so true numbers must be written likewise
        cells = cells.map(lambda cell: repr(cell).replace(".", ",") if isinstance(cell, float) else cell)
    text = cells.to_csv(header=False, index=False, lineterminator="\n")
    return read_delimited(partial(io.StringIO, text), replace(options, separator=","))


def _cells(book: pd.ExcelFile, sheet: str) -> pd.DataFrame:
    with parsing("a workbook"):
        return book.parse(sheet, header=None, dtype=object, na_filter=False)


def _sheet(sheets: list[str], wanted: str | int | None) -> str:
    if wanted is None and len(sheets) == 1:
        return sheets[0]
    if wanted is None:
        raise ValueError(f"the workbook has the sheets {listing(sheets)}: choose one with sheet=")
    by_number = {str(number): name for number, name in enumerate(sheets, 1)}
    if str(wanted) in sheets or str(wanted) in by_number:
        return str(wanted) if str(wanted) in sheets else by_number[str(wanted)]
    raise ValueError(f"sheet={wanted!r} is neither the name of a sheet nor its number from 1: {listing(sheets)}")


def _read_parquet(path: Path, options: Options) -> Table:
    parquet = optional("pyarrow.parquet", "parquet")
    with parsing("Parquet"):
        metadata = parquet.read_metadata(path)
    check_shape((metadata.num_rows, metadata.num_columns))
    check_stored(metadata.num_rows * metadata.num_columns)
    with parsing("Parquet"):
        body = pd.read_parquet(path)
    header = [tidy(str(label)) for label in body.columns]
    if has_names(body.index):
        labels = [str(name or "") for name in body.index.names] if options.listed else [""]
        index = body.index if options.listed else body.index.to_flat_index()
        body = pd.concat([index.to_frame(index=False), body.reset_index(drop=True)], axis=1)
        header = [*labels, *header]
    body = body.set_axis(range(len(header)), axis=1)
    notation = Notation(own_missing=options.missing)
    if codes := [code for code in map(Notation().meaning, options.missing) if isinstance(code, float)]:
        body = body.mask(body.isin(codes))
    return Table(body, header, True, notation)
