"""What the label above a column says about it."""

from __future__ import annotations

import re

_SURELY = re.compile(r"|(.*[\W_]|row|col)?(names?|ids?)|index|unnamed: 0|label|barcode", re.IGNORECASE)
_CAMEL_CASE = re.compile(r".*[a-z](Id|ID|Name)")
_PERHAPS = re.compile(
    r"(age|year|date|student|pupil|person|subject|participant|respondent|patient|user|customer|sample|site|plot|"
    r"species|gene|cell|item|question|document|doc|case|row|col|column|code|key|no|nr|number|#)"
    r"[\W_]*(id|no|nr|number|code)?\.?",
    re.IGNORECASE,
)


def surely_names(label: str) -> bool:
    """Whether the label is empty, or a word such as ``name`` or ``student_id``."""
    return bool(_SURELY.fullmatch(label.strip()) or _CAMEL_CASE.fullmatch(label.strip()))


def perhaps_names(label: str) -> bool:
    """Whether the label is also a word such as ``age`` or ``sample``, which may head names or data."""
    return surely_names(label) or bool(_PERHAPS.fullmatch(label.strip()))


def in_series(first: str, second: str) -> bool:
    """Whether two labels differ only in a number, as Q1 and Q2 do."""
    return first != second and re.sub(r"\d+", "0", first) == re.sub(r"\d+", "0", second)
