"""Groups: unions of classes, for reading a fit. They come from cutting the class tree, which never refits."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyrobic.data.storage import COLS, ROWS
from pyrobic.limits import MAX_CLASSES
from pyrobic.results.markers import INNER, find_markers, marker_words
from pyrobic.results.partition import Partition
from pyrobic.results.tree import Tree, joined

SIDES = {"rows": ROWS, "cols": COLS}

FIRST_MARKERS, NAMED_MARKERS = 10, 6
"""For each group: the default number, which is always found since fewer cost no less; and those in a summary."""


class Groups(Partition):
    """The groups of a whole fit, or of one of its tables."""

    @property
    def row_tree(self) -> np.ndarray:
        """How the row classes join, as a SciPy linkage matrix (J1 - 1, 4)."""
        return self.tree(ROWS).linkage.copy()

    @property
    def col_tree(self) -> np.ndarray:
        """How the column classes join. Those of different tables join last."""
        return self.tree(COLS).linkage.copy()

    @property
    def n_groups(self) -> tuple[int, int]:
        """The suggested numbers of row groups and of column groups."""
        uncut = [part.model.each and part.axis not in self.record.trees for part in self.parts]  # it needs no tree
        counts = [
            one.shape[COLS] if each else one.tree(COLS).suggested for one, each in zip(self.parts, uncut, strict=True)
        ]
        return self.tree(ROWS).suggested, sum(counts)

    def row_groups(self, k: int | None = None) -> np.ndarray:
        """Each row's group, out of ``k`` or of the suggested number: the one that has most of its membership."""
        return self.grouped(ROWS, k)[0]

    def col_groups(self, k: int | None = None) -> np.ndarray:
        """Each column's group, as in ``row_groups``."""
        return self.grouped(COLS, k)[0]

    def group_memberships(self, phi: Any = None, k: int | None = None, side: str = "rows") -> np.ndarray:
        """The probability of each group for each line, (lines, groups).

        Parameters
        ----------
        phi
            Class memberships, such as those that ``classify_rows`` gives for new rows. By default, the fit's own.
        k
            The number of groups. By default, the suggested one.
        side
            ``"rows"`` or ``"cols"``.
        """
        groups = self.class_groups(at := checked_side(side), k)
        phi = (self.phi2 if at else self.phi1) if phi is None else np.asarray(phi, np.float64)
        if phi.ndim != 2 or phi.shape[1] != len(groups):
            raise ValueError(f"phi must have a column for each of {len(groups)} classes, not the shape {phi.shape}")
        return phi.copy() if groups.max() + 1 == len(groups) else phi @ np.eye(groups.max() + 1)[groups]

    def row_table(self, k: int | None = None) -> pd.DataFrame:
        """One line for each row: its ``name``, ``class`` and ``group``, each of these two with its probability."""
        return self.line_table(ROWS, k)

    def col_table(self, k: int | None = None) -> pd.DataFrame:
        """One line for each column, as in ``row_table``. With several tables it also names the column's ``table``."""
        return self.line_table(COLS, k)

    def markers(self, n: int = FIRST_MARKERS, k: int | None = None, side: str = "rows") -> pd.DataFrame:
        """The columns that mark each row group, best first; or the rows that mark each column group.

        Parameters
        ----------
        n
            The most for each group.
        k
            The number of groups. By default, the suggested one.
        side
            Whose groups are described: ``"rows"`` or ``"cols"``. A column group is compared within its own table.

        Returns
        -------
        pandas.DataFrame
            The ``group``; the marker's ``name``; its ``score``, the size of its correlation with being in the group;
            its mean ``inside`` and ``outside`` the group; and the ``effect``, which is their ratio for counts and
            otherwise their difference. For categorical cells the means are the probabilities of one ``level``.
        """
        return self.located_markers(n, k, checked_side(side)).drop(columns=INNER)

    phi2: Any

    @property
    @abstractmethod
    def parts(self) -> list[Any]:
        """Its tables."""

    @property
    def first_classes(self) -> list[int]:
        """The number that each table's first column class has among all."""
        return np.cumsum([0, *(part.n_classes[1] for part in self.parts[:-1])]).tolist()

    def first_markers(self) -> list[list[str]]:
        """Each suggested row group's first markers, in words. A fit without its data has those that were saved."""
        if not self.record.marker_names and self.has_data:
            table = self.located_markers(NAMED_MARKERS, None, ROWS)
            words = pd.Series(marker_words(table), dtype=object)
            self.record.marker_names[:] = [words[table["group"] == k].tolist() for k in range(self.n_groups[ROWS])]
        return self.record.marker_names

    def located_markers(self, n: Any, k: int | None, side: int) -> pd.DataFrame:
        if isinstance(n, bool) or not isinstance(n, Integral) or int(n) < 1:
            raise ValueError(f"n must be a whole number of at least 1, not {n!r}")
        labels, most = self.grouped(side, k)[0], max(int(n), FIRST_MARKERS)
        if labels.max() >= MAX_CLASSES:
            raise ValueError(f"markers are found for at most {MAX_CLASSES:,} groups, not for each of so many columns")
        if (key := (side, int(self.class_groups(side, k).max()), most)) not in self._markers:
            columns = self.record.layout.columns if side and len(self.parts) > 1 else [slice(None)] * len(self.parts)
            self._markers[key] = find_markers(self.parts, [labels[own] for own in columns], side, most)
        return self._markers[key].groupby("group").head(n).reset_index(drop=True)

    @cached_property
    def _markers(self) -> dict[tuple[int, int, int], pd.DataFrame]:
        return {}

    def tree(self, side: int) -> Tree:
        return joined([self.record.tree(part.axis) for part in self.parts]) if side else self.record.tree(ROWS)

    def class_groups(self, side: int, k: int | None = None) -> np.ndarray:
        """The group of each class."""
        if side == COLS and k is None and self.n_groups[COLS] == self.n_classes[COLS]:
            return np.arange(self.n_classes[COLS])
        if side == COLS and k is None and self.n_classes[COLS] > MAX_CLASSES:  # too many for one tree
            own = [part.class_groups(COLS) for part in self.parts]
            return np.concatenate([groups + sum(one.max() + 1 for one in own[:at]) for at, groups in enumerate(own)])
        return self.tree(side).cut(k, self.class_sizes(side), side)

    def split_classes(self, values: np.ndarray) -> list[np.ndarray]:
        """A value for each column class, table by table."""
        return np.split(values, self.first_classes[1:])

    def grouped(self, side: int, k: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each line's group, and the probability of that group."""
        groups = self.class_groups(side, k)
        if groups.max() + 1 == len(groups):
            return self.labels(side).copy(), self.certainty(side)
        if side == ROWS:
            return _most_probable(self.phi1, groups)
        pairs = zip(self.parts, self.split_classes(groups), strict=True)
        found = [(at, np.ones(len(at))) if part.model.each else _most_probable(part.phi2, at) for part, at in pairs]
        order = self.record.layout.order if len(self.parts) > 1 else slice(None)
        labels, probabilities = (np.concatenate(values)[order] for values in zip(*found, strict=True))
        return labels, probabilities

    def line_table(self, side: int, k: int | None) -> pd.DataFrame:
        groups, probabilities = self.grouped(side, k)
        classes = {
            "name": self.index(side).to_flat_index(),
            "class": self.labels(side),
            "probability": self.certainty(side),
        }
        return pd.DataFrame(classes | {"group": groups, "group_probability": probabilities})


def checked_side(side: Any) -> int:
    if not isinstance(side, str) or side not in SIDES:
        raise ValueError(f"side must be 'rows' or 'cols', not {side!r}")
    return SIDES[side]


def _most_probable(phi: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present = np.unique(groups)
    summed = phi @ (groups[:, None] == present)
    return present[summed.argmax(1)], summed.max(1).clip(0, 1)
