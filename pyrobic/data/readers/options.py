"""What the user says about a file."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

TEXT = ("separator", "encoding", "skip_rows", "header", "decimal")
SHEET = ("sheet", "skip_rows", "header", "decimal")
CELLS = ("missing", "text_levels")
WIDE = ("row_names", "name_col", "drop_rows", "drop_cols", "transpose", *CELLS)
LONG = ("row", "col", "value", "unlisted", "combine", "exposure_col", *CELLS)
EVENTS = ("row", "col", "time", "window", "unit")


@dataclass(frozen=True)
class Options:
    """The arguments of ``pyrobic.read``, which documents them."""

    header: bool | None = None
    row_names: bool | None = None
    name_col: str | None = None
    skip_rows: int | None = None
    drop_rows: Sequence[str] = ()
    drop_cols: Sequence[str] = ()
    transpose: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: Sequence[str] = ()
    text_levels: bool = False
    sheet: str | int | None = None
    layer: str | None = None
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
        for name in ("drop_rows", "drop_cols", "missing"):
            given = getattr(self, name)
            several = isinstance(given, Iterable) and not isinstance(given, str)
            object.__setattr__(self, name, tuple(map(str, given if several else [given])))
        for name in ("header", "row_names"):
            if not isinstance(getattr(self, name), bool | None):
                raise ValueError(f"{name} must be True, False or None, not {getattr(self, name)!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"separator must be one character, not {self.separator!r}")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(f"encoding={self.encoding!r} is not a known encoding") from error
        if self.skip_rows is not None and not (isinstance(self.skip_rows, int) and self.skip_rows >= 0):
            raise ValueError(f"skip_rows must be a whole number of at least 0, not {self.skip_rows!r}")

    @property
    def listed(self) -> bool:
        """Whether the file lists cells or events, one on each line."""
        return any(name is not None for name in (self.row, self.col, self.value, self.time))

    def allow(self, names: Sequence[str], kind: str) -> None:
        """Raise if an option was given that this kind of file would ignore."""
        for field in fields(self):
            given = getattr(self, field.name)
            is_default = given is None if field.default is None else given == field.default
            if not is_default and field.name not in names:
                raise ValueError(f"{field.name}= does not apply to {kind}")

    def require(self, names: Sequence[str], kind: str) -> None:
        if lacking := [f"{name}=" for name in names if getattr(self, name) is None]:
            raise ValueError(f"{kind} also needs {' and '.join(lacking)}")
