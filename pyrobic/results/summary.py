"""A fit in words."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
import pandas as pd

from pyrobic.data.names import name_text
from pyrobic.data.storage import COLS, LINES, ROWS
from pyrobic.errors import spell
from pyrobic.model.batches import Batches
from pyrobic.model.margins import PRIORS
from pyrobic.model.problem import side_of
from pyrobic.model.state import facing
from pyrobic.model.table import axis_site
from pyrobic.results.coefficients import coefficient_table
from pyrobic.results.estimates import Estimates
from pyrobic.results.partition import Partition
from pyrobic.results.table import TableEstimates

BY_TOTALS = 0.7
"""Totals drive the classes if baselines alone account for this share of how the classes differ."""

SHARED = 0.05
"""A batch stands alone if less than this share of its rows lie in classes that other batches have."""

SHOWN = 12
"""Classes shown on each side, components of theta, and tables whose theta is shown."""

SHOWN_GROUPS = (20, 8)
"""The row groups and the column groups that a summary lists, so that it fits on one screen."""

LISTED, WIDTH = 60, 110
"""The most columns of a table that are named, and the width of that list."""


class Text(str):
    """Text that a console or notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def headline(fit: Estimates) -> str:
    (rows, cols), (j1, j2) = fit.shape, fit.n_classes
    families = {part.family.name for part in fit.parts}
    kind, tables = families.pop() if len(families) == 1 else "mixed", f" in {len(fit.parts)} tables" * fit.several
    if all(part.model.each for part in fit.parts):
        return f"{kind} latent class analysis of {rows:,} rows x {cols:,} columns{tables} into {j1} classes"
    return f"{kind} biclustering of {rows:,} rows x {cols:,} columns{tables} into {j1} x {j2} classes"


def facts(fit: Estimates) -> dict[str, str]:
    recipe, missing = fit.record.recipe, 1 - fit.n_observed / np.prod(fit.shape, dtype=float)
    starts = {"search": "CAVI's search", "given": "given memberships", "fit": "an earlier fit"}
    method = fit.method + (f" with the {fit.loss} loss" if fit.loss else "")
    model = list(
        dict.fromkeys("conjugate prior" if part.family.conjugate else "Laplace posterior" for part in fit.parts)
    )
    model = model if fit.has_prior else [f"point estimates ({spell('prior', None)})"]
    model += [spell("margins", fit.margins)] * bool(fit.margins)
    model += [f"{len(batches.names)} row batches" for batches in _batches(fit)[:1]]
    model += [f"{axis_name(fit, at)} covariates" for at, axis in enumerate(fit.record.axes) if axis.regression]
    model += ["exposure"] * any(table.had_exposure for table in fit.record.tables)
    model += [f"own {name}" for name in fit.record.outcome.overrides]
    chosen = f"; counts chosen by {recipe.criterion.upper()}" if max(map(len, recipe.ranges)) > 1 else ""
    return {
        "cells": f"{fit.n_observed:,} observed" + (f", {missing:.1%} missing" if missing else ""),
        "model": ", ".join(model),
        "method": f"{method}, started from {starts.get(fit.start, f'one {fit.start} start')}{chosen}",
        "result": f"{'converged' if fit.converged else 'NOT converged'}; ELBO {fit.elbo:,.2f}, ICL {fit.icl:,.2f}",
    }


def table_facts(fit: Estimates) -> dict[str, str]:
    """Each table's family, column classes and columns, unless the fit is of one plain matrix."""
    found = {}
    for part, first in (
        zip(fit.parts, fit.first_classes, strict=True) if fit.several or fit.record.layout.by_column else ()
    ):
        (_, n_cols), count, levels = part.shape, part.n_classes[COLS], part.levels or []
        family = (
            part.family.name
            + (f" ({_listed(levels, SHOWN)})" if levels else "")
            + ", standardised" * part.in_standard_units
        )
        classes = f"class {first}" if count == 1 else f"classes {first} to {first + count - 1}"
        names = _listed(part.col_names, LISTED if fit.record.layout.by_column else 3)
        found[part.name] = f"{family}; {n_cols:,} column{'s' * (n_cols > 1)} in {classes}: {names}"
    return found


def _listed(names: list[object], most: int) -> str:
    return ", ".join(map(str, names[:most])) + ", ..." * (len(names) > most)


def axis_name(fit: Estimates, axis: int) -> str:
    """The word for an axis's lines, as in "the ... classes"."""
    return f"{fit.parts[axis - 1].name!r} column" if axis and fit.several else LINES[side_of(axis)]


def notes(fit: Estimates) -> list[str]:
    """What a reader should know before trusting the classes."""
    found = [] if fit.converged and not fit.record.outcome.cut_short else [unconverged(fit)]
    for axis in range(len(fit.record.axes)):
        part, side, line = fit.parts[max(axis - 1, 0)], side_of(axis), axis_name(fit, axis)
        if len(empty := np.flatnonzero(part.class_sizes(side) == 0) + side * fit.first_classes[axis - 1]):
            which = f"class {empty[0]} is" if len(empty) == 1 else f"classes {', '.join(map(str, empty))} are"
            found.append(f"The {line} {which} empty: this fit uses fewer {line} classes than were asked for.")
        if at_ceiling(fit, axis):
            usual = "as is usual on real data" if axis in fit.record.recipe.open_ended else "and more might fit better"
            found.append(f"The {line} classes reached the ceiling of {part.n_classes[side]}, {usual}.")
        if (share := baseline_share(part, side)) >= BY_TOTALS:
            found.append(
                f"The {line} classes follow the {line} totals, which make up {share:.0%} of how they differ. "
                f"To classify by pattern instead, use {spell('margins', ('rows', 'cols')[side])} or 'both'."
            )
    return found + confounded(fit)


def _batches(fit: Estimates) -> list[Batches]:
    return [table.batches for table in fit.record.tables if table.batches]


def confounded(fit: Estimates) -> list[str]:
    """A batch's effects can be told from those of its classes only if it shares a class with other batches."""
    if not (found := _batches(fit)) or len(names := found[0].names) == 1:
        return []
    shares = pd.DataFrame(fit.phi1).groupby(found[0].labels.numpy()).sum().to_numpy()
    if (fit.class_sizes(ROWS) > 0).sum() == 1:
        return [
            "Only one row class is left. Any classes that coincide with the batches cannot be told apart from them."
        ]
    shares = shares / shares.sum(1, keepdims=True)
    # How much of a batch's mix of classes the others have too.
    shared = [np.minimum(own, np.delete(shares, at, 0).sum(0)).sum() for at, own in enumerate(shares)]
    if not len(alone := names[np.array(shared) < SHARED]):
        return []
    return [
        f"The batch{'es' * (len(alone) > 1)} {_listed([*map(repr, alone)], SHOWN)} share{'s' * (len(alone) == 1)} "
        "no row class with another, so batch and class cannot be told apart there. "
        "Part of what sets those classes apart has been taken out."
    ]


def unconverged(fit: Estimates) -> str:
    if fit.record.outcome.cut_short:
        seconds = fit.record.recipe.max_time or 0
        limit = spell("max_time", seconds if seconds % 1 else int(seconds))
        return f"The fit was cut short at {limit} seconds: this is the best so far."
    if fit.method == "gibbs":
        return (
            "The chains have not converged (split R-hat above 1.05, or effective sample size below 100): "
            f"raise {spell('draws')}, or use fewer classes."
        )
    return (
        f"The fit has not converged within {spell('max_iter', fit.record.recipe.max_iter)}: raise {spell('max_iter')}."
    )


def at_ceiling(fit: Partition, axis: int) -> bool:
    counts = fit.record.recipe.ranges[axis]
    return len(counts) > 1 and counts[-1] == fit.state.counts[axis] < fit.record.axes[axis].size


def lacks_margins(part: TableEstimates, side: int) -> bool:
    """Whether margins would make sense on this side of a table that has none there."""
    model, alone = part.model, len(part.record.tables) == 1
    if part.family.margin is None or side in model.held_margins or model.units is not None:
        return False
    return not model.each if side == COLS else alone or part.shape[COLS] > 1


def may_follow_totals(part: TableEstimates, side: int) -> bool:
    """Rows that several tables share are not judged: their classes may well differ in one table by its level alone."""
    shared = side == ROWS and len(part.record.tables) > 1
    return not shared and lacks_margins(part, side) and (part.class_sizes(side) > 0).sum() > 1


def baseline_share(part: TableEstimates, side: int, classes: Any = slice(None)) -> float:
    """The share of the differences between these classes that margins would take out; 0 if it has them."""
    if not may_follow_totals(part, side):
        return 0.0
    stats = facing(side, part.family.point.baseline_stats(part.blocks.stats))[classes]
    whole, beyond = PRIORS[part.family.margin][0].baseline_only(stats)
    return float(1 - beyond / whole) if whole > 1e-9 else 0.0


def group_table(fit: Estimates, side: int) -> pd.DataFrame:
    """Each suggested group's size and certainty, and the first markers of a row group or members of a column group."""
    (labels, sure), n_classes = fit.grouped(side), np.bincount(fit.class_groups(side))
    sizes, plain = np.bincount(labels, minlength=len(n_classes)), n_classes.max() == 1
    table: dict[str, Any] = {f"{LINES[side]}s": sizes}
    table |= {"proportion": fit.pi2 if side else fit.pi1} if plain else {"classes": n_classes}
    table["certainty"] = np.bincount(labels, sure, len(sizes)) / np.where(sizes, sizes, np.nan)
    if side == COLS:
        table["members"] = [list(map(name_text, fit.index(COLS)[own[:SHOWN]])) for own in members(fit, COLS)]
    elif any(markers := fit.first_markers()):
        table["markers"] = markers
    return pd.DataFrame(table).rename_axis(columns=f"{LINES[side]} {'class' if plain else 'group'}")


def members(fit: Estimates, side: int) -> list[np.ndarray]:
    """The lines of each suggested group, the surest first. Among equals, large margins are better known."""
    labels, sure = fit.grouped(side)
    own = [np.zeros(part.shape[side]) if (one := part.line_margins(side)) is None else one for part in fit.parts]
    order = np.lexsort((-(fit.by_column(own) if side else own[0]), -sure.round(2), labels))
    return np.split(order, np.cumsum(np.bincount(labels, minlength=fit.n_groups[side]))[:-1])


def _group_lines(table: pd.DataFrame, most: int) -> str:
    words = table.pop(table.columns[-1]) if table.columns[-1] in ("markers", "members") else None
    lines = table[:most].to_string(float_format="{:.3f}".format, na_rep="-").splitlines()
    if words is not None:
        texts = [str(words.name), *(_within(names, WIDTH - len(lines[0]) - 2) for names in words[:most])]
        lines = [f"{line}  {text}".rstrip() for line, text in zip(lines, texts, strict=True)]
    return "\n".join(lines + [f"... and {len(table) - most} more"] * (len(table) > most))


def _within(names: list[str], width: int) -> str:
    """As many of the names as fit on one line."""
    names = [" ".join(name.split()) for name in names]
    count = int((np.cumsum([len(name) + 2 for name in names]) <= width + 2).sum())
    return ", ".join(names[: max(count, 1)])[:width]


def class_names(part: TableEstimates, first: int = 0) -> pd.Index:
    """What to call a table's column classes: their numbers from ``first``, or the columns that they are."""
    return part.index(COLS).to_flat_index() if part.model.each else pd.RangeIndex(first, first + part.n_classes[COLS])


def theta_tables(part: TableEstimates, first: int = 0) -> dict[str, pd.DataFrame]:
    theta, prefix = part.theta.reshape(*part.n_classes, -1), "probability of " * part.family.theta_by_level
    names, suffix = part.family.parameter_names[:SHOWN], " in standard units" * part.in_standard_units
    return {
        prefix + name + suffix: pd.DataFrame(theta[..., c], columns=class_names(part, first))
        for c, name in enumerate(names)
    }


def added_table(fit: Estimates) -> pd.DataFrame:
    """The mean and standard deviation of each site that an extended model adds, and each added parameter.

    One with many values gets a single line: the mean of those, and how much they differ.
    """
    tables, lines = fit.record.tables, {}
    plain = {table.site("theta") for table in tables}
    plain |= {axis_site(tables, axis, name) for axis in range(len(fit.record.axes)) for name in ("pi", "beta")}
    draws = {} if fit.method == "gibbs" else {site: own[0] for site, own in fit.draws.items() if site not in plain}
    for name, values in (draws | {name: value[None] for name, value in fit.parameters.items()}).items():
        means, sds = values.mean(0), values.std(0) if name in draws else np.full(values.shape[1:], np.nan)
        if means.size > SHOWN:
            lines[f"{name}, over its {means.size:,} values"] = means.mean(), means.std()
        for at in np.ndindex(means.shape) if means.size <= SHOWN else ():
            lines[name + str(list(at) or "")] = means[at], sds[at]
    return pd.DataFrame.from_dict(lines, "index", columns=["mean", "sd"])


def summarise(fit: Estimates) -> Text:
    def shown(table: pd.DataFrame, number: str, rows: int = SHOWN) -> str:
        return table.to_string(float_format=number.format, max_rows=rows, max_cols=SHOWN, na_rep="-")

    parts = ["\n".join([headline(fit), *(f"  {name:<7} {text}" for name, text in facts(fit).items())])]
    if tables := table_facts(fit):
        lines = (textwrap.fill(f"  {name}: {text}", WIDTH, subsequent_indent=" " * 6) for name, text in tables.items())
        parts.append("\n".join(["tables", *lines]))
    sides = [ROWS] if all(part.model.each for part in fit.parts) else [ROWS, COLS]
    parts += [_group_lines(group_table(fit, side), SHOWN_GROUPS[side]) for side in sides]
    lines_of_theta = sum(part.theta[0].size for part in fit.parts) if fit.several and COLS in sides else 0
    small = max(fit.state.counts) <= SHOWN and lines_of_theta <= SHOWN
    for part, first in zip(fit.parts[:SHOWN] if small else (), fit.first_classes, strict=False):
        if not (fit.several or part.model.each):
            across = "(row classes down, column classes across)"
            parts += [f"theta: {name} {across}\n{shown(one, '{:.4g}')}" for name, one in theta_tables(part).items()]
            continue
        index = pd.MultiIndex.from_product([class_names(part, first)[:SHOWN], part.family.parameter_names])
        table = pd.DataFrame(part.theta[:, :SHOWN].reshape(len(part.theta), -1).T, index)
        down = ("columns" if part.model.each else "column classes") + " down, row classes across"
        title = f"theta{f' of {part.name}' * fit.several}{' in standard units' * part.in_standard_units} ({down})"
        parts.append(f"{title}\n{shown(table, '{:.4g}', 4 * SHOWN)}")
    for part in fit.parts[:SHOWN]:
        if part.cutpoints is not None:
            between = _listed([f"{point:.3g}" for point in part.cutpoints], SHOWN)
            parts.append(
                f"cutpoints{f' of {part.name}' * fit.several}, between {_listed(part.levels or [], SHOWN)}: {between}"
            )
    for axis in range(len(fit.record.axes)):
        if (table := coefficient_table(fit.record, axis)) is not None and 0 < len(table) <= 2 * SHOWN:
            title = f"{axis_name(fit, axis)} coefficients (log-odds against class 0{', 90% intervals' * fit.has_prior})"
            parts.append(f"{title}\n{table.to_string(index=False, float_format='{:.3g}'.format)}")
    if len(added := added_table(fit)):
        parts.append(f"added by the model\n{shown(added, '{:.4g}', 4 * SHOWN)}")
    if not small:
        parts.append("See markers() for what sets the groups apart, and block_table() for theta.")
    elif len(fit.parts) > SHOWN or any(part.model.each and part.shape[COLS] > SHOWN for part in fit.parts):
        parts.append("This is part of theta: block_table() has all of it.")
    return Text("\n\n".join([*parts, "\n".join(f"Note: {note}" for note in notes(fit))]).rstrip())
