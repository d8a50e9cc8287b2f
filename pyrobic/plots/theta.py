"""Theta, with its uncertainty."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pyrobic.data.storage import COLS, ROWS
from pyrobic.plots.scales import DECADES, Scale, add_key, value_scale
from pyrobic.plots.style import FAINT, MUTED, PALETTE, SMALL, Canvas, figure_of, panels, plain, tidy
from pyrobic.results.summary import SHOWN
from pyrobic.results.table import TableEstimates

MOST_POINTS = 60
"""Up to this many blocks are drawn as points with intervals, if each column class can have its own hue."""

MARKERS = "osD^vP<X>"
"""A shape for each hue, so that the picture also reads in black and white."""

SMALLEST_SQUARE = 0.25
"""The side of the square of a block that is wholly uncertain, relative to that of a certain one."""

ZERO = 1e-7
"""An estimate below this share of the largest stands for zero, which a logarithmic axis cannot show."""


class Component(NamedTuple):
    """One parameter of all blocks, (J1, J2). It is NaN where a class is empty."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


def plot_blocks(
    fit: TableEstimates,
    ax: Axes | Canvas | None = None,
    *,
    parameter: Any = None,
    mass: float = 0.9,
    kind: str | None = None,
) -> Figure:
    """The theta of one table, with the row classes along the horizontal axis or down a grid."""
    kind = checked_kind(kind) or _default_kind(fit)
    components = components_of(fit, parameter, mass, 1 if isinstance(ax, Axes) else SHOWN)
    n_across = min(len(components), 3 if kind == "grid" else 2)
    n_down = -(-len(components) // n_across)
    size = (6.8, 3.9) if len(components) == 1 else (3.4 * n_across + 1.2, 3.0 * n_down + 0.4)
    axes = panels(ax, len(components), n_across, *size)
    intervals = f"{100 * mass:g}% intervals" if fit.has_prior else ""
    if kind == "grid":
        _grids(axes, fit, components, intervals and f"\n(smaller squares: wider {intervals})")
    else:
        _points(axes, n_across, fit, components)
        axes[0].set_title(intervals and f"bars: {intervals}", loc="right", fontsize=SMALL, color=MUTED)
    return figure_of(axes[0])


def checked_kind(kind: str | None) -> str | None:
    if kind not in ("points", "grid", None):
        raise ValueError(f"kind must be 'points', 'grid' or None, not {kind!r}")
    return kind


def _default_kind(fit: TableEstimates) -> str:
    return "points" if np.prod(fit.n_classes) <= MOST_POINTS and fit.n_classes[COLS] <= len(PALETTE) else "grid"


def components_of(fit: TableEstimates, parameter: Any, mass: float, most: int) -> dict[int, Component]:
    names = fit.family.parameter_names
    if parameter is not None and str(parameter) not in names:
        raise ValueError(f"parameter must be one of {names[:SHOWN]}, not {parameter!r}")
    chosen = range(len(names))[:most] if parameter is None else [names.index(str(parameter))]
    ends = fit.theta_interval(mass) if fit.has_prior else (fit.theta, fit.theta)
    # A block of an empty class shows only the prior, whose width would set the scale.
    used = np.outer(fit.class_sizes(ROWS), fit.class_sizes(COLS))[..., None] > 0
    arrays = [np.where(used, array.reshape(*fit.n_classes, -1), np.nan) for array in (fit.theta, *ends)]
    return {c: Component(*(array[..., c] for array in arrays)) for c in chosen}


def _label(fit: TableEstimates, component: int) -> str:
    return (
        "probability of " * fit.family.theta_by_level
        + plain(fit.family.parameter_names[component])
        + " in standard units" * fit.in_standard_units
    )


def _points(axes: list[Axes], n_across: int, fit: TableEstimates, components: dict[int, Component]) -> None:
    n_rows, n_cols = fit.n_classes
    for ax, (c, (estimate, low, high)) in zip(axes, components.items(), strict=True):
        for col in np.flatnonzero(fit.class_sizes(COLS)):
            x, hue = np.arange(n_rows) + 0.8 * ((col + 0.5) / n_cols - 0.5), col % len(PALETTE)
            ax.vlines(x, low[:, col], high[:, col], PALETTE[hue], linewidth=1.4)
            ax.plot(x, estimate[:, col], MARKERS[hue], color=PALETTE[hue], markersize=4.5, label=str(col))
        for row in range(1, n_rows, 2):
            ax.axvspan(row - 0.5, row + 0.5, color=FAINT, alpha=0.4, linewidth=0, zorder=0)
        least, most = np.nanmin(estimate), np.nanmax(estimate)
        if fit.family.takes_exposure and ZERO * most < least < most / DECADES:
            ax.set_yscale("log")
        ax.set(xlim=(-0.5, n_rows - 0.5), xlabel="row class", ylabel=_label(fit, c))
        ax.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
        tidy(ax)
    if fit.family.theta_by_level:
        for ax in axes:
            ax.set_ylim(-0.02, 1.02)
    style = {"frameon": False, "fontsize": SMALL, "title_fontsize": SMALL, "handletextpad": 0.1}
    axes[n_across - 1].legend(title="column\nclass", loc="upper left", bbox_to_anchor=(1, 1), **style)


def _grids(axes: list[Axes], fit: TableEstimates, components: dict[int, Component], note: str) -> None:
    # The probabilities of levels can be compared with each other, so they share one scale.
    estimates = np.array([component.estimate for component in components.values()])
    shared = value_scale(estimates, fit.family, clipped=0.0) if fit.family.theta_by_level else None
    for ax, (c, component) in zip(axes, components.items(), strict=True):
        own = shared or value_scale(component.estimate, fit.family, clipped=0.0)
        draw_squares(ax, component, own)
        if shared is None:
            add_key(ax, own, _label(fit, c) + note)
        else:
            ax.set_title(_label(fit, c), fontsize="medium")
    if shared is not None:
        add_key(axes, shared, "probability" + note)


def draw_squares(ax: Axes, component: Component, scale: Scale) -> None:
    """A square for each block, which shrinks by the share of the colour scale that its interval covers."""
    rows, cols = np.nonzero(np.isfinite(component.estimate))
    estimate, low, high = (array[rows, cols] for array in component)
    covered = np.ma.filled(scale.norm(high).clip(0, 1) - scale.norm(low).clip(0, 1), 1.0)
    halves = 0.47 * (1 - (1 - SMALLEST_SQUARE) * covered)
    corners = np.column_stack([cols, rows])[:, None] + halves[:, None, None] * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    ax.add_collection(PolyCollection([*corners], array=estimate, cmap=scale.cmap, norm=scale.norm, ec=MUTED, lw=0.25))
    n_rows, n_cols = component.estimate.shape
    ax.set(xlim=(-0.5, n_cols - 0.5), ylim=(n_rows - 0.5, -0.5), xlabel="column class", ylabel="row class")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.spines[:].set_visible(False)
    ax.tick_params(labelsize=SMALL, length=0)
