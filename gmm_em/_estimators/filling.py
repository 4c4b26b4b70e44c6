"""Filling a fitted model's gaps: what it remembers for that, and the refits behind draws."""

import zlib
from typing import Any

import numpy as np

from gmm_em._data.sources import Reweighted, Source
from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution.choosing import Chooser, tilts
from gmm_em._distribution.imputing import impute, impute_at_random
from gmm_em._distribution.parameters import Parameters
from gmm_em._distribution.support import Support
from gmm_em._inference.bootstrap import refitted
from gmm_em._models.ties import blurred
from gmm_em._runtime.arrays import Array

_MOST_STEPS = 200


def remember_cells(model: Any, data: TrainingData) -> None:
    """What each column can hold, and a checksum by which the table can be known again."""
    rows = (block := data.subsample(SMALL_SUBSAMPLE).block).rows
    model._cells = {"support": tuple(Support.of(rows)), "checksum": _checksum(model, rows)}
    if data.shows_gaps and (chooser := _chooser(model, None)):
        model._cells["tilts"] = tilts(chooser.densities, block, model._fitted_blur().any(axis=0))


def filled_with_means(model: Any, source: Source, limits: Array | None = None) -> Any:
    return impute(source, model._densities(), _chooser(model, None), limits)


def filled_as_fitted(model: Any, source: Source, seed: int) -> Any:
    fit = model._parameters()
    return impute_at_random(source, fit, _chooser(model, fit), _support(model, source), [seed, 0])


def imputations(model: Any, source: Source, n_draws: int, seed: int) -> list[Any]:
    """Each table of the training rows comes from a refit under bootstrap weights (Rubin 1981).

    The tables then differ by the model's own error too, as Rubin's rules need.
    """
    support, fits = _support(model, source), [model._parameters()] * n_draws
    if data := _as_training_data(model, source):
        fits = _refits(model, data, n_draws, np.random.default_rng(seed))
    return [
        impute_at_random(source, fit, _chooser(model, fit), support, [seed, index])
        for index, fit in enumerate(fits)
    ]


def _chooser(model: Any, fit: Parameters | None) -> Chooser | None:
    """None if the model has no tied cells."""
    if (blur := model._fitted_blur()) is None:
        return None
    densities = blurred(fit or model._parameters(), blur).densities
    return Chooser(densities, getattr(model, "_cells", {}).get("tilts", 0 * blur))


def _support(model: Any, source: Source) -> Support:
    """A model that was not fitted here knows only the rows at hand."""
    if (cells := getattr(model, "_cells", None)) and len(cells["support"][0]) == source.n_features:
        return Support(*cells["support"])
    return Support.of(source.subsample(SMALL_SUBSAMPLE).rows)


def _checksum(model: Any, rows: Array) -> int:
    """With the means, so that a model which has since been changed is taken as it stands."""
    cells = np.nan_to_num(np.vstack([rows, model.means_]), copy=False)
    return zlib.crc32(np.ascontiguousarray(cells, "<f8"))


def _as_training_data(model: Any, source: Source) -> TrainingData | None:
    if not hasattr(model, "_cells") or source.totals.weight != model._stream["weight"]:
        return None
    try:
        rows = (data := TrainingData(source)).subsample(SMALL_SUBSAMPLE).block.rows
    except ValueError:  # No model can have been fitted to these.
        return None
    return data if _checksum(model, rows) == model._cells["checksum"] else None


def _refits(
    model: Any, data: TrainingData, count: int, rng: np.random.Generator
) -> list[Parameters]:
    plan, n = model._plan(data.source), data.totals.n_rows
    model._check_same_model(plan, data.source, "impute")
    (guarded, start), fits = model._as_fitted(plan, data)[:2], []
    for _ in range(count):
        resample = Reweighted(data.source, n * rng.dirichlet(np.ones(n)))
        found = refitted(resample, guarded, start, True, _MOST_STEPS)[0]
        fits.append(found.changed(weights=guarded.expected_weights(found)))
    return fits
