"""From the arguments of ``pyrobic.fit`` that define the model to a problem."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pyrobic.data.data import Data
from pyrobic.data.dense import DenseStorage
from pyrobic.data.storage import COLS, ROWS, Backend
from pyrobic.data.units import measure
from pyrobic.families.base import checked_number
from pyrobic.meter import Meter
from pyrobic.model.axes import Axis, ClassPrior, DirichletPrior
from pyrobic.model.counts import counts_by_axis, is_each
from pyrobic.model.dataset import Dataset, Source, standardised
from pyrobic.model.known import known_labels
from pyrobic.model.margins import Margins
from pyrobic.model.options import OTHERS, by_table, in_table, where_suited
from pyrobic.model.problem import Problem, assemble, estimating
from pyrobic.model.table import Table, TableModel, site_suffix

MARGINS: dict[str | None, list[int]] = {None: [], "rows": [ROWS], "cols": [COLS], "both": [ROWS, COLS]}

FLOAT64_CELLS = 1 << 20
"""Up to this many dense cells, or their price in sparse entries, float32 would save next to nothing."""


def make_problem(
    dataset: Dataset,
    n_classes: Any = None,
    *,
    margins: Any = None,
    prior: Any = "weak",
    known: tuple[Any, Any] = (None, None),
    by: str | None = None,
    device: Any = "cpu",
    dtype: torch.dtype | None = None,
) -> Problem:
    """Of ``n_classes``, only whether it asks for ``"each"`` matters here."""
    sources, names, meter = dataset.sources, dataset.names, Meter()
    several = len(sources) > 1
    suited = [one.family.margin is not None and one.data.shape[COLS] > several for one in sources]
    margins, counts = where_suited(margins, names, "margins", suited), counts_by_axis(n_classes, names)[1:]
    pi_prior, priors = _priors(prior, names)
    class_prior = ClassPrior if priors[0] is None else DirichletPrior
    device, known_cols = _checked_device(device, dtype), _known_by_table(known[COLS], names)
    rows = sources[0].data
    axes = [Axis(rows.shape[ROWS], class_prior(pi_prior), known_labels(known[ROWS], rows, ROWS, by, device))]
    tables = []
    for number, source in enumerate(sources):
        with in_table(source.name, names):
            size, hyper = source.data.shape[COLS], dict(priors[number] or {})
            labels = known_labels(known_cols[number], source.data, COLS, by, device)
            axes.append(Axis(size, class_prior(checked_number("pi", hyper.pop("pi", pi_prior))), labels))
            sides, each = _margin_sides(margins[number], source), is_each(counts[number])
            if each and (COLS in sides or labels is not None):
                given = "known_cols" if labels is not None else f"margins={margins[number]!r}"
                raise ValueError(f"{given} does not apply where each column is a class, with a theta of its own")
            if each and not sides:
                source = _in_own_units(source)
            each |= several and size == 1 and COLS not in sides and labels is None
            family, data = source.family.bind(standardised(source.data, source.family, source.units), {})
            family = (family.for_standardised(data, each) if source.units else family).with_prior(hyper)
            model = TableModel(
                name=source.name,
                number=number,
                suffix=site_suffix(source.name, len(sources)),
                estimator=family.point if priors[number] is None else family.posterior,
                margins=(Margins(), Margins()),
                each=each,
                units=source.units,
            )
            narrow = data.cells.cost > FLOAT64_CELLS and not family.has_outliers
            backend = Backend(dtype or (torch.float32 if narrow else torch.float64), device)
            share = size / dataset.layout.shape[COLS]
            table = assemble(model, data, backend, meter, share, estimating(model, sides))
            tables.append(_with_margin_prior(table, hyper) if sides else table)
    return Problem(tuple(axes), tuple(tables))


def given_data(dataset: Dataset, problem: Problem) -> tuple[Data, ...]:
    """Each table's checked cells, in the units in which they were given."""
    pairs = zip(dataset.sources, problem.tables, strict=True)
    return tuple([table.data if table.units is None else source.data for source, table in pairs])


def _in_own_units(source: Source) -> Source:
    """Measurements that share no parameter should share no scale in their prior either."""
    if source.units is not None or source.family.name != "gaussian" or not isinstance(source.data.cells, DenseStorage):
        return source
    data = source.family.check(source.data)
    return source._replace(data=data, units=measure(data))


def _with_margin_prior(table: Table, hyper: dict[str, Any]) -> Table:
    phis = [torch.ones(1, size, dtype=torch.float64, device=table.backend.device) for size in table.data.shape]
    lines = [(phi, margins.start(phi)) for phi, margins in zip(phis, table.margins, strict=True)]
    reduced = table.margins[COLS].reduce(*lines[COLS], lambda weights: table.product(ROWS, weights))
    stats = table.margins[ROWS].own_stats(*lines[ROWS], reduced)[0].sum(-1)
    family = table.family.with_prior(table.family.prior_with_margins(stats) | hyper)
    return replace(table, estimator=replace(table.estimator, family=family))


def _margin_sides(margins: Any, source: Source) -> list[int]:
    if not isinstance(margins, str | None) or margins not in MARGINS:
        raise ValueError(f"margins must be 'rows', 'cols', 'both' or None, not {margins!r}")
    if margins is not None and source.family.margin is None:
        raise ValueError(
            f"margins do not apply to the {source.family.name} family, only to counts and to gaussian data"
        )
    return MARGINS[margins]


def _priors(prior: Any, names: Sequence[str]) -> tuple[float, list[Mapping[str, Any] | None]]:
    """The concentration for pi, and each table's hyperparameters, or None for point estimates."""
    pi, priors = 1.0, [prior] * len(names)
    if isinstance(prior, Mapping):
        rest = dict(prior)
        pi = checked_number("pi", rest.pop("pi", 1.0))
        tabled = any(key in (*names, OTHERS) or isinstance(value, Mapping) for key, value in rest.items())
        priors = by_table(rest, names, "prior", "weak") if tabled else [rest] * len(names)
    for one in priors:
        if not (one is None or isinstance(one, Mapping) or (isinstance(one, str) and one == "weak")):
            raise ValueError(f"prior must be 'weak', None or a dict of hyperparameters, not {one!r}")
    if len({one is None for one in priors}) > 1:
        raise ValueError("prior must be None for all tables or for none: a fit has point estimates or a posterior")
    return pi, [{} if isinstance(one, str) else one for one in priors]


def _known_by_table(known: Any, names: Sequence[str]) -> list[Any]:
    tabled = isinstance(known, Mapping) and len(known) > 0 and not any(map(np.isscalar, known.values()))
    if tabled and (len(names) > 1 or set(known) == set(names)):
        return by_table(known, names, "known_cols")
    if known is not None and len(names) > 1:
        raise ValueError(f"each table numbers its own classes, so known_cols must be a dict by table: {list(names)}")
    return [known] * len(names)


def _checked_device(device: Any, dtype: Any) -> torch.device:
    if dtype not in (None, torch.float32, torch.float64):
        raise ValueError(f"dtype must be torch.float32, torch.float64 or None, not {dtype!r}")
    try:
        return torch.empty(0, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device={device!r} cannot be used here: {str(error).splitlines()[0]}") from error
