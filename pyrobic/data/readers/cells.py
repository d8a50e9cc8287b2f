"""From columns of numbers and text to the values of a matrix."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pyrobic.data.convert import encode
from pyrobic.data.readers.notation import MISSING_AMONG_NUMBERS, Notation

TRUTHS = {"true": 1.0, "false": 0.0}
ANSWERS = frozenset({*TRUTHS, "yes", "no", "y", "n", "t", "f"})

Complaint = Callable[[np.ndarray, np.ndarray], str]
"""Words the error for text among numbers, given where the text is and where the numbers are."""


def read_cells(body: pd.DataFrame, notation: Notation, complaint: Complaint | None) -> tuple[np.ndarray, Any]:
    """Numbers and None, or positions and the list of levels. With a ``complaint``, text among numbers is an error."""
    values, is_text, words = split_cells(body, notation)
    if not words:
        return values, None
    is_number = ~np.isnan(values)
    if complaint is not None and is_number.any():
        answers = ANSWERS.issuperset(map(str.lower, words)) and np.isin(values[is_number], (0, 1)).all()
        if not answers:
            raise ValueError(complaint(is_text, is_number))
    codes, meanings = _meanings(body, notation)
    whole = [int(m) if isinstance(m, float) and m.is_integer() else m for m in meanings]
    positions, levels = encode(np.array(whole, object))
    return positions[codes], levels


def split_cells(body: pd.DataFrame, notation: Notation) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The numbers, with NaN elsewhere; where there is text; and the distinct texts."""
    is_text, kinds = np.zeros(body.shape, bool, order="F"), [dtype.kind for dtype in body.dtypes]
    if set(kinds) <= set("biuf"):
        return body.to_numpy(np.float64, na_value=np.nan), is_text, []
    parsed = np.isin(kinds, list("iuf"))
    values = np.empty(body.shape, order="F")
    values[:, parsed] = body.loc[:, parsed].to_numpy(np.float64, na_value=np.nan)
    codes, meanings = _meanings(body.loc[:, ~parsed], notation)
    values[:, ~parsed] = np.array([math.nan if isinstance(m, str) else m for m in meanings])[codes]
    is_text[:, ~parsed] = np.array([isinstance(m, str) for m in meanings])[codes]
    return values, is_text, [m for m in meanings if isinstance(m, str)]


def stray_text(cell: Any, where: str) -> str:
    """The error for one cell of text among numbers."""
    text = str(cell).strip()
    if re.fullmatch(r"[-+]?[\d ]*[.,][\d.,]+", text):
        return f"{where} holds {text!r}, which is not written like the other numbers: see decimal="
    return (
        f"{where} holds the text {text!r} among numbers: correct it, or mark it as missing with missing={text!r}, "
        "or for categorical data use text_levels=True"
    )


def _meanings(body: pd.DataFrame, notation: Notation) -> tuple[np.ndarray, list[float | str]]:
    """Each cell as a position in a list of numbers and texts, whose last entry is NaN."""
    codes, found = pd.factorize(body.to_numpy(object).ravel("F"))
    meanings = [
        float(cell) if isinstance(cell, Real) and not isinstance(cell, bool) else notation.meaning(str(cell))
        for cell in found
    ]
    own = [meaning for meaning in map(notation.meaning, notation.own_missing) if isinstance(meaning, float)]
    meanings = [math.nan if meaning in own else meaning for meaning in meanings]
    words = [meaning for meaning in meanings if isinstance(meaning, str)]
    same = _synonyms(words, any(isinstance(m, float) and not math.isnan(m) for m in meanings))
    meanings = [same.get(m.lower(), m) if isinstance(m, str) else m for m in meanings]
    return codes.reshape(body.shape, order="F"), [*meanings, math.nan]


def _synonyms(words: list[str], among_numbers: bool) -> dict[str, float | str]:
    """What words stand for, by their lower case. Only answers lose their case: AA and Aa are two genotypes."""
    same: dict[str, float | str] = {
        word.lower(): word for word in sorted(words) if word.lower() in ANSWERS and len(word) > 1
    }
    others = {word.lower() for word in words} - MISSING_AMONG_NUMBERS
    if others <= ANSWERS or among_numbers:
        same |= dict.fromkeys(MISSING_AMONG_NUMBERS, math.nan)
    return same | TRUTHS if others <= TRUTHS.keys() else same
