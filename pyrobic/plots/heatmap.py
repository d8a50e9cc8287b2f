"""The matrix, reordered into its blocks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pyrobic.data.storage import COLS, LINES, ROWS
from pyrobic.plots.pixels import Pixels
from pyrobic.plots.scales import add_key, coloured
from pyrobic.plots.style import INK, MISSING, SMALL, Canvas, axes_for, figure_of
from pyrobic.plots.tables import plot_side_by_side
from pyrobic.plots.ticks import room_for_names, show_classes, show_names
from pyrobic.results.estimates import Estimates
from pyrobic.results.table import TableEstimates


def plot_heatmap(
    whole: Estimates | TableEstimates,
    ax: Axes | Canvas | None = None,
    *,
    names: bool | None = None,
    raw: bool = False,
    cmap: Any = None,
    resolution: int | None = None,
) -> Figure:
    """See ``Fit.plot``."""
    if resolution is not None and not (isinstance(resolution, int | np.integer) and resolution >= 1):
        raise ValueError(f"resolution must be a whole number of at least 1, not {resolution!r}")
    if isinstance(whole, Estimates) and whole.several:
        return plot_side_by_side(whole, ax, names, raw, cmap, resolution)
    fit = whole.parts[0] if isinstance(whole, Estimates) else whole
    pixels = Pixels(fit, resolution)
    image, scale, label = coloured(fit, pixels, raw)
    scale = scale.with_cmap(cmap)
    (height, left), (width, below) = (room_for_names(fit, side, names) for side in (ROWS, COLS))
    ax = axes_for(ax, max(width, 5.4) + left + 1.6, max(height, 4.2) + below + 0.6)
    rows, cols = pixels.bands
    ax.pcolormesh(cols.edges, rows.edges, image, cmap=scale.cmap, norm=scale.norm, rasterized=True)
    ax.set(xlim=(0, fit.shape[COLS]), ylim=(fit.shape[ROWS], 0), aspect="auto")
    ax.grid(False)
    _outline_blocks(ax, fit, scale.lines)
    for side, along in ((ROWS, "y"), (COLS, "x")):
        named = show_names(getattr(ax, f"{along}axis"), fit, side, pixels.bands[side].order, names)
        title = f"{LINES[side]} class" + ("" if named else f" ({fit.shape[side]:,} {LINES[side]}s)")
        if side == ROWS or not fit.model.each:
            show_classes(ax, along, fit.class_sizes(side), title, opposite=named)
        elif not named:
            ax.set_xlabel(f"{fit.shape[COLS]:,} columns")
    _note_missing(add_key(ax, scale, label).ax, fit)
    return figure_of(ax)


def _outline_blocks(ax: Axes, fit: TableEstimates, colour: str) -> None:
    width = float(
        np.clip(8 / max(fit.state.counts[axis] for axis in fit.model.axes), 0.25, 1.1)
    )  # many thick lines would hide the cells
    rows, cols = (np.unique(np.cumsum(fit.class_sizes(side)))[:-1] for side in (ROWS, COLS))
    ax.hlines(rows, 0, fit.shape[COLS], colour, linewidth=width)
    ax.vlines([] if fit.model.each else cols, 0, fit.shape[ROWS], colour, linewidth=width)
    ax.spines[:].set(visible=True, color=INK, linewidth=0.8)


def _note_missing(key: Axes, fit: TableEstimates) -> None:
    """A pixel of several cells is grey only if all are missing, so the picture alone would understate their share."""
    if missing := 1 - fit.model.n_observed / math.prod(fit.shape):
        swatch = Patch(color=MISSING, label=f"missing\n({100 * missing:.3g}%)")
        spacing: dict[str, Any] = {"borderaxespad": 0, "borderpad": 0, "handlelength": 1.2, "handletextpad": 0.6}
        key.legend(
            handles=[swatch], frameon=False, fontsize=SMALL, loc="upper left", bbox_to_anchor=(0, -0.12), **spacing
        )
