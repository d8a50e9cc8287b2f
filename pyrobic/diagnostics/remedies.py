"""Advice as calls that can be pasted. They name nothing but ``fit`` and ``pyrobic``."""

from __future__ import annotations

from typing import Any

from pyrobic.data.storage import LINES, ROWS
from pyrobic.diagnostics.check import Remedy
from pyrobic.errors import spell
from pyrobic.limits import FREE_CLASSES, MAX_CLASSES
from pyrobic.model.building import MARGINS
from pyrobic.model.counts import EACH
from pyrobic.model.table import inferred_axes
from pyrobic.results.partition import Partition
from pyrobic.results.summary import at_ceiling
from pyrobic.results.table import TableEstimates


class _TheFit:
    def __repr__(self) -> str:
        return "fit"


THE_FIT = _TheFit()


def refit(nats: float = 0.0, **changes: Any) -> Remedy:
    return Remedy(f"fit.refit({', '.join(f'{name}={value!r}' for name, value in changes.items())})", nats)


def harder_search(fit: Partition, gain: float) -> Remedy:
    """Its gain counts double. A local optimum also looks like a misfit, but the model should be judged at its best."""
    recipe = fit.record.recipe
    if recipe.start != "search":
        return refit(2 * gain, init="search")
    return refit(2 * gain, effort=4 * max(recipe.effort, 1.0), seed=recipe.seed + 1)


def with_margins(part: TableEstimates, sides: list[int], nats: float = 0.0) -> Remedy:
    wanted = sorted({*sides, *part.model.held_margins})
    margins = _of_table(part, next(name for name, own in MARGINS.items() if own == wanted))
    linear = part.family.margin in ("factor", "offset")
    return refit(
        nats, margins=margins, **({"method": "cavi"} if part.record.recipe.method == "gibbs" and not linear else {})
    )


def with_family(part: TableEstimates, family: str, nats: float) -> Remedy:
    sampled = part.record.recipe.method == "gibbs"  # which may not serve the new model
    return refit(nats, family=_of_table(part, family), **({"method": "cavi"} if sampled else {}))


def _of_table(part: TableEstimates, value: Any) -> Any:
    return {part.name: value} if len(part.record.tables) > 1 else value


def free_counts(fit: Partition, more: bool, nats: float = 0.0) -> Remedy | None:
    """A fit whose search chooses the counts, with room for ``more`` if they are wanted. None if this is such a fit."""
    record, counts = fit.record, [EACH] * len(fit.record.axes)
    asked: list[Any] = list(counts)
    for axis in (axes := inferred_axes(record.tables)):
        count, size = fit.state.counts[axis], record.axes[axis].size
        crowded = count > FREE_CLASSES or (more and count > 0.8 * FREE_CLASSES)
        asked[axis] = range(1, min(count * (1 + more), size, MAX_CLASSES) + 1) if crowded else None
    ranges = record.recipe.ranges
    tight = [at_ceiling(fit, axis) if more else ranges[axis][0] == fit.state.counts[axis] > 1 for axis in axes]
    if not any(tight) and all(len(ranges[axis]) > 1 or record.axes[axis].size == 1 for axis in axes):
        return None
    cols = asked[1] if len(set(asked[1:])) == 1 else {table.name: asked[table.number + 1] for table in record.tables}
    return refit(nats, n_classes=None if asked[ROWS] is None and cols is None else (asked[ROWS], cols))


def more_classes(fit: Partition, sides: list[int], nats: float = 0.0) -> tuple[str, Remedy]:
    which = f"more {LINES[sides[0]]} classes" if len(sides) == 1 else "more classes"
    if remedy := free_counts(fit, True, nats):
        choose = f", or let {spell('n_classes', None)} choose them" if "None" in remedy.call else ""
        return f"Fit {which}{choose}.", remedy
    advice = f"The criterion would not pay for {which}: read the blocks as a summary, and predict from an ensemble."
    return advice, Remedy("pyrobic.ensemble(fit)")
