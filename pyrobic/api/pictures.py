"""The pictures that a whole fit and each of its tables can draw."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Pictures:
    def plot(
        self: Any,
        ax: Axes | None = None,
        *,
        row_annotations: Any = None,
        col_annotations: Any = None,
        label: Any = None,
        names: bool | None = None,
        raw: bool = False,
        cmap: Any = None,
        resolution: int | None = None,
    ) -> Figure:
        """Draw the matrix sorted by class, with its groups and its class trees. Missing cells are grey.

        Several tables stand side by side, each with its own colours.

        Parameters
        ----------
        ax
            Where to draw. By default, in a new figure.
        row_annotations, col_annotations
            A Series or a data frame, matched by name. Each of its columns is drawn as a coloured bar.
        label
            A few names of rows or columns to point out.
        names
            Whether to name the rows and columns. By default, where the names fit.
        raw
            Whether to leave in the margins of a fit that has them.
        cmap
            A Matplotlib colour map, or its name.
        resolution
            About the most pixels on each side. Beyond it, a pixel shows the mean of neighbouring cells of one block,
            or their most common level. By default a side of more than 600 lines gets 300 pixels, and fewer if its
            counts are sparse.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrobic.plots.heatmap import plot_heatmap

        added = {"row_annotations": row_annotations, "col_annotations": col_annotations, "label": label}
        return plot_heatmap(self, ax, names=names, raw=raw, cmap=cmap, resolution=resolution, **added)

    def plot_markers(
        self: Any, ax: Axes | None = None, *, n: int | None = None, k: int | None = None, side: str = "rows"
    ) -> Figure:
        """Draw groups against their markers. A dot's colour is the group's mean, and its area the share that shows it.

        Parameters
        ----------
        ax
            Where to draw. By default, in a new figure.
        n, k, side
            As in ``markers``. By default, ``n`` gives about 40 markers in all.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrobic.plots.dots import plot_markers

        return plot_markers(self, ax, n=n, k=k, side=side)

    def plot_theta(
        self: Any, ax: Axes | None = None, *, parameter: Any = None, mass: float = 0.9, kind: str | None = None
    ) -> Figure:
        """Draw each block's parameters, with their posterior intervals if the fit has a prior.

        Parameters
        ----------
        ax
            Where to draw one parameter. By default, a new figure has a panel for each of the first 12.
        parameter
            The name of the one parameter, or the level, to draw. With ``ax``, the default is the first.
        mass
            The probability within each interval.
        kind
            ``"points"`` with bars, or a ``"grid"`` of coloured squares that shrink as their intervals widen.
            By default, points if the blocks are few.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrobic.plots.profiles import plot_theta

        return plot_theta(self, ax, parameter=parameter, mass=mass, kind=kind)

    def plot_memberships(
        self: Any, ax: Axes | None = None, *, side: str | None = None, names: bool | None = None
    ) -> Figure:
        """Draw each row and column as a bar of its class probabilities, sorted by class and then by certainty.

        Parameters
        ----------
        ax, names
            As in ``plot``.
        side
            ``"rows"`` or ``"cols"``. By default both, or the rows if ``ax`` is given.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrobic.plots.memberships import plot_memberships

        return plot_memberships(self, ax, side=side, names=names)
