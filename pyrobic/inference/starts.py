"""Starting memberships: at random, or from the leading singular vectors of the data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.modes import Mode
from pyrobic.families.problem import Problem
from pyrobic.inference.alignment import matching
from pyrobic.inference.state import Members

Start = tuple[Members, Members]

EXTRA_VECTORS = 3
"""Vectors beyond those wanted, which speed up subspace iteration."""

POWER_STEPS = 5
"""Products in the subspace iteration. CAVI refines what these leave."""

KMEANS_LINES = 2048
"""Centres are fitted to at most this many lines."""

KMEANS_STEPS = 4


def given_start(problem: Problem, phis: Sequence[Tensor]) -> Start:
    """Memberships (J, lines) with the known labels put in, and the first margins."""
    pinned = [pin(mode, phi) for mode, phi in zip(problem.modes, phis, strict=True)]
    rows, cols = (Members(phi, mode.first_q(phi)) for mode, phi in zip(problem.modes, pinned, strict=True))
    return rows, cols


def pin(mode: Mode, phi: Tensor) -> Tensor:
    return phi if mode.known is None else torch.where(mode.known < 0, phi, mode.pin(torch.zeros_like(phi)).exp())


def align(mode: Mode, members: Members) -> Members:
    """Renumber the classes to agree best with the known labels, then impose those."""
    if mode.known is None:
        return members
    given = (torch.arange(len(members.phi), device=members.phi.device)[:, None] == mode.known).to(members.phi)
    members = members.select(matching(given, members.phi))
    return members._replace(phi=pin(mode, members.phi))


def aligned_start(problem: Problem, phis: Sequence[Tensor]) -> Start:
    rows, cols = (align(mode, Members(phi, mode.first_q(phi))) for mode, phi in zip(problem.modes, phis, strict=True))
    return rows, cols


def dirichlet_start(problem: Problem, n_classes: Sequence[int], rng: np.random.Generator) -> Start:
    """The paper's start: each line's memberships are uniform on the simplex."""
    draws = [rng.dirichlet(np.ones(count), size).T for count, size in zip(n_classes, problem.data.shape, strict=True)]
    return given_start(problem, [problem.tensor(draw) for draw in draws])


def spectral_starts(
    problem: Problem, embedding: Sequence[Tensor], counts: Sequence[Sequence[int]], rng: np.random.Generator
) -> list[Start]:
    """For each pair of class counts, k-means on the embedding of each mode."""
    ranks = [max(1, min(pair)) for pair in counts]
    phis = [kmeans(embedding[mode], [pair[mode] for pair in counts], ranks, rng) for mode in (ROWS, COLS)]
    return [aligned_start(problem, pair) for pair in zip(*phis, strict=True)]


def embed(problem: Problem, rank: int, rng: np.random.Generator, steps: int = POWER_STEPS) -> list[Tensor]:
    """For each mode, coordinates (rank, lines) along the leading singular vectors of the statistics' residuals.

    A residual is a statistic less what a single block expects. Each line is scaled by the root of its weight, which
    evens out the noise when exposures, margins or numbers of observed cells differ.
    """
    single = [problem.one_class(mode) for mode in (ROWS, COLS)]
    ones, margins = [phi for phi, _ in single], [q for _, q in single]

    def line_stats(mode: int, w: Tensor) -> Tensor:
        own = margins[mode]
        reduced = problem.reduce(mode, w, margins[1 - mode])
        return problem.family.contrasts(problem.modes[mode].own_stats(None if own is None else own[:, 0], reduced), 1)

    totals = [line_stats(mode, ones[1 - mode])[0] for mode in (ROWS, COLS)]
    if len(totals[ROWS]) == 1:  # a single level: the lines cannot be told apart
        return [torch.zeros_like(one) for one in ones]
    expected = (totals[ROWS][1:].sum(-1) / totals[ROWS][0].sum())[:, None]
    scales = [(total[0].clamp_min(0.0) + 0.1 * total[0][total[0] > 0].median()).rsqrt() for total in totals]
    width = rank + EXTRA_VECTORS
    vectors = problem.tensor(rng.standard_normal((width, problem.data.shape[COLS])))
    embedding, balance = list(ones), None
    for step in range(steps):
        mode = step % 2
        reduced = line_stats(mode, vectors * scales[1 - mode])
        residuals = torch.addcmul(reduced[:, 1:], expected, reduced[:, :1], value=-1).mul_(scales[mode])
        if balance is None:  # random projections measure how the statistics vary, together too
            balance = _whitening(residuals.transpose(0, 1).flatten(1))
        residuals = (residuals * balance if len(balance) == 1 else balance @ residuals).flatten(0, 1)
        squares, rotation = torch.linalg.eigh(residuals @ residuals.T)
        leading = rotation[:, -width:].flip(1).T @ residuals
        vectors = leading / (squares[-width:].flip(0).clamp_min(0.0) + 1e-12 * squares[-1] + 1e-100).sqrt()[:, None]
        embedding[mode] = leading[:rank] * scales[mode]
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
