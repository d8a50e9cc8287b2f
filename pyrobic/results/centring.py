"""Dividing level between theta and the margins, so that the margins hold all of it and theta the pattern.

The likelihood is the same if a class's blocks are halved and its margins doubled. Inference leaves that division to
the priors. All that users see is moved to the one division in which every class has the same level in theta.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from pyrobic.families.modes import Mode, ModeWithFittedMargin
from pyrobic.inference.state import State, facing


@dataclass(frozen=True)
class Centring:
    """For each mode whose margins are fitted: the mode, and the level (J,) that moves out of each class's blocks."""

    moves: dict[int, tuple[ModeWithFittedMargin, Tensor]]

    def theta(self, theta: Tensor) -> Tensor:
        """Values of theta (..., J1, J2, components), centred."""
        for mode, (lines, level) in self.moves.items():
            theta = lines.margin.without(theta, level.unsqueeze(1 - mode))
        return theta

    def margins(self, mode: int, values: Tensor, classes: Tensor) -> Tensor:
        """Margins of lines that are in these classes, centred."""
        if mode not in self.moves:
            return values
        lines, level = self.moves[mode]
        return lines.margin.combined(values, level.to(values)[classes.long()])

    def stats(self, stats: Tensor) -> Tensor:
        """The blocks' statistics under the centred margins."""
        for mode, (lines, level) in self.moves.items():
            stats = facing(mode, lines.moved(facing(mode, stats), level / lines.margin.unit))
        return stats


def find_centring(modes: tuple[Mode, Mode], state: State, theta: Tensor) -> Centring:
    """The levels of the classes, from the model with margins and one block, fitted to the table of blocks."""
    fitted = {mode: lines for mode, lines in enumerate(modes) if isinstance(lines, ModeWithFittedMargin)}
    if not fitted:
        return Centring({})
    margin, means = next(iter(fitted.values())).margin, theta.reshape(*state.n_classes, -1)[..., 0]
    weights = margin.family.level_weights(theta) * torch.ones_like(means)
    levels = margin.class_levels(weights * state.stats[..., 0], means, list(fitted))
    moves = {}
    for mode, lines in fitted.items():
        phi, q = state.members[mode]
        assert q is not None
        shares = phi * weights.amax(1 - mode)[:, None]
        average = (shares * margin.combined(lines.margin.moments(q)[0], levels[mode][:, None])).sum() / shares.sum()
        moves[mode] = (lines, margin.combined(levels[mode], margin.inverse(average)))  # theta keeps the overall level
    return Centring(moves)
