"""From parsed flags to data, fits and the arguments of the library."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import pyrobic
from pyrobic.cli.flags import FITTING, MODEL, READING, Flags, given
from pyrobic.cli.outputs import SAVED_FIT, unescape
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.reading import reading
from pyrobic.data.readers.table import as_names
from pyrobic.data.readers.tables import read_table

STARTS = ("search", "spectral", "dirichlet")


def read_data(path: str, args: Namespace) -> pyrobic.Data:
    return pyrobic.read(path, **given(args, READING))


def load_fit(path: str, data: pyrobic.Data | None = None) -> pyrobic.Fit:
    return pyrobic.load(Path(path, SAVED_FIT) if Path(path).is_dir() else path, data=data)


def fit_file(args: Namespace) -> pyrobic.Fit:
    arguments = library_arguments(args, MODEL | FITTING)
    return pyrobic.fit(read_data(args.file, args), args.family, args.classes, **arguments)


def library_arguments(args: Namespace, flags: Flags) -> dict[str, Any]:
    """The given flags, with the files that they name read."""
    arguments = given(args, flags)
    if arguments.get("prior") == "none":
        arguments["prior"] = None
    if (init := arguments.get("init", STARTS[0])) not in STARTS:
        if not Path(init).exists():
            raise ValueError(f"--init must be {', '.join(STARTS)} or a saved fit, not {init!r}")
        arguments["init"] = load_fit(init)
    for name in {"known_rows", "known_cols"} & arguments.keys():
        arguments[name] = _known_labels(arguments[name], args.encoding)
    return arguments


def as_lines(names: pd.Series) -> pd.Index:
    """A file's column of lines. Text cannot show whether 17 is a name or a position, so it is passed on as a number."""
    lines = pd.Index(names.map(unescape), object)
    numbers = all(re.fullmatch("0|[1-9][0-9]{0,17}", line) for line in lines.unique())
    return lines.astype("int64") if numbers else lines


def _known_labels(path: str, encoding: str | None) -> pd.Series:
    """Class numbers by name. Classes that are words are numbered in alphabetical order."""
    with reading(path) as file:
        table = read_table(file, Options(row="name", col="class", encoding=encoding), ("row", "col"), "known classes")
        if not {"name", "class"} <= set(map(str.lower, table.header)):
            raise ValueError(f"known classes need the columns name and class, not {', '.join(table.header)}")
        names, classes = (as_names(table.column(label, label)) for label in ("name", "class"))
    labels = classes.set_axis(as_lines(names)).map(table.notation.meaning).dropna()
    if all(isinstance(label, float) for label in labels):
        return labels
    codes, words = pd.factorize(labels.astype(str), sort=True)
    print(f"{path}: class", ", ".join(f"{code} is {word}" for code, word in enumerate(words)), file=sys.stderr)
    return pd.Series(codes, labels.index)
