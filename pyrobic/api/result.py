"""``pyrobic.Fit``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyrobic.results.prediction import Predictor
from pyrobic.results.saving import write_record
from pyrobic.results.saving_archive import FilePath
from pyrobic.results.summary import Text, headline, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Fit(Predictor):
    """The result of ``pyrobic.fit``, whatever the method."""

    def summary(self) -> Text:
        """The fit in words: its classes, theta, and notes on anything that needs attention."""
        return summarise(self)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        names: bool | None = None,
        raw: bool = False,
        cmap: Any = None,
        resolution: int | None = None,
    ) -> Figure:
        """Draw the matrix with its rows and columns sorted by class. Missing cells are grey.

        Parameters
        ----------
        ax
            Where to draw. By default, in a new figure.
        names
            Whether to name the rows and columns. By default, where the names fit.
        raw
            Whether to leave in the margins of a fit that has them.
        cmap
            A Matplotlib colour map, or its name.
        resolution
            About the most pixels on each side. Beyond it, a pixel shows the mean of neighbouring cells of one block,
            or their most common level. By default a side of more than 600 lines gets 300 pixels.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrobic.plots.heatmap import plot_heatmap

        return plot_heatmap(self, ax, names=names, raw=raw, cmap=cmap, resolution=resolution)

    def plot_theta(
        self, ax: Axes | None = None, *, parameter: Any = None, mass: float = 0.9, kind: str | None = None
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
        from pyrobic.plots.theta import plot_theta

        return plot_theta(self, ax, parameter=parameter, mass=mass, kind=kind)

    def plot_memberships(self, ax: Axes | None = None, *, side: str | None = None, names: bool | None = None) -> Figure:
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

    def plot_trace(self, ax: Axes | None = None) -> Figure:
        """Draw ``elbo_trace``. For Gibbs, draw the chains of the entry of theta on which they agree least."""
        from pyrobic.plots.course import plot_trace

        return plot_trace(self, ax)

    def plot_selection(self, ax: Axes | None = None) -> Figure:
        """Draw ``selection``: how far the criterion at each pair of class counts lies below the chosen pair's."""
        from pyrobic.plots.course import plot_selection

        return plot_selection(self, ax)

    def save(self, path: FilePath) -> None:
        """Write the fit, without its data, to exactly ``path``, for ``pyrobic.load``.

        The file appears whole or not at all, and replaces any that is there.
        """
        write_record(self.record, path)

    def to_arviz(
        self, *, draws: int = 1000, chains: int = 1, cells: int = 10_000, labels: bool = False, seed: int = 0
    ) -> Any:
        """The fit as an ``InferenceData`` (ArviZ 0.23) or a ``DataTree`` (ArviZ 1.x). It must have a prior.

        Parameters
        ----------
        draws
            Draws in each chain. A Gibbs fit gives its own draws, thinned to at most this many.
        chains
            Each chain after the first is a new, independent run, with its classes aligned to the fit's. A Gibbs fit
            always gives all of its own chains.
        cells
            The most cells in the cell-wise groups. Larger data are sampled, in the same way for every fit of them.
        labels
            Whether the posterior and the prior also hold each line's label (``z1``, ``z2``) and margin.
        seed
            Seeds the draws.
        """
        from pyrobic.diagnostics.export import to_arviz

        return to_arviz(self, draws=draws, chains=chains, cells=cells, labels=labels, seed=seed)

    def __repr__(self) -> str:
        return f"<Fit: {headline(self)}, ELBO {self.elbo:,.2f}{'' if self.converged else ', not converged'}>"

    def _repr_html_(self) -> str:
        from pyrobic.plots.pages import notebook_html

        return notebook_html(self)
