"""A start for variational Bayes, in which the spare components are empty already.

Left to itself, a spare component takes thousands of steps to empty. So components are merged while
that raises the bound. More rows can support more components, so each larger subsample first splits
some. A subsample counts only for the rows that it has.
"""

from dataclasses import replace

import numpy as np

from gmm_em._data.training import TrainingData
from gmm_em._distribution.parameters import Parameters
from gmm_em._engine.stopping import NearOptimum
from gmm_em._models.variational import VariationalModel
from gmm_em._starts.search import moves
from gmm_em._starts.search.trial_starts import view_from_within
from gmm_em._starts.search.trials import SAME, Trial

# The first subsample is the search's. Later ones grow fast, up to a size that bounds the memory.
_FIRST_ROWS, _ROWS_PER_COMPONENT, _GROWTH, _MOST_ROWS = 4096, 32, 16, 2**17
_STEPS, _MERGED_STEPS = 40, 12  # A merger needs fewer, as most components are settled.
_PATIENCE = 2  # Mergers in a row that may lower the bound.
# Moves that may fail in a row, and in all as many times that.
_LONG_PATIENCE, _MOVES_PER_PATIENCE = 9, 3
_AT_ONCE = 8  # One component in so many is merged at a time, while that pays.
_NEAR = 0.3  # In the bound. Trials stop when they gain less.


def pruned(
    data: TrainingData, model: VariationalModel, start: Parameters, rng: np.random.Generator
) -> Parameters:
    n_components = model.hyperparameters.n_components
    size, found = max(_FIRST_ROWS, _ROWS_PER_COMPONENT * n_components), None
    while True:
        stage = _Stage(data, model, size)
        found = stage.regrown(found, rng) if found else stage.merged_down(stage.run(start, _STEPS))
        is_last = stage.subsample.is_everything or data.grouped or size >= _MOST_ROWS
        if is_last or len(found.weights) == n_components:
            return model.completed(_heaviest_first(stage.improved(found, rng)))
        size = min(size * _GROWTH, _MOST_ROWS)


class _Stage:
    def __init__(self, data: TrainingData, model: VariationalModel, size: int) -> None:
        subsample = data.grouped or data.subsample(
            2 * size if data.totals.n_rows <= 2 * size else size
        )
        evidence = data.totals.row_weight / subsample.row_weight
        # A column's ties must not cut up the groups that other columns show.
        is_spread = data.n_features > 1 and subsample.ties_matter(
            model.hyperparameters.n_components
        )
        self.subsample = subsample.spread if is_spread else subsample
        self.model = replace(model, weight=subsample.weights.sum(), evidence=evidence)
        self.has_many_rows = len(subsample.weights) < data.totals.n_rows / _GROWTH
        self.rule = NearOptimum(_NEAR / (self.model.weight * evidence))

    def run(self, start: Parameters, n_steps: int) -> Trial:
        trial = Trial(self.subsample, self.model, _heaviest_first(start), is_long=True)
        if error := trial.advance(n_steps, self.rule).error:
            raise error
        return trial

    def merged_down(self, best: Trial, rival: Trial | None = None) -> Parameters:
        """The best of a trial, its mergers, and any rival with fewer components."""
        trial, n_failures = best, 0
        fewest = len(rival.parameters.weights) + 1 if rival else 1
        while (count := len(trial.parameters.weights)) > fewest and n_failures < _PATIENCE:
            n_empty = int(np.sum(trial.parameters.weights * self.model.weight < 1))
            n_merged = max(1 if n_failures else count // _AT_ONCE, n_empty, 1)
            fewer = moves.merge(trial, max(count - n_merged, fewest)).parameters
            merged = self.run(fewer, _MERGED_STEPS)
            if merged.objective > best.objective - self.rule.margin:
                best, trial, n_failures = merged, merged, 0
            else:
                trial, n_failures = trial if n_merged > 1 else merged, n_failures + 1
        return (rival if rival and rival.objective > best.objective else best).parameters

    def regrown(self, start: Parameters, rng: np.random.Generator) -> Parameters:
        """Split components for as long as these rows support more."""
        most = self.model.hyperparameters.n_components
        while (count := len(start.weights)) < most:
            trial = self.run(start, _MERGED_STEPS)
            view = view_from_within(self.subsample, trial.parameters)
            grown = moves.split(trial, count, view, rng, most=most - count).parameters
            start = self.merged_down(self.run(grown, _STEPS), trial)
            if len(start.weights) < 2 * count:
                break
        return start

    def improved(self, start: Parameters, rng: np.random.Generator) -> Parameters:
        """Split some components and merge others, while the rows are few enough for it."""
        most = self.model.hyperparameters.n_components
        if len(self.subsample.weights) > 2 * _FIRST_ROWS:
            return start
        best, n_failures = self.run(start, _STEPS), 0
        patience = _LONG_PATIENCE if self.has_many_rows else _PATIENCE
        for _ in range(_MOVES_PER_PATIENCE * patience):
            view = view_from_within(self.subsample, best.parameters)
            count = int(rng.integers(1, 2 + len(best.parameters.weights)))
            rival = self.run(moves.split(best, count, view, rng).parameters, _MERGED_STEPS)
            n_kept = min(
                len(rival.parameters.weights),
                most,
                len(best.parameters.weights) + int(rng.integers(2)),
            )
            rival = self.run(moves.merge(rival, n_kept).parameters, _MERGED_STEPS)
            n_failures = 0 if rival.objective > best.objective + SAME else n_failures + 1
            best = max(best, rival, key=lambda trial: trial.objective)
            if n_failures == patience:
                break
        return best.parameters


def _heaviest_first(parameters: Parameters) -> Parameters:
    """The order that a stick-breaking prior likes best."""
    return parameters.take(np.argsort(-parameters.weights, kind="stable"))
