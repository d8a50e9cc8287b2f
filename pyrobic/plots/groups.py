"""Each group in words: its markers and its members."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyrobic.data.names import name_text
from pyrobic.data.storage import COLS, ROWS
from pyrobic.plots.pages import number
from pyrobic.results.estimates import Estimates
from pyrobic.results.groups import FIRST_MARKERS
from pyrobic.results.markers import marker_words
from pyrobic.results.summary import members

MEMBERS = (8, 24)
"""Those named for a row group, and for a column group, which has no markers to speak for it."""


class Group(NamedTuple):
    number: int
    size: int
    certainty: float
    classes: list[int]
    markers: list[tuple[str, str]]  # each one's name and effect
    members: list[str]


def describe_groups(fit: Estimates, side: int) -> list[Group]:
    """Column groups that are the classes themselves are left to the description of those."""
    of_class, sure = fit.class_groups(side), fit.grouped(side)[1]
    if side == COLS and of_class.max() + 1 == len(of_class):
        return []
    markers: dict[int, list[tuple[str, str]]] = {}
    if side == ROWS:
        table = fit.located_markers(FIRST_MARKERS, None, ROWS)
        for word, row in zip(marker_words(table), table.itertuples(), strict=True):
            family, sign = fit.parts[row.number].family, "+" if row.effect > 0 else ""
            if family.takes_exposure:
                effect = f"\N{MULTIPLICATION SIGN}{number(row.effect)}"
            else:
                effect = (
                    f"{row.inside:.0%} against {row.outside:.0%}"
                    if family.discrete and 0 <= row.inside <= 1
                    else sign + number(row.effect)
                )
            markers.setdefault(row.group, []).append((word, effect))
    return [
        Group(
            group,
            len(lines),
            sure[lines].mean(),
            np.flatnonzero(of_class == group).tolist(),
            markers.get(group, []),
            list(map(name_text, fit.index(side)[lines[: MEMBERS[side]]])),
        )
        for group, lines in enumerate(members(fit, side))
        if len(lines)
    ]
