"""Memberships for lines that were not in the fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.data import Data
from pyrobic.data.storage import Backend, Products
from pyrobic.families.base import BaseFamily
from pyrobic.families.margins import Margins
from pyrobic.families.modes import Mode, ModeWithFittedMargin, make_mode, margins_of
from pyrobic.families.problem import Problem
from pyrobic.inference import cavi
from pyrobic.inference.cellwise import Cellwise
from pyrobic.inference.state import Members, State


class Classified(NamedTuple):
    phi: Tensor  # (J, new lines)
    bound: float  # on the log probability of the new lines, while all that was fitted is held fixed


def classify(
    family: BaseFamily, modes: tuple[Mode, Mode], state: State, mode: int, data: Data, shared: np.ndarray
) -> Classified:
    """Step 1 or 2 for the new lines of ``mode`` in ``data``, whose other lines are the fit's lines ``shared``."""
    problem = _new_problem(family, modes, mode, data, shared)
    phi, q = state.members[1 - mode]
    members = Members(phi[:, shared], None if q is None else q[..., shared])
    state = state._replace(eta=problem.family.eta(state.params))
    eta, constant = problem.family.as_probability(problem.data, state.eta)
    if problem.family.exact:
        reduced = problem.reduce(mode, *members)
        scored = logits = cavi.class_logits(problem, mode, state, reduced)[0]
        if eta is not state.eta:
            scored = cavi.class_logits(problem, mode, state._replace(eta=eta), reduced)[0]
    else:
        scored = logits = Cellwise(problem).logits(mode, state.params, state.sides[mode], members.phi)
    bound = float(scored.logsumexp(0).sum()) + constant + _outside_blocks(problem, 1 - mode, members)
    phi, new = cavi.memberships(logits), problem.modes[mode]
    if not isinstance(new, ModeWithFittedMargin):  # the logits hold the price only of margins that are fitted
        bound += float(torch.as_tensor(new.bonus(phi, new.first_q(phi))).sum())
    return Classified(phi, bound)


def _new_problem(family: BaseFamily, modes: tuple[Mode, Mode], mode: int, data: Data, shared: np.ndarray) -> Problem:
    """The new lines get margins of their own, under the fit's prior. The shared lines keep theirs."""
    other = modes[1 - mode].take(torch.from_numpy(shared))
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
    return Problem(data, prepared, Backend(), products, (other, new) if mode else (new, other), 1.0)


def _outside_blocks(problem: Problem, mode: int, members: Members) -> float:
    """The log-likelihood that the fitted lines' margins give the new cells, whatever the new lines' classes."""
    margin, _ = margins_of(problem.modes).get(mode, (None, None))
    if margin is None or not margin.fitted or members.q is None:
        return 0.0
    totals = problem.products(mode, torch.ones(1, problem.modes[1 - mode].size, dtype=torch.float64))[0]
    return float((members.phi * margin.outside_blocks(members.q[0], totals)).sum())
