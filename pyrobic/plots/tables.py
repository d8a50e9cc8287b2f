"""Several tables side by side, with their rows in one order."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from pyrobic.data.names import has_names
from pyrobic.data.storage import COLS, ROWS
from pyrobic.plots.pixels import Pixels
from pyrobic.plots.scales import Scale, coloured, label_key
from pyrobic.plots.style import INK, SMALL, Canvas, axes_for, figure_of, plain
from pyrobic.plots.ticks import NAMED_LINES, room_for_names, show_classes, show_names
from pyrobic.results.estimates import Estimates
from pyrobic.results.table import TableEstimates

GAP = 0.012
"""Between two tables, as a share of the width of all."""

LEAST_SHARE = 0.5
"""Where columns are too many to name, a table gets at least this part of an equal share of the width."""

KEY_GAP, KEY_WIDTH = 0.6, 2.1
"""In inches."""

KEYS_DOWN, MOST_KEYS = 7, 21
"""The colour keys in one stack, and in all."""


def plot_side_by_side(
    fit: Estimates, ax: Axes | Canvas | None, names: bool | None, raw: bool, cmap: Any, resolution: int | None
) -> Figure:
    named = has_names(fit.names[COLS]) and fit.shape[COLS] <= NAMED_LINES if names is None else names
    widths = np.array([part.shape[COLS] for part in fit.parts]) / fit.shape[COLS]
    widths = widths if named else widths.clip(LEAST_SHARE / len(widths))
    starts = np.cumsum([0, *(widths + min(GAP, widths.min() / 2))])
    (height, left), (width, below) = (room_for_names(fit, side, names) for side in (ROWS, COLS))
    stacks, width = -(-min(len(widths), MOST_KEYS) // KEYS_DOWN), max(1.3 * width, 5.4)
    inches = width + KEY_GAP + KEY_WIDTH * stacks  # the keys lie within the axes, to the right of the tables
    ax, end = axes_for(ax, inches + left + 0.6, max(height, 4.6) + below + 0.9), starts[-2] + widths[-1]
    centres: list[float] = []
    ticks, labels, rows = [], [], np.unique(np.cumsum(fit.class_sizes(ROWS)))
    for part, start, share in zip(fit.parts, starts, widths, strict=False):
        pixels, step = Pixels(part, resolution), share / part.shape[COLS]
        image, scale, label = coloured(part, pixels, raw)
        scale, bands = scale.with_cmap(cmap), pixels.bands
        ax.pcolormesh(
            start + step * bands[COLS].edges,
            bands[ROWS].edges,
            image,
            cmap=scale.cmap,
            norm=scale.norm,
            rasterized=True,
        )
        cuts = np.array([]) if part.model.each else np.unique(np.cumsum(part.class_sizes(COLS)))[:-1]
        thickness = float(np.clip(8 / max(len(rows), len(cuts)), 0.25, 1.1))
        ax.hlines(rows[:-1], start, start + share, scale.lines, linewidth=thickness)
        ax.vlines(start + step * cuts, 0, fit.shape[ROWS], scale.lines, linewidth=thickness)
        ax.fill_between([start, start + share], 0, fit.shape[ROWS], facecolor="none", edgecolor=INK, linewidth=0.6)
        ticks += list(start + step * (np.arange(part.shape[COLS]) + 0.5)) if named else [start + share / 2]
        labels += list(map(plain, part.index(COLS)[bands[COLS].order])) if named else [_title(part)]
        sizes = part.class_sizes(COLS)
        centres += list(
            np.where((sizes > 0) & (not part.model.each), start + step * (sizes.cumsum() - sizes / 2), np.nan)
        )
        if part.model.number < MOST_KEYS:
            _key(ax, part, scale, label, (width + KEY_GAP) / inches, KEY_WIDTH / inches)
    ax.set(xlim=(0, end * inches / width), ylim=(fit.shape[ROWS], 0), aspect="auto")
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.set_xticks(ticks, labels, fontsize=SMALL, rotation=90 if named or len(labels) > 4 else 0)
    ax.tick_params(axis="x", length=0)
    opposite = show_names(ax.yaxis, fit, ROWS, bands[ROWS].order, names)
    title = "row class" + ("" if opposite else f" ({fit.shape[ROWS]:,} rows)")
    show_classes(ax, "y", fit.class_sizes(ROWS), title, opposite and width / inches)
    _number_column_classes(ax, centres, end / width)
    return figure_of(ax)


def _number_column_classes(ax: Axes, centres: list[float], per_inch: float) -> None:
    shown: list[int] = []
    for number in np.flatnonzero(np.isfinite(centres)):
        if not shown or centres[number] - centres[shown[-1]] > (0.08 * len(str(number)) + 0.03) * per_inch:
            shown.append(int(number))
    if shown:
        top = ax.secondary_xaxis("top")
        top.spines[:].set_visible(False)
        top.set_xticks([centres[number] for number in shown], map(str, shown), fontsize=SMALL)
        top.tick_params(length=2, pad=2)
        top.set_xlabel("column class", loc="left")


def _title(part: TableEstimates) -> str:
    return f"{plain(part.name)}\n{part.shape[COLS]:,} column{'s' * (part.shape[COLS] > 1)}"


def _key(ax: Axes, part: TableEstimates, scale: Scale, label: str, left: float, stack_width: float) -> None:
    """A small key to the right of the picture, under the name of its table, or of its few columns."""
    stack, place = divmod(part.model.number, KEYS_DOWN)
    pitch = 1 / max(min(len(part.record.tables), KEYS_DOWN), 5)
    inset = ax.inset_axes((left + stack * stack_width, 0.93 - place * pitch, 0.78 * stack_width, 0.025))
    figure: Any = ax.figure
    key = figure.colorbar(ScalarMappable(scale.norm, scale.cmap), inset, orientation="horizontal", extend=scale.extend)
    label_key(key, scale, "", 12)
    levels = scale.levels or []
    if sum(len(level) + 1 for level in levels[:12]) > 26:
        inset.set_xticks(
            inset.get_xticks(), [tick.get_text()[:12] for tick in inset.get_xticklabels()], rotation=25, ha="right"
        )
    inset.tick_params(labelsize=SMALL - 1.5, length=2, pad=1)
    few = part.record.layout.by_column and part.levels and part.shape[COLS] <= 2
    title = plain(", ".join(map(str, part.col_names)) if few else part.name)
    inset.set_title(title if levels else f"{title}: {label}", fontsize=SMALL - 0.5, loc="left", pad=3)
