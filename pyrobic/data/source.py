"""How a file was read."""

from __future__ import annotations

from typing import NamedTuple


class Source(NamedTuple):
    """In words: a file's layout, where the names came from, and what was left out."""

    layout: str
    row_names: str = "none"
    col_names: str = "none"
    left_out: tuple[str, ...] = ()

    def __str__(self) -> str:
        labels = ("layout", "row names", "column names", "left out")
        facts = (*self[:3], "; ".join(self.left_out) or "nothing")
        return "\n".join(f"  {label + ':':<14}{fact}" for label, fact in zip(labels, facts, strict=True))
