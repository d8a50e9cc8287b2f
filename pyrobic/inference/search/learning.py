"""Learning the values that a table's blocks share, in turn with the classes."""

from __future__ import annotations

from dataclasses import replace

from pyrobic.data.storage import ROWS
from pyrobic.inference import cavi
from pyrobic.inference.search import steps
from pyrobic.inference.search.context import Search
from pyrobic.inference.search.steps import Step
from pyrobic.model.problem import Problem
from pyrobic.model.shared import has_shared, relearnt
from pyrobic.model.state import State, replaced

ROUNDS, SWEEPS = 8, 2
"""The most updates of the shared values beside one set of classes, and the sweeps after each."""

ASCENTS = 3
"""The most times that the classes are split and merged anew under new shared values."""

FEW_CLASSES = (2, 4)
"""The most row classes in the first fits of data with batches."""


def with_shared_values(problem: Problem, state: State) -> tuple[Problem, State]:
    """The problem whose shared values suit these classes, and the state under it. The same problem if they do."""
    for _ in range(ROUNDS):
        tables, before = problem.tables, problem
        for table in filter(has_shared, before.tables if not problem.meter.late() else ()):
            if learnt := relearnt(table, state):
                tables = replaced(tables, table.number, learnt.table)
                state = state._replace(
                    axes=tuple(a._replace(members=m) for a, m in zip(state.axes, learnt.members, strict=True))
                )
        if tables is before.tables:
            break
        problem = Problem(problem.axes, tables)
        state = State(state.axes, tuple([own.update(state.members, state.blocks[own.number]) for own in tables]))
        for _ in range(SWEEPS):
            state = cavi.sweep(problem, state)
    return problem, state


def learn(search: Search, best: Step) -> tuple[Search, Step]:
    """Alternate between the shared values and the moves of the search, until the class counts stay as they are."""
    for _ in range(ASCENTS):
        search.report("learning shared values", best.fit.state)
        problem, state = with_shared_values(search.problem, best.fit.state)
        if problem is search.problem:
            break
        search, counts = search.on(problem), state.counts
        problem.meter.work = min(problem.meter.work, search.allowance * 0.75)
        best = steps.ascend(search, steps.settle(search, [state.members]))
        if best.fit.state.counts == counts:
            break
    return search, best


def with_batch_effects(search: Search) -> Search:
    """The search once the batch effects have been learnt beside a few row classes.

    Beside a single class they also hold how the batches differ in their mix of classes. A fine fit would then give
    each batch classes of its own, and such classes can no longer tell what the effects are.
    """
    for most in FEW_CLASSES if any(table.batches for table in search.problem.tables) else ():
        if most < search.ranges[ROWS][-1] and search.problem.axes[ROWS].known is None:
            ranges = [range(1, min(counts[-1], 2 * most) + 1) for counts in search.ranges[1:]]
            known = any(axis.known is not None for axis in search.problem.axes)
            coarse = replace(search, ranges=(range(1, most + 1), *(search.ranges[1:] if known else ranges)))
            search = search.on(with_shared_values(search.problem, steps.first_fit(coarse).fit.state)[0])
            search.problem.meter.work = 0.0
    return search
