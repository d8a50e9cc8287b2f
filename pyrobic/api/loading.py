"""``pyrobic.load``."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from pyrobic.api.result import Fit
from pyrobic.data.data import Data, as_new_data
from pyrobic.data.names import by_name
from pyrobic.data.storage import LINES
from pyrobic.inference.cellwise import full_elbo
from pyrobic.results.record import Record
from pyrobic.results.saving import read_record
from pyrobic.results.saving_archive import FilePath

ROUNDING = {torch.float64: 1e-7, torch.float32: 1e-4}
"""How far a block's recomputed statistics may lie from the saved ones, relative to the largest of them."""


def load(
    path: FilePath,
    data: Any = None,
    *,
    exposure: Any = None,
    unlisted: str | None = None,
    family: Any = None,
    model: Any = None,
    autoguide: Any = None,
) -> Fit:
    """Open a fit that ``Fit.save`` wrote. No code in the file is ever run.

    Without its data, the fit has its estimates and tables, and it predicts and classifies. With them it does the rest.

    Parameters
    ----------
    path
        The file.
    data
        The data that were fitted, in any form that ``fit`` takes. Other data are an error.
    exposure, unlisted
        As in ``fit``. By default they are the fit's own; an exposure is needed only if it was too large to save.
    family
        The ``Family``, if the fit was made with one of your own.
    model, autoguide
        Those that were given to ``fit``, for whatever needs the Pyro model.

    Returns
    -------
    Fit
    """
    record = read_record(path, family, model, autoguide)
    if data is None:
        if exposure is not None or unlisted is not None:
            raise ValueError("exposure and unlisted describe the data: give data too, or give exposure to predict")
        return Fit(record, None)
    data = record.family.check(
        _with_exposure(record, _same_lines(record, as_new_data(data, exposure, unlisted, record.unlisted)))
    )
    _check_cells(record, data)
    return Fit(replace(record, exposure=record.exposure or data.exposure), data)


def _same_lines(record: Record, data: Data) -> Data:
    shape = tuple(mode.size for mode in record.modes)
    if data.shape != shape:
        raise _not_fitted(f"it has shape {data.shape}, but the fit has {shape}")
    for ours, theirs, line in zip(record.names, data.names, LINES, strict=True):
        if ours is None or theirs is None or not by_name(ours, theirs) or ours.equals(theirs):
            continue
        for position, (name, found) in enumerate(zip(map(str, ours), map(str, theirs), strict=True)):
            if name != found:
                raise _not_fitted(f"its {line} {position} is named {found!r}, but the fit's is {name!r}")
    return data.replace(names=record.names)


def _with_exposure(record: Record, data: Data) -> Data:
    if data.exposure is not None and not record.had_exposure:
        raise ValueError("exposure was given, but the fit was made without one")
    if data.exposure is not None or not record.had_exposure:
        return data
    if record.exposure is None:
        raise ValueError("exposure is needed with data: the fit had one, which was too large to save")
    return data.replace(exposure=record.exposure)


def _check_cells(record: Record, data: Data) -> None:
    """Raise unless the data give the blocks the statistics that the fitted data gave them."""
    if data.n_observed != record.n_observed:
        raise _not_fitted(f"it has {data.n_observed:,} observed cells, but the fit had {record.n_observed:,}")
    differs = _not_fitted(f"its values{' or exposures' * record.had_exposure} differ, or are in another order")
    saved = record.outcome.state
    try:
        found = full_elbo(record.problem(data), saved)[1]
    except ValueError as error:  # a value past the end of a general family's table
        raise differs from error
    sizes = saved.stats.abs().amax(-1, keepdim=True)
    slack = ROUNDING[record.dtype] * (sizes + sizes.mean())
    # Bins hide small changes, which then show in the likelihood that the bins miss.
    missed = abs(found.residual - saved.residual) if saved.residual else 0.0
    if not ((found.stats - saved.stats).abs() <= slack).all() or missed > ROUNDING[record.dtype] * data.n_observed:
        raise differs


def _not_fitted(reason: str) -> ValueError:
    return ValueError(f"data is not what this fit was made from: {reason}")
