"""An order of the lines that depends on their cells alone.

Random numbers are dealt to the lines in that order, so the order in which they were given changes no result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.model.problem import Problem

Ranks = Sequence[np.ndarray] | None
"""For each axis, each line's place in that order. None is the order given."""

CODES = 251
"""Lines are told apart by sums with whole weights up to this prime. Such sums of counts are exact in any order."""


def line_ranks(problem: Problem) -> list[np.ndarray]:
    """By a line's sums over the lines of the other side, each weighted by a code for that line's own sums."""
    keys = [np.zeros(axis.size) for axis in problem.axes]
    for side in (ROWS, COLS, ROWS):
        for table in problem.tables:
            codes = np.unique(keys[table.axes[1 - side]], return_inverse=True)[1]
            sums = table.products(side, problem.tensor(1 + codes * 97 % CODES)[None])[0]
            mixed = torch.arange(2, len(sums) + 2).to(sums).sqrt()[:, None] * sums
            keys[table.axes[side]] += mixed.sum(0).float().cpu().numpy()  # rounded, so that equal sums are equal
    return [key.argsort(kind="stable").argsort() for key in keys]


def dealt(values: Any, ranks: Ranks, axis: int) -> Any:
    """Values (..., lines) that are in that order, each moved to its line."""
    return values if ranks is None else values[..., ranks[axis]]
