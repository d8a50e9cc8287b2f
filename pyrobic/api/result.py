"""``pyrobic.Fit``."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pyrobic.api.pictures import Pictures
from pyrobic.data.storage import COLS, ROWS
from pyrobic.limits import MAX_CLASSES
from pyrobic.results.prediction import TablePredictor
from pyrobic.results.predictor import Predictor
from pyrobic.results.saving.archive import FilePath
from pyrobic.results.saving.schema import write_record
from pyrobic.results.summary import Text, headline, summarise
from pyrobic.results.together import co_membership

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class TableFit(TablePredictor, Pictures):
    """One table of a ``Fit``: the shared row classes, and the table's own column classes, numbered from 0."""

    def __repr__(self) -> str:
        (rows, cols), (j1, j2) = self.shape, self.n_classes
        return f"<TableFit {self.name!r}: {self.family.name}, {rows:,} rows x {cols:,} columns in {j1} x {j2} classes>"


class Fit(Predictor, Pictures):
    """The result of ``pyrobic.fit``, whatever the method.

    With several tables, whatever belongs to one table, such as ``theta`` or ``family``, is a dict by the table's name.
    """

    table_type = TableFit

    def summary(self) -> Text:
        """The fit in words: its groups and their markers, theta if it is small, and notes on what needs attention."""
        return summarise(self)

    def regroup(self, rows: int | None = None, cols: int | None = None) -> Fit:
        """The same fit with these numbers of groups in place of the suggested ones. Nothing is refitted.

        Its summary, tables, pictures and report all use them, and they are saved with it. None keeps a side as it is.
        """
        trees, row_groups = dict(self.record.trees), self.class_groups(ROWS, rows)
        trees[ROWS] = self.tree(ROWS)._replace(suggested=int(row_groups.max()) + 1)
        if cols is not None:
            counts = [len(set(groups)) for groups in self.split_classes(self.class_groups(COLS, cols))]
            if sum(counts) > cols:
                raise ValueError(f"each of the {len(counts)} tables needs a column group, so {cols} are too few")
            for part, count in zip(self.parts, counts, strict=True):
                trees[part.axis] = part.tree(COLS)._replace(suggested=count)
        names = self.record.marker_names if trees[ROWS].suggested == self.n_groups[ROWS] else []
        return Fit(replace(self.record, trees=trees, marker_names=list(names)), self._data)

    def refit(self, **changes: Any) -> Fit:
        """A new fit of the same data, with the same arguments but for these, which are those of ``pyrobic.fit``.

        A given start is not kept: the search takes its place. With a start that is not the search, the class counts
        are this fit's. ``family`` and ``margins`` may be a dict of only those tables that change.
        """
        from pyrobic.api.fitting import fit
        from pyrobic.api.refitting import arguments_of

        return fit(**arguments_of(self, changes))

    def co_membership(
        self, side: str = "rows", lines: Any = None, others: Any = None, *, k: int | None = None, by: str | None = None
    ) -> np.ndarray:
        """The probability that two lines are in one class. A Gibbs fit counts it in its draws.

        Parameters
        ----------
        side
            ``"rows"`` or ``"cols"``.
        lines, others
            Names or positions, for the result's rows and its columns. ``lines`` are by default all, if there are at
            most 5,000, and ``others`` are by default ``lines``.
        k
            Ask instead whether they are in one of ``k`` groups.
        by
            As in ``predict``.
        """
        return co_membership([self], side, lines, others, k, by)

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
        self.first_markers()  # so that the summary has them without the data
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


def with_groups(fit: Fit, asked: tuple[int | None, int | None]) -> Fit:
    """The nearest numbers of groups that the fit allows. They were asked for before its class counts were known."""
    rows, cols = (n and min(n, most) for n, most in zip(asked, fit.n_classes, strict=True))
    cols = None if fit.n_classes[COLS] > MAX_CLASSES else cols  # too many for a tree: each stays its own group
    return fit.regroup(rows, cols and max(cols, len(fit.parts))) if rows or cols else fit
