"""The values of flags, from their text."""

from __future__ import annotations

import csv
import json
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from functools import partial
from typing import Any

_TIMES = re.compile("[xX,\N{MULTIPLICATION SIGN}]")


def classes(text: str) -> tuple[Any, Any]:
    """Rows x columns. The columns' part may be a list by table, such as ``genes=10,proteins=each``."""
    rows, *cols = _TIMES.split("autoxauto" if text.lower() == "auto" else text, maxsplit=1)
    error = ArgumentTypeError(f"write rows x columns, as in 3x4, 2-6x4, autox4, 3xeach or 3xgenes=10, not {text!r}")

    def counts(side: str) -> Any:
        found = re.fullmatch(r"auto|([1-9]\d*)(?:-(\d+))?", side.strip().lower())
        if not found or not (own := range(int(found[1] or 1), int(found[2] or found[1] or 1) + 1)):
            raise error
        return found[1] and (own[0] if len(own) == 1 else own)

    if not cols:
        raise error
    return counts(rows), by_name(cols[0], lambda side: "each" if side.strip().lower() == "each" else counts(side))


def by_name(text: str, value: Callable[[str], Any]) -> Any:
    """One value, or a dict from a list such as ``age=gaussian,*=categorical``. A name may hold commas."""
    if "=" not in text:
        return value(text)
    if "," in text.rstrip(", ").rpartition("=")[2] or text.startswith("="):
        raise ArgumentTypeError(f"write NAME=VALUE,NAME=VALUE, not {text!r}")
    return {name.strip(): value(own.strip()) for name, own in re.findall(r"(.+?)=([^,=]*)(?:,|$)", text)}


def one_of(*choices: str) -> Callable[[str], Any]:
    """The type of a flag that takes one of these words, or a list of them by name."""

    def chosen(text: str) -> str | None:
        if text.lower() not in choices:
            raise ArgumentTypeError(f"invalid choice: {text!r} (choose from {', '.join(choices)})")
        return None if text.lower() == "none" else text.lower()

    return partial(by_name, value=chosen)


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
    """A list with commas between its entries. One that holds a comma stands in double quotes."""
    return [word.strip() for word in next(csv.reader([text], skipinitialspace=True), [""]) or [""]]


def numbers(text: str) -> list[float]:
    return [float(word) for word in words(text)]


def array(text: str) -> Any:
    return json.loads(text)


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def groups(text: str) -> tuple[int | None, int | None]:
    match = re.fullmatch(rf"(auto|[1-9]\d*)(?:\s*{_TIMES.pattern}\s*(auto|[1-9]\d*))?", text.strip().lower())
    if not match:
        raise ArgumentTypeError(f"must be a number or a pair, such as 5, 5x8 or autox8, not {text!r}")
    rows, cols = (None if count in (None, "auto") else int(count) for count in match.groups())
    return rows, cols
