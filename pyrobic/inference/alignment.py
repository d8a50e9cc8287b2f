"""Undoing label switching."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from pyrobic.model.problem import Problem
from pyrobic.model.state import State


def matching(reference: Tensor, phi: Tensor) -> Tensor:
    """The order of the classes of ``phi`` (..., J, lines) that overlaps most with ``reference`` (J, lines)."""
    from scipy.optimize import linear_sum_assignment

    overlaps = (reference @ phi.mT).cpu().numpy()
    orders = [linear_sum_assignment(one, maximize=True)[1] for one in overlaps.reshape(-1, *overlaps.shape[-2:])]
    return torch.as_tensor(np.array(orders), device=phi.device).reshape(phi.shape[:-1])


def aligned(reference: State, state: State) -> State:
    """``state`` with its classes numbered as in ``reference``, which has as many."""
    pairs = zip(reference.axes, state.axes, strict=True)
    return state.select(*(matching(ours.phi, theirs.phi) for ours, theirs in pairs))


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
    for axis, own in zip(problem.axes, state.axes, strict=True):
        labels, count = own.phi.max(0).indices.cpu().numpy(), len(own.phi)
        first = np.full(count, axis.size)
        np.minimum.at(first, labels, np.arange(axis.size))
        ranked = np.lexsort((-own.pi.cpu().numpy(), first, -np.bincount(labels, minlength=count)))
        order = np.arange(count)
        free = ~np.isin(order, [] if axis.known is None else axis.known.cpu().numpy())
        order[free] = ranked[free[ranked]]
        orders.append(torch.from_numpy(order).to(own.phi.device))
    return state.select(*orders)
