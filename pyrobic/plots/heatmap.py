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
from pyrobic.plots.scales import Scale, add_key, level_scale, value_scale
from pyrobic.plots.style import INK, MISSING, SMALL, Canvas, axes_for, figure_of
from pyrobic.plots.ticks import room_for_names, show_classes, show_names
from pyrobic.results.estimates import Estimates


def plot_heatmap(
    fit: Estimates,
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
    pixels = Pixels(fit, resolution)
    image, scale, label = _image(fit, pixels, raw)
    scale = scale.with_cmap(cmap)
    (height, left), (width, below) = (room_for_names(fit, mode, names) for mode in (ROWS, COLS))
    ax = axes_for(ax, max(width, 5.4) + left + 1.6, max(height, 4.2) + below + 0.6)
    rows, cols = pixels.bands
    ax.pcolormesh(cols.edges, rows.edges, image, cmap=scale.cmap, norm=scale.norm, rasterized=True)
    ax.set(xlim=(0, fit.shape[COLS]), ylim=(fit.shape[ROWS], 0), aspect="auto")
    ax.grid(False)
    _outline_blocks(ax, fit, scale.lines)
    for mode, along in ((ROWS, "y"), (COLS, "x")):
        named = show_names(getattr(ax, f"{along}axis"), fit, mode, pixels.bands[mode].order, names)
        title = f"{LINES[mode]} class" + ("" if named else f" ({fit.shape[mode]:,} {LINES[mode]}s)")
        show_classes(ax, along, fit.class_sizes(mode), title, opposite=named)
    _note_missing(add_key(ax, scale, label).ax, fit)
    return figure_of(ax)


def _image(fit: Estimates, pixels: Pixels, raw: bool) -> tuple[np.ndarray, Scale, str]:
    """The pixels' values, their colour scale, and what they mean."""
    if fit.levels is not None:
        return pixels.commonest(), level_scale(fit.levels), "most common level" if pixels.merged else "level"
    adjusted = fit.margins is not None and not raw
    image = pixels.means(adjusted)
    label = "value per unit of exposure" if fit.record.had_exposure else "mean value" if pixels.merged else "value"
    label += ", margins taken out" * adjusted
    if not pixels.merged and np.isin(image[np.isfinite(image)], (0, 1)).all():
        return image, level_scale([0, 1]), label
    return image, value_scale(image, fit.family), label


def _outline_blocks(ax: Axes, fit: Estimates, colour: str) -> None:
    width = float(np.clip(8 / max(fit.n_classes), 0.25, 1.1))  # many thick lines would hide the cells
    rows, cols = (np.unique(np.cumsum(fit.class_sizes(mode)))[:-1] for mode in (ROWS, COLS))
    ax.hlines(rows, 0, fit.shape[COLS], colour, linewidth=width)
    ax.vlines(cols, 0, fit.shape[ROWS], colour, linewidth=width)
    ax.spines[:].set(visible=True, color=INK, linewidth=0.8)


def _note_missing(key: Axes, fit: Estimates) -> None:
    """A pixel of several cells is grey only if all are missing, so the picture alone would understate their share."""
    if missing := 1 - fit.record.n_observed / math.prod(fit.shape):
        swatch = Patch(color=MISSING, label=f"missing\n({100 * missing:.3g}%)")
        spacing: dict[str, Any] = {"borderaxespad": 0, "borderpad": 0, "handlelength": 1.2, "handletextpad": 0.6}
        key.legend(
            handles=[swatch], frameon=False, fontsize=SMALL, loc="upper left", bbox_to_anchor=(0, -0.12), **spacing
        )
