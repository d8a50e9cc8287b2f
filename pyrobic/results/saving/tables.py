"""An axis and a table in the saved file."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy

from pyrobic.data.units import Units
from pyrobic.families.estimators import Estimator
from pyrobic.model.axes import Axis, ClassPrior, DirichletPrior
from pyrobic.model.batches import Batches
from pyrobic.model.covariates import Encoding
from pyrobic.model.margins import Margins, make_margins, margin_prior
from pyrobic.model.regression import Regression
from pyrobic.model.state import Blocks
from pyrobic.model.table import site_suffix
from pyrobic.results.record import Record, TableRecord
from pyrobic.results.saving.archive import Arrays
from pyrobic.results.saving.exposure import read_exposure, write_exposure
from pyrobic.results.saving.family import write_family
from pyrobic.results.saving.names import read_index, write_index

MARGINS = ("row_margins", "col_margins")

PRECISIONS = {"float32": torch.float32, "float64": torch.float64}


def write_axis(record: Record, axis: int) -> tuple[dict[str, Any], Arrays]:
    lines, own, layout = record.axes[axis], record.outcome.state.axes[axis], record.layout
    names = layout.col_names[axis - 1] if axis else layout.row_names
    arrays = _arrays(phi=own.phi, pi=own.pi, pi_prior=own.prior, known=lines.known)
    document = {"size": lines.size, "names": write_index(names), "pi_prior": lines.prior.concentration}
    if lines.regression is not None:
        encoding = lines.regression.encoding
        document["covariates"] = asdict(encoding) | {"levels": list(encoding.levels.items())}
        arrays |= _arrays(design=lines.regression.design, regression=own.regression)
    return document, arrays | ({"positions": layout.columns[axis - 1]} if axis else {})


def write_table(record: Record, table: TableRecord) -> tuple[dict[str, Any], Arrays]:
    (cols, own), (exposure, arrays) = write_axis(record, table.number + 1), write_exposure(table.exposure)
    params, eta, stats, residual = record.outcome.state.blocks[table.number]
    blocks = _arrays(params=params, coefficients=eta, statistics=stats) | {"residual": np.array(float(residual))}
    arrays |= into("cols", own) | into("blocks", blocks) | into("units", table.units._asdict() if table.units else {})
    document = {
        "name": table.name,
        "key": record.layout.keys[table.number],
        "family": write_family(table.family),
        "cols": cols,
        "each": table.each,
        "precision": next(name for name, dtype in PRECISIONS.items() if dtype == table.dtype),
        "n_observed": int(table.n_observed),
        "unlisted": table.unlisted,
        "exposure": exposure if table.had_exposure else None,
        **dict.fromkeys(MARGINS),
    }
    if table.batches is not None:
        document["batches"] = write_index(table.batches.names)
        arrays |= into("batches", _arrays(labels=table.batches.labels, effects=table.batches.effects))
    for side, margins in table.held_margins.items():
        prior, params = margins.prior, table.lines(record.outcome.state.members, side)[1]
        document[MARGINS[side]] = {
            "prior_precision": prior.precision,
            "overall_level": prior.overall,
            "learnt": prior.learnt,
        }
        arrays |= into(MARGINS[side], _arrays(params=params, first=margins.first, totals=prior.totals))
    return document, arrays


def read_table(document: dict[str, Any], number: int, arrays: Arrays, estimator: Estimator[Any]) -> TableRecord:
    saved, units = document["tables"][number], under("units", arrays)
    exposure, shape = saved["exposure"], (document["rows"]["size"], saved["cols"]["size"])
    rows, cols = (_read_margins(saved[side], under(side, arrays), estimator) for side in MARGINS)
    return TableRecord(
        name=saved["name"],
        number=number,
        suffix=site_suffix(saved["name"], len(document["tables"])),
        estimator=estimator,
        margins=(rows, cols),
        each=saved["each"],
        units=Units(**units) if units else None,
        batches=_read_batches(saved.get("batches"), under("batches", arrays)),
        dtype=PRECISIONS[saved["precision"]],
        n_observed=saved["n_observed"],
        unlisted=saved["unlisted"],
        had_exposure=exposure is not None,
        exposure=None if exposure is None else read_exposure(exposure, arrays, shape),
    )


def _read_margins(saved: dict[str, Any] | None, arrays: Arrays, estimator: Estimator[Any]) -> Margins:
    if saved is None:
        return Margins()
    values = saved["prior_precision"], saved["overall_level"], estimator.family.margin_unit, saved.get("learnt", False)
    prior = margin_prior(estimator)(from_numpy(arrays["totals"]), *values)
    return make_margins(prior, from_numpy(arrays["first"]))


def _read_batches(saved: Any, arrays: Arrays) -> Batches | None:
    names = None if saved is None else read_index(saved)
    return None if names is None else Batches(names, from_numpy(arrays["labels"]), from_numpy(arrays["effects"]))


def read_axis(saved: dict[str, Any], arrays: Arrays, has_prior: bool) -> Axis:
    prior, regression = (DirichletPrior if has_prior else ClassPrior)(saved["pi_prior"]), None
    if covariates := saved.get("covariates"):
        encoding = Encoding(dict(covariates["levels"]), covariates["centres"], covariates["units"])
        regression = Regression(encoding, from_numpy(arrays["design"]), has_prior)
    return Axis(saved["size"], prior, optional_tensor(arrays, "known"), regression)


def read_blocks(arrays: Arrays, number: int) -> Blocks:
    own = under(f"tables/{number}/blocks", arrays)
    params, eta, stats = (from_numpy(own[name]) for name in ("params", "coefficients", "statistics"))
    return Blocks(params, eta, stats, float(own["residual"]))


def under(folder: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(f"{folder}/"): array for name, array in arrays.items() if name.startswith(f"{folder}/")}


def into(folder: str, arrays: Arrays) -> Arrays:
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def _arrays(**tensors: Tensor | None) -> Arrays:
    return {name: tensor.detach().numpy() for name, tensor in tensors.items() if tensor is not None}


def optional_tensor(arrays: Arrays, name: str) -> Tensor | None:
    return from_numpy(arrays[name]) if name in arrays else None
