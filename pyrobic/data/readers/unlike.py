"""Rows and columns that are plainly not like the rest, and so are fitted only on request."""

import numpy as np
import pandas as pd

from pyrobic.data.readers.files import mention
from pyrobic.data.readers.naming import SAMPLE, SERIAL_ROWS, is_serial
from pyrobic.data.readers.options import Options
from pyrobic.data.readers.table import Matrix
from pyrobic.errors import InputError, step

MOST = 0.75
"""The share of its cells in which a line must stand out."""

FAR, FEW = 10, 5
"""How many times larger than all others a line must be, and how many such lines there may be."""

ALIKE = 0.4
"""Columns whose sizes spread over more powers of ten than this have units of their own, and none stands out."""


def refuse_unlike(matrix: Matrix, options: Options, documented: bool) -> None:
    """In a ``documented`` layout, only a sum or a mean that somebody added can be out of place."""
    for side, line, option in ((matrix, "row", "drop_rows"), (matrix.transposed(), "column", "drop_cols")):
        count, length = side.values.shape  # many lines are judged by fewer cells
        cells = side.values[:, :: length // (SAMPLE if count < SAMPLE**2 / 4 else 10) + 1]
        numbers = cells if side.levels is None else _numbers(cells, side.levels)
        found = {"sums or means of the others": _summaries(numbers)}
        if side.levels is None and not (documented or options.text_levels):  # mixed columns have units of their own
            found["far larger numbers than the others"] = _far_larger(numbers, line == "column")
        if line == "column" and options.row_names is None and not documented:
            found["serial numbers or names"] = _identifiers(side.values, side.levels is None, options.text_levels)
        if (
            line == "row"
            and not documented
            and side.levels is not None
            and min(cells.shape) > 2
            and len(cells) >= SERIAL_ROWS
        ):
            own = np.isfinite(cells[0]).all() and not np.isin(cells[0], cells[1:SAMPLE]).any()
            found["words of its own, as a header does"] = [0] * bool(own and np.isin(cells[-1], cells[:-1]).any())
        for what, lines in ((what, lines) for what, lines in found.items() if lines):
            names = [side.rows[at] if side.rows else str(at + 1) for at in lines]
            raise InputError(
                f"there are {what} in {mention(line, names)[0]}",
                step("to leave that out, use", **{option: names if len(names) > 1 else names[0]}),
                *[step("if it names the rows, use", name_col=names[0])]
                * (line == "column" and len(names) == 1 and "sums" not in what),
                step("if it is data, use", keep_all=True),
            )


def _numbers(codes: np.ndarray, levels: list[object]) -> np.ndarray:
    numbers = pd.to_numeric(pd.Series([*levels, None], dtype=object), errors="coerce").to_numpy(float)
    return numbers[np.nan_to_num(codes, nan=-1).astype(int)] if np.isfinite(numbers).any() else codes[:0]


@np.errstate(all="ignore")
def _summaries(values: np.ndarray) -> list[int]:
    """Of the last three lines and the first, one that is the sum or the mean of those before it, or after it."""
    if len(values) < 3:
        return []
    sums = values.sum(0, where=(seen := np.isfinite(values)))
    counts = seen.sum(0)
    for at in [*range(max(len(values) - 3, 2), len(values)), 0]:
        line, apart, others = values[at], slice(at, None if at else 1), values[:at] if at else values[1:]
        total, some = sums - np.nansum(values[apart], 0), np.ma.masked_invalid(others[:SAMPLE])
        mean, busy = total / (counts - seen[apart].sum(0)), seen[at] & ((line != 0) | (total != 0))
        summed = busy & (np.abs(line - total) <= 0.01 * np.abs(total))  # the terms may have been rounded
        terms = (some.filled(0) != 0).sum(0) if len(others) <= SAMPLE else np.full(len(line), SAMPLE)
        if summed.sum() > MOST * busy.sum() and (terms[summed] - 1).sum() >= 2:
            return [at]
        unit = 10.0 ** -next((digits for digits in range(6) if (line.round(digits) == line)[busy].all()), 6)
        averaged = busy & (np.abs(line - mean) < 0.6 * unit) & (line != 0)
        surprise = np.log10(some.std(0).filled(0)[averaged] / unit).clip(0).sum()  # the digits that agree
        finer = (line[averaged] % 1).any() and averaged.sum() > 1 and not (some.filled(0) % 1).any()
        if averaged.sum() > MOST * busy.sum() and (surprise >= 4 or finer):
            return [at]
    return []


def _far_larger(values: np.ndarray, are_columns: bool) -> list[int]:
    """One line, or a few neighbours, whose median is far above that of every other line and of their nonzero cells."""
    sizes = np.abs(values)
    sizes[~np.isfinite(sizes)] = 0
    top = pd.Series(sizes.sum(1)).nlargest(4 * FEW).index.to_numpy()
    top = top[np.argsort(-np.median(sizes[top], 1), kind="stable")]
    for count in range(min(FEW, (len(values) - 1) // 2) * (values.shape[1] > 1), 0, -1):
        own, rest = sizes[top[:count]], sizes[top[count:]]
        usual = max(np.median(rest[0]), np.median(rest[rest > 0])) if rest.any() else np.inf
        above = np.median(own[-1]) >= FAR * usual and (own.min(0) > rest.max(0)).mean() >= MOST
        if above and np.ptp(top[:count]) < count:
            spread = np.log10([np.median(line[line > 0]) for line in rest if line.any()]).std()
            at_an_end = top[:count].min() == 0 or top[:count].max() == len(values) - 1  # elsewhere, an abundant gene
            return sorted(top[:count].tolist()) if (spread <= ALIKE if are_columns else at_an_end) else []
    return []


def _identifiers(columns: np.ndarray, are_numbers: bool, mixed: bool) -> list[int]:
    """A column of serial numbers, or of texts that never repeat, beside columns that are not so."""
    if columns.shape[1] < SERIAL_ROWS or len(columns) < 2 or (mixed and not are_numbers):
        return []
    first = np.sort(columns[:, :SAMPLE], 1)
    distinct = np.flatnonzero((np.diff(first) > 0).all(1) & (first == first.round()).all(1))
    if not are_numbers:
        return distinct.tolist() if len(distinct) == 1 and columns.shape[1] >= 2 * SERIAL_ROWS else []
    for at in distinct[:FEW].tolist():
        others = np.nan_to_num(np.delete(first, at, 0))
        if is_serial(columns[at], others) or (at == 0 and not mixed and first[0, 0] > max(others.max(), 99)):
            return [at]
    return []
