"""The matrix, reordered into its blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pyrobic.data.storage import COLS, ROWS
from pyrobic.plots.pixels import Pixels
from pyrobic.plots.scales import Scale, add_key, level_scale, value_scale
from pyrobic.plots.style import INK, LONGEST_NAME, MISSING, SMALL, Canvas, axes_for, figure_of, plain
from pyrobic.plots.ticks import show_classes, show_names
from pyrobic.results.estimates import Estimates
from pyrobic.results.summary import LINES

NAMED_LINES = 80
"""A new figure grows to make room for the names of up to this many lines."""

INCHES_PER_LINE, INCHES_PER_CHARACTER = 0.115, 0.055


def plot_heatmap(
    fit: Estimates,
    ax: Axes | Canvas | None = None,
    *,
    names: bool | None = None,
    raw: bool = False,
    cmap: Any = None,
    resolution: int = 300,
) -> Figure:
    """See ``Fit.plot``."""
    if isinstance(resolution, bool) or not isinstance(resolution, int | np.integer) or resolution < 1:
        raise ValueError(f"resolution must be a whole number of at least 1, not {resolution!r}")
    pixels = Pixels(fit, resolution)
    image, scale, label = _image(fit, pixels, raw)
    scale = scale.with_cmap(cmap)
    ax = axes_for(ax, *_size(fit))
    rows, cols = pixels.bands
    ax.pcolormesh(cols.edges, rows.edges, image, cmap=scale.cmap, norm=scale.norm, rasterized=True)
    ax.set(xlim=(0, fit.shape[COLS]), ylim=(fit.shape[ROWS], 0), aspect="auto")
    ax.grid(False)
    _outline_blocks(ax, fit)
    for mode, along in ((ROWS, "y"), (COLS, "x")):
        named = show_names(getattr(ax, f"{along}axis"), fit, mode, pixels.bands[mode].order, names)
        title = f"{LINES[mode]} class" + ("" if named else f" ({fit.shape[mode]:,} {LINES[mode]}s)")
        show_classes(ax, along, fit.class_sizes(mode), title, opposite=named)
    key = add_key(ax, scale, label)
    if np.isnan(image).any():
        swatch = Patch(color=MISSING, label="missing")
        place = {"loc": "upper left", "bbox_to_anchor": (0, -0.12), "borderaxespad": 0, "borderpad": 0}
        key.ax.legend(handles=[swatch], frameon=False, fontsize=SMALL, handlelength=1.2, handletextpad=0.6, **place)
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
    return image, value_scale(image, from_zero=fit.family.discrete), label


def _outline_blocks(ax: Axes, fit: Estimates) -> None:
    width = float(np.clip(4 / max(fit.n_classes), 0.3, 0.9))  # many thick lines would hide the cells
    rows, cols = (np.unique(np.cumsum(fit.class_sizes(mode)))[:-1] for mode in (ROWS, COLS))
    ax.hlines(rows, 0, fit.shape[COLS], INK, linewidth=width)
    ax.vlines(cols, 0, fit.shape[ROWS], INK, linewidth=width)
    ax.spines[:].set(visible=True, color=INK, linewidth=0.8)


def _size(fit: Estimates) -> tuple[float, float]:
    """The width and height of a new figure, in inches."""
    lengths, labels = [4.2, 5.4], [0.0, 0.0]
    for mode, names in enumerate(fit.record.names):
        if names is not None and len(names) <= NAMED_LINES:
            lengths[mode] = max(lengths[mode], INCHES_PER_LINE * len(names))
            labels[mode] = INCHES_PER_CHARACTER * min(LONGEST_NAME, max(len(plain(name)) for name in names))
    return lengths[COLS] + labels[ROWS] + 1.5, lengths[ROWS] + labels[COLS] + 0.6
