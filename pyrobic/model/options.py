"""Arguments that may be given once for all tables, or as a dict by the table's name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

OTHERS = "*"
"""The key that stands for all that a dict does not name."""


def by_table(value: Any, names: Sequence[str], argument: str, default: Any = None) -> list[Any]:
    """The value for each table."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    given = {str(key): own for key, own in value.items()}
    if stray := [key for key in given if key not in (*names, OTHERS)]:
        raise ValueError(f"{argument} names the table {stray[0]!r}, but the tables are {list(names)}")
    return [given.get(name, given.get(OTHERS, default)) for name in names]


def where_suited(value: Any, names: Sequence[str], argument: str, suited: Sequence[bool]) -> list[Any]:
    """``by_table``, but one value for all goes only to the tables that it suits, if there are any."""
    if isinstance(value, Mapping) or not any(suited):
        return by_table(value, names, argument)
    return [value if suits else None for suits in suited]


@contextmanager
def in_table(name: str, names: Sequence[str]) -> Iterator[None]:
    """Where there are several tables, an error says which one it is about."""
    try:
        yield
    except ValueError as error:
        if len(names) == 1:
            raise
        raise ValueError(f"table {name!r}: {error}") from error
