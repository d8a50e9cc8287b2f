"""What the user says about a file."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pyrobic.errors import InputError, spell, step

TEXT = ("separator", "encoding", "skip_rows", "header", "decimal")
SHEET = ("sheet", "skip_rows", "header", "decimal")
CELLS = ("missing", "text_levels")
MATRIX = ("transpose", "rounded", "keep_all")
WIDE = ("row_names", "name_col", "drop_rows", "drop_cols", *MATRIX, *CELLS)
LONG = ("row", "col", "value", "unlisted", "combine", "exposure_col", "drop_cols", "rounded", *CELLS)
EVENTS = ("row", "col", "time", "window", "unit")
LISTS = ("drop_rows", "drop_cols", "missing")


@dataclass(frozen=True)
class Options:
    """The arguments of ``pyrobic.read``, which documents them."""

    header: bool | None = None
    row_names: bool | None = None
    name_col: str | None = None
    skip_rows: int | None = None
    drop_rows: Sequence[str] = ()
    drop_cols: Sequence[str] = ()
    keep_all: bool = False
    transpose: bool = False
    rounded: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: Sequence[str] = ()
    text_levels: bool = False
    sheet: str | int | None = None
    layer: str | None = None
    row_file: Any = None
    col_file: Any = None
    row: str | None = None
    col: str | None = None
    value: str | None = None
    unlisted: str | None = None
    combine: str | None = None
    exposure_col: str | None = None
    time: str | None = None
    window: Any = None
    unit: str | None = None

    def __post_init__(self) -> None:
        for name in LISTS:
            given = getattr(self, name)
            several = isinstance(given, Iterable) and not isinstance(given, str)
            object.__setattr__(self, name, tuple(map(str, given if several else [given])))
        for name, ok, wanted in (
            ("header", isinstance(self.header, bool | None), "True, False or None"),
            ("row_names", isinstance(self.row_names, bool | None), "True, False or None"),
            ("decimal", self.decimal in (None, ".", ","), "'.' or ','"),
            ("separator", isinstance(self.separator, str | None) and self.separator != "", "one or more characters"),
            ("skip_rows", str(self.skip_rows).isdecimal() or self.skip_rows is None, "a whole number of at least 0"),
        ):
            if not ok:
                raise InputError(f"{spell(name)} must be {wanted}, not {getattr(self, name)!r}")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f"{self.encoding!r} is not a known encoding", step("try", encoding="cp1252")) from error

    @property
    def listed(self) -> bool:
        """Whether the file lists cells or events, one on each line."""
        return any(name is not None for name in (self.row, self.col, self.value, self.time))

    def allow(self, names: Sequence[str], kind: str) -> None:
        """Raise if an option was given that this kind of file would ignore."""
        for field in fields(self):
            given = getattr(self, field.name)
            if field.name not in names and (given is not None if field.default is None else given != field.default):
                raise InputError(f"{spell(field.name, ...)} does not apply to {kind}", step("leave it out"))

    def require(self, names: Sequence[str], kind: str) -> None:
        if lacking := {name: ... for name in names if getattr(self, name) is None}:
            raise InputError(f"{kind} needs more arguments", step("add", **lacking))
