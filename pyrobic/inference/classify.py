"""Memberships for lines that were not in the fit."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.storage import Backend, Products
from pyrobic.families.base import BaseFamily
from pyrobic.families.margins import Margins
from pyrobic.families.modes import Mode, make_mode, margins_of
from pyrobic.families.problem import Problem
from pyrobic.inference import cavi
from pyrobic.inference.cellwise import Cellwise
from pyrobic.inference.state import Members, State


def classify(
    family: BaseFamily, modes: tuple[Mode, Mode], state: State, mode: int, data: Data, shared: np.ndarray
) -> Tensor:
    """Step 1 or 2 for the new lines of ``mode`` in ``data``, whose other lines are the fit's lines ``shared``."""
    other = modes[1 - mode].take(torch.from_numpy(shared))
    phi, q = state.members[1 - mode]
    members = Members(phi[:, shared], None if q is None else q[..., shared])
    if not data.n_observed:
        data = data.replace(exposure=None)

    def find_margins(products: Products) -> Margins:
        found = margins_of([other, Mode(0)] if mode else [Mode(0), other])
        if fitted := margins_of(modes).get(mode):
            ones = torch.ones(1, len(shared), dtype=torch.float64)
            margin = fitted[0].for_lines(products(mode, ones)[0])
            levels = found[1 - mode][1][0] if found else ones * margin.neutral
            found[mode] = (margin, margin.start(products(mode, levels)[0, 0]))
        return found

    prepared, products, found = family.prepare(data, Backend(), find_margins)
    new = make_mode(data.shape[mode], None, found.get(mode))
    problem = Problem(data, prepared, Backend(), products, (other, new) if mode else (new, other), 1.0)
    if not prepared.exact:
        return cavi.memberships(Cellwise(problem).logits(mode, state.params, state.sides[mode], members.phi))
    state = state._replace(eta=prepared.eta(state.params))
    return cavi.memberships(cavi.class_logits(problem, mode, state, problem.reduce(mode, *members))[0])
