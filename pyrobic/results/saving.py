"""The schema of a saved fit, version 1, which docs/results.md describes.

Every name and array layout here is permanent. When the classes change, this file keeps translating; when the
meaning of a field must change, the version rises and the reader of version 1 stays.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy

from pyrobic.data.storage import COLS, ROWS
from pyrobic.families.base import BaseFamily
from pyrobic.families.modes import Mode, make_mode, margins_of
from pyrobic.inference.recipe import Outcome, Recipe
from pyrobic.inference.state import Members, Side, State
from pyrobic.results.record import Record
from pyrobic.results.saving_archive import Arrays, FilePath, damage_reported, read_archive, write_archive
from pyrobic.results.saving_exposure import read_exposure, write_exposure
from pyrobic.results.saving_family import read_family, same_likelihood, unbound_family, write_family
from pyrobic.results.saving_names import read_index, write_index

SIDES = ("rows", "cols")

PRECISIONS = {"float32": torch.float32, "float64": torch.float64}

OPTIONS = ["method", "start", "criterion", "effort", "max_iter", "tol", "seed"]
OPTIONS += ["update_order", "step_size", "loss", "chains", "draws"]
"""The options that the file and ``Recipe`` hold under the same name."""

NAMED_STARTS = ("search", "dirichlet", "spectral")
"""The starts that can be made again from their name."""

_MALFORMED = (KeyError, IndexError, TypeError, AttributeError, ValueError, RuntimeError)


def write_record(record: Record, path: FilePath) -> None:
    """Write everything but the code of a user's family, model and autoguide."""
    result, arrays = _write_outcome(record.outcome)
    exposure, exposure_arrays = write_exposure(record.exposure)
    document = {
        "family": write_family(record.family),
        "pi_prior": record.pi_prior,
        "precision": next(name for name, dtype in PRECISIONS.items() if dtype == record.dtype),
        "n_observed": int(record.n_observed),
        "unlisted": record.unlisted,
        "exposure": exposure if record.had_exposure else None,
        "options": _write_recipe(record.recipe),
        "result": result,
    }
    for mode, side in enumerate(SIDES):
        document[side], own = _write_side(record, mode)
        arrays |= {f"{side}/{name}": array for name, array in own.items()}
    write_archive(path, document, arrays | exposure_arrays | {"result/icl": np.array(record.icl)})


def read_record(path: FilePath, family: Any = None, model: Any = None, autoguide: Any = None) -> Record:
    """The record in a file, joined with the code that a file cannot hold."""
    document, arrays = read_archive(path)
    with damage_reported(path, _MALFORMED):
        name, built_in, parameters = (document["family"][key] for key in ("name", "built_in", "parameters"))
    unbound = unbound_family(name, built_in, family)
    with damage_reported(path, _MALFORMED):
        bound = read_family(document["family"], unbound)
        blocks = [from_numpy(arrays[f"blocks/{part}"]) for part in ("params", "coefficients")]
    if not built_in and not same_likelihood(bound, parameters, *blocks):
        raise ValueError(f"family must be the {name}, with parameters {parameters}, exactly as it was in this fit")
    with damage_reported(path, _MALFORMED):
        record = _read_record(document, arrays, bound, model, autoguide)
    if (model or autoguide) and not record.outcome.parameters:
        raise ValueError("this fit was made without a model or an autoguide of your own: leave them out")
    return record


def _read_record(document: dict[str, Any], arrays: Arrays, family: BaseFamily, model: Any, autoguide: Any) -> Record:
    sides, exposure = [document[side] for side in SIDES], document["exposure"]
    own = [_under(side, arrays) for side in SIDES]
    rows, cols = (_read_mode(sides[mode], own[mode], family) for mode in (ROWS, COLS))
    record = Record(
        family=family,
        modes=(rows, cols),
        pi_prior=document["pi_prior"],
        dtype=PRECISIONS[document["precision"]],
        recipe=_read_recipe(document["options"], model, autoguide),
        outcome=_read_outcome(document["result"], arrays, (_read_side(own[ROWS]), _read_side(own[COLS]))),
        names=(read_index(sides[ROWS]["names"]), read_index(sides[COLS]["names"])),
        n_observed=document["n_observed"],
        unlisted=document["unlisted"],
        icl=float(arrays["result/icl"]),
        had_exposure=exposure is not None,
        exposure=None if exposure is None else read_exposure(exposure, arrays, (rows.size, cols.size)),
    )
    state = record.outcome.state
    for mode, side in enumerate(state.sides):
        shape = (state.params.shape[mode], len(record.index(mode)))
        if side.phi.shape != shape or shape != (state.n_classes[mode], record.modes[mode].size):
            raise ValueError(f"the arrays of its {SIDES[mode]} differ in shape")
    return record


def _write_side(record: Record, mode: int) -> tuple[dict[str, Any], Arrays]:
    lines, side = record.modes[mode], record.outcome.state.sides[mode]
    document: dict[str, Any] = {"size": lines.size, "names": write_index(record.names[mode]), "margins": None}
    tensors = {"phi": side.phi, "pi": side.pi, "pi_prior": side.prior, "known": lines.known}
    if found := margins_of(record.modes).get(mode):
        margin, first = found
        document["margins"] = {"prior_precision": margin.precision, "overall_level": margin.overall}
        tensors |= {"margins": side.members.q, "first_margins": first, "totals": margin.totals}
    return document, {name: _array(tensor) for name, tensor in tensors.items() if tensor is not None}


def _read_mode(saved: dict[str, Any], arrays: Arrays, family: Any) -> Mode:
    found = None
    if (margins := saved["margins"]) is not None:
        margin = family.margin(
            family, from_numpy(arrays["totals"]), margins["prior_precision"], margins["overall_level"]
        )
        found = (margin, from_numpy(arrays["first_margins"]))
    return make_mode(saved["size"], from_numpy(arrays["known"]) if "known" in arrays else None, found)


def _read_side(arrays: Arrays) -> Side:
    members = Members(from_numpy(arrays["phi"]), from_numpy(arrays["margins"]) if "totals" in arrays else None)
    return Side(members, from_numpy(arrays["pi"]), from_numpy(arrays["pi_prior"]))


def _write_recipe(recipe: Recipe) -> dict[str, Any]:
    options = {name: getattr(recipe, name) for name in OPTIONS}
    return options | {"n_classes": [[r[0], r[-1]] for r in recipe.ranges], "batch_size": recipe.batch_size}


def _read_recipe(saved: dict[str, Any], model: Any, autoguide: Any) -> Recipe:
    rows, cols = (range(least, most + 1) for least, most in saved["n_classes"])
    return Recipe(
        ranges=(rows, cols),
        init=saved["start"] if saved["start"] in NAMED_STARTS else None,
        batch_size=saved["batch_size"] and tuple(saved["batch_size"]),
        model=model,
        autoguide=autoguide,
        **{name: saved[name] for name in OPTIONS},
    )


def _write_outcome(outcome: Outcome) -> tuple[dict[str, Any], Arrays]:
    document = {
        "converged": bool(outcome.converged),
        "loss": outcome.loss,
        "overrides": list(outcome.overrides),
        "draws": list(outcome.draws),
        "parameters": list(outcome.parameters),
    }
    arrays = {
        "blocks/params": _array(outcome.state.params),
        "blocks/coefficients": _array(outcome.state.eta),
        "blocks/statistics": _array(outcome.state.stats),
        "result/residual": np.array(float(outcome.state.residual)),
        "result/elbo_trace": np.array(outcome.trace, np.float64),
        "search/n_classes": np.array(list(outcome.seen), np.int64).reshape(-1, 2),
        "search/scores": np.array(list(outcome.seen.values()), np.float64),
    }
    # A user names these, in ways that may not suit a member of an archive, so they are numbered.
    for group, named in (("draws", outcome.draws), ("parameters", outcome.parameters)):
        arrays |= {f"{group}/{number}": array for number, array in enumerate(named.values())}
    return document, arrays


def _read_outcome(saved: dict[str, Any], arrays: Arrays, sides: tuple[Side, Side]) -> Outcome:
    params, eta, stats = (from_numpy(arrays[f"blocks/{name}"]) for name in ("params", "coefficients", "statistics"))
    draws, parameters = (
        {name: arrays[f"{group}/{number}"] for number, name in enumerate(saved[group])}
        for group in ("draws", "parameters")
    )
    return Outcome(
        state=State(sides, params, eta, stats, float(arrays["result/residual"])),
        trace=arrays["result/elbo_trace"].tolist(),
        converged=saved["converged"],
        loss=saved["loss"],
        draws=draws,
        parameters=parameters,
        overrides=saved["overrides"],
        seen=dict(zip(map(tuple, arrays["search/n_classes"].tolist()), arrays["search/scores"].tolist(), strict=True)),
    )


def _under(folder: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(f"{folder}/"): array for name, array in arrays.items() if name.startswith(f"{folder}/")}


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()
