"""Undoing label switching."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from pyrobic.families.problem import Problem
from pyrobic.inference.state import State


def matching(reference: Tensor, phi: Tensor) -> Tensor:
    """The order of the classes of ``phi`` (..., J, lines) that overlaps most with ``reference`` (J, lines)."""
    from scipy.optimize import linear_sum_assignment

    overlaps = (reference @ phi.mT).cpu().numpy()
    orders = [linear_sum_assignment(one, maximize=True)[1] for one in overlaps.reshape(-1, *overlaps.shape[-2:])]
    return torch.as_tensor(np.array(orders), device=phi.device).reshape(phi.shape[:-1])


def aligned(reference: State, state: State) -> State:
    """``state`` with its classes numbered as in ``reference``, which has as many."""
    return state.select(
        *(matching(ours.phi, theirs.phi) for ours, theirs in zip(reference.sides, state.sides, strict=True))
    )


def adjusted_rand_index(a: np.ndarray, b: np.ndarray) -> float:
    """Agreement between two labelings: 1 if they are the same partition, about 0 by chance."""
    table = np.zeros((a.max() + 1, b.max() + 1))
    np.add.at(table, (a, b), 1)
    both, first, second, every = (float((n * (n - 1)).sum()) for n in (table, table.sum(1), table.sum(0), table.sum()))
    expected = first * second / max(every, 1)
    best = (first + second) / 2
    return 1.0 if best == expected else (both - expected) / (best - expected)


def canonical(problem: Problem, state: State) -> State:
    """Number the classes by falling size, then by first member, so that equal partitions get equal labels.

    A class that holds known labels keeps its number.
    """
    orders = []
    for mode, side in zip(problem.modes, state.sides, strict=True):
        labels, count = side.phi.max(0).indices.cpu().numpy(), len(side.phi)
        first = np.full(count, mode.size)
        np.minimum.at(first, labels, np.arange(mode.size))
        ranked = np.lexsort((-side.pi.cpu().numpy(), first, -np.bincount(labels, minlength=count)))
        order = np.arange(count)
        free = ~np.isin(order, [] if mode.known is None else mode.known.cpu().numpy())
        order[free] = ranked[free[ranked]]
        orders.append(torch.from_numpy(order).to(side.phi.device))
    return state.select(*orders)
