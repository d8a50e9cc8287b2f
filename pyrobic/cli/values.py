"""The values of flags, from their text."""

from __future__ import annotations

import json
import re
from argparse import ArgumentTypeError
from typing import Any

_TIMES = re.compile("[x,\N{MULTIPLICATION SIGN}]")


def classes(text: str) -> tuple[Any, Any]:
    sides = _TIMES.split("autoxauto" if text.lower() == "auto" else text.lower())
    found = [re.fullmatch(r"auto|([1-9]\d*)(?:-(\d+))?", side.strip()) for side in sides]
    counts = [side[1] and range(int(side[1]), int(side[2] or side[1]) + 1) for side in found if side]
    if len(found) != 2 or len(counts) != 2 or range(0) in counts:
        raise ArgumentTypeError(f"write rows x columns, as in 3x4, 2-6x4 or autox4, not {text!r}")
    rows, cols = (side[0] if side and side.start + 1 == side.stop else side for side in counts)
    return rows, cols


def pair(text: str) -> tuple[int, int]:
    sides = [side.strip() for side in _TIMES.split(text.lower())]
    if len(sides) != 2 or not all(side.isdecimal() and int(side) for side in sides):
        raise ArgumentTypeError(f"write two positive numbers, as in 120x80, not {text!r}")
    return int(sides[0]), int(sides[1])


def prior(text: str) -> Any:
    if text.lower() in ("weak", "none"):
        return text.lower()
    try:
        return {name.strip(): float(value) for name, value in (item.split("=") for item in text.split(","))}
    except ValueError:
        raise ArgumentTypeError(f"write weak, none or hyperparameters such as a=2,b=2, not {text!r}") from None


def window(text: str) -> Any:
    ends = [_number_or_text(end.strip()) for end in text.split(",")]
    if len(ends) > 2:
        raise ArgumentTypeError(f"write START,END or a length, not {text!r}")
    return tuple(ends) if len(ends) == 2 else ends[0]


def separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(word) for word in words(text)]


def array(text: str) -> Any:
    return json.loads(text)


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
