"""Starting memberships: at random, or from the leading singular vectors of the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.inference.alignment import matching
from pyrobic.model.axes import Axis
from pyrobic.model.problem import Problem
from pyrobic.model.state import Members
from pyrobic.model.table import Table

Start = Sequence[Members]
"""The members of each axis."""

EXTRA_VECTORS = 3
"""Vectors beyond those wanted, which speed up subspace iteration."""

POWER_STEPS = 5
"""Products in the subspace iteration. CAVI refines what these leave."""

KMEANS_LINES = 2048
"""Centres are fitted to at most this many lines."""

KMEANS_STEPS = 4


def given_start(problem: Problem, phis: Sequence[Tensor]) -> Start:
    """Memberships (J, lines) with the known labels put in, and the first margins."""
    return [problem.members(axis, pin(problem.axes[axis], phi)) for axis, phi in enumerate(phis)]


def pin(axis: Axis, phi: Tensor) -> Tensor:
    return phi if axis.known is None else torch.where(axis.known < 0, phi, axis.pin(torch.zeros_like(phi)).exp())


def align(axis: Axis, members: Members) -> Members:
    """Renumber the classes to agree best with the known labels, then impose those."""
    if axis.known is None:
        return members
    given = (torch.arange(len(members.phi), device=members.phi.device)[:, None] == axis.known).to(members.phi)
    members = members.select(matching(given, members.phi))
    return members._replace(phi=pin(axis, members.phi))


def dirichlet_start(problem: Problem, counts: Sequence[int], rng: np.random.Generator) -> Start:
    """The paper's start: each line's memberships are uniform on the simplex."""
    draws = [rng.dirichlet(np.ones(count), axis.size).T for count, axis in zip(counts, problem.axes, strict=True)]
    return given_start(problem, [problem.tensor(draw) for draw in draws])


def spectral_starts(
    problem: Problem, counts: Sequence[Sequence[int]], rng: np.random.Generator, steps: int = POWER_STEPS
) -> list[Start]:
    """For each entry of ``counts``, k-means on an embedding of each axis."""
    ranks = [_ranks(problem, own) for own in counts]  # (start, axis)
    most = np.max(ranks, 0).tolist()
    embeddings = [embed(table, most[table.number + 1], rng, steps) for table in problem.tables]
    points = [_joined([rows for rows, _ in embeddings], most[ROWS]), *(cols for _, cols in embeddings)]
    by_axis = [[problem.members(axis)] * len(counts) for axis in range(len(points))]
    for axis in problem.inferred:
        phis = kmeans(points[axis], [own[axis] for own in counts], [own[axis] for own in ranks], rng)
        by_axis[axis] = [align(problem.axes[axis], problem.members(axis, phi)) for phi in phis]
    return list(zip(*by_axis, strict=True))


def _ranks(problem: Problem, counts: Sequence[int]) -> list[int]:
    """For each axis, the dimensions in which its classes can differ."""
    tables = [min(counts[ROWS], counts[ROWS] if table.each else counts[table.number + 1]) for table in problem.tables]
    return [min(counts[ROWS], sum(tables)), *tables]


def _joined(embeddings: list[Tensor], rank: int) -> Tensor:
    """The rows' coordinates in all tables, along their principal components."""
    if len(embeddings) == 1:
        return embeddings[0]
    points = torch.cat(embeddings)
    points -= points.mean(1, keepdim=True)
    return torch.linalg.eigh(points @ points.T).eigenvectors[:, -rank:].flip(1).T @ points


def embed(table: Table, rank: int, rng: np.random.Generator, steps: int) -> list[Tensor]:
    """For each side, coordinates (rank, lines) along the leading singular vectors of the statistics' residuals.

    A residual is a statistic less what a single block expects. Each line is scaled by the root of its weight, which
    evens out the noise when exposures, margins or numbers of observed cells differ. The rows' coordinates are in
    units of a cell's residual, so that those of several tables can stand side by side.
    """
    ones = [torch.ones(1, size, dtype=torch.float64, device=table.backend.device) for size in table.data.shape]
    first = [margins.start(one) for margins, one in zip(table.margins, ones, strict=True)]

    def line_stats(side: int, w: Tensor) -> Tensor:
        reduced = table.margins[1 - side].reduce(w, first[1 - side], partial(table.product, side))
        return table.family.point.contrasts(table.margins[side].own_stats(ones[side], first[side], reduced), 1)

    totals = [line_stats(side, ones[1 - side])[0] for side in (ROWS, COLS)]
    if len(totals[ROWS]) == 1:  # a single level: the lines cannot be told apart
        return [torch.zeros_like(one) for one in ones]
    expected = (totals[ROWS][1:].sum(-1) / totals[ROWS][0].sum())[:, None]
    scales = [(total[0].clamp_min(0.0) + 0.1 * total[0][total[0] > 0].median()).rsqrt() for total in totals]
    width = rank + EXTRA_VECTORS
    vectors = ones[COLS].new_tensor(rng.standard_normal((width, table.data.shape[COLS])))
    embedding, balance = list(ones), None
    for step in range(steps):
        side = step % 2
        reduced = line_stats(side, vectors * scales[1 - side])
        residuals = torch.addcmul(reduced[:, 1:], expected, reduced[:, :1], value=-1).mul_(scales[side])
        if balance is None:  # random projections measure how the statistics vary, together too
            balance = _whitening(residuals.transpose(0, 1).flatten(1))
        residuals = (residuals * balance if len(balance) == 1 else balance @ residuals).flatten(0, 1)
        squares, rotation = torch.linalg.eigh(residuals @ residuals.T)
        leading = rotation[:, -width:].flip(1).T @ residuals
        vectors = leading / (squares[-width:].flip(0).clamp_min(0.0) + 1e-12 * squares[-1] + 1e-100).sqrt()[:, None]
        embedding[side] = leading[:rank] * scales[side]
    embedding[ROWS] *= math.sqrt(width * table.data.n_observed) / scales[ROWS][totals[ROWS][0] > 0].median()
    return embedding


def _whitening(samples: Tensor) -> Tensor:
    """A matrix that makes the rows of ``samples`` uncorrelated and equally large, without blowing up a tiny one."""
    sizes = torch.linalg.vector_norm(samples, dim=1)
    sizes = sizes + 0.1 * sizes.mean() + 1e-100
    squares, axes = torch.linalg.eigh(samples @ samples.T / sizes / sizes[:, None])
    return axes.T / sizes * (squares.clamp_min(0.0) + 0.05).rsqrt()[:, None]


def kmeans(points: Tensor, counts: Sequence[int], ranks: Sequence[int], rng: np.random.Generator) -> list[Tensor]:
    """One-hot memberships from one k-means run for each count, on as many coordinates as its rank."""
    n_runs, most, size = len(counts), max(counts), points.shape[1]
    used = points.new_tensor(np.arange(len(points)) < np.array(ranks)[:, None])[:, None]  # (runs, 1, rank)
    absent = points.new_tensor(np.where(np.arange(most) < np.array(counts)[:, None], 0.0, np.inf))[..., None]
    sample = points if size <= KMEANS_LINES else points[:, rng.choice(size, KMEANS_LINES, replace=False)]
    norms = used @ sample.square()

    def distances(centres: Tensor, to: Tensor) -> Tensor:  # up to each point's squared norm
        return (centres * -2 @ to).add_(centres.square().sum(-1, keepdim=True))

    def assign(centres: Tensor, to: Tensor) -> Tensor:
        nearest = distances(centres, to).add_(absent).min(1, keepdim=True).indices
        return points.new_zeros(n_runs, most, to.shape[1]).scatter_(1, nearest, 1.0)

    # k-means++: each next centre is a point drawn in proportion to its squared distance from the others.
    draws = points.new_tensor(rng.random((most, n_runs, 1, 1)))
    gaps, seeds = torch.ones_like(norms), []
    for draw in draws:
        cumulative = gaps.cumsum(-1)
        chosen = torch.searchsorted(cumulative, draw * cumulative[..., -1:]).clamp_max_(sample.shape[1] - 1)
        seeds.append(sample.T[chosen[..., 0]] * used)
        to_seed = distances(seeds[-1], sample).add_(norms).clamp_min_(0.0)
        gaps = to_seed if len(seeds) == 1 else torch.minimum(gaps, to_seed)
    centres = torch.cat(seeds, 1)
    for _ in range(KMEANS_STEPS):
        members = assign(centres, sample)
        centres = members @ sample.T * used / members.sum(-1, keepdim=True).clamp_min_(1.0)
    return [phi[:count] for phi, count in zip(assign(centres, points), counts, strict=True)]
