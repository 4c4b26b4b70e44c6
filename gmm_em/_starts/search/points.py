"""A subsample as the search sees it: complete, free of units, and with its tied cells blurred."""

import math
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gmm_em._data.subsample import SCARCE, Subsample
from gmm_em._distribution.geometry import DIAG, FULL
from gmm_em._models.levels import AUTO_SMOOTHING
from gmm_em._models.protocol import Model
from gmm_em._models.ties import ties_in, ties_matter
from gmm_em._runtime.arrays import Array
from gmm_em._starts.search.budget import Budget
from gmm_em._starts.search.directions import main_directions, stresses

# Degrees of freedom. Under heavy tails, a component spent on skew or wild rows gains little.
HEAVY_TAILS, GAUSSIAN = 6.0, 2.0**17
PADDING = 16  # The kernel reads whole vectors.
_LEVEL_JITTER = 0.25  # Of an indicator's range.
# In a constant column, this makes the noise no denser than a component.
_LEAST_LOG_WIDTH = -12.9
_DONORS = 256  # Rows from which missing cells are copied.
_FARTHEST = 1e5  # In spreads. The subsample draws in values that lie much farther.
_TAME = 6  # In spreads. Wilder values would dominate a covariance.
_NO_POSITIONS = np.empty(0, np.int64)


class Cells(NamedTuple):
    """Rows, and their blur as `Ties` holds it."""

    rows: Array
    even: Array
    uneven: Array
    by_cell: Array

    def scaled(self, factors: Array) -> Cells:
        by_cell = self.by_cell * factors[self.uneven, None] ** 2
        return Cells(self.rows * factors, self.even * factors**2, self.uneven, by_cell)

    def projected(self, axes: Array) -> Cells:
        blur = self.even.copy()
        blur[self.uneven] += self.by_cell.mean(axis=1)
        return Cells(_tamed(self.rows) @ axes, blur @ axes**2, _NO_POSITIONS, self.by_cell[:0])

    def jittered(self) -> Array:
        """The rows with noise of twice their blur, so that k-means does not divide along a flag."""
        if not (self.even.any() or len(self.uneven)):
            return _tamed(self.rows)
        blur = self.even[:, None].repeat(len(self.rows), axis=1)
        blur[self.uneven] += self.by_cell
        draws = np.random.default_rng(0).standard_normal(self.rows.shape)
        return _tamed(self.rows + np.sqrt(2 * blur.T) * np.asfortranarray(draws))


class Points:
    def __init__(
        self, subsample: Subsample, model: Model, n_components: int, budget: Budget, freedom: float
    ) -> None:
        self.subsample, self.model, self.budget, self.freedom = subsample, model, budget, freedom
        self.weights = subsample.weights / subsample.row_weight  # In rows of evidence.
        self.total = float(self.weights.sum())
        self.is_spherical = model.covariance_model.letters[1] == "I"
        cells, self.scales = self._standardised(n_components)
        self._cells, (n, d) = cells, cells.rows.shape
        codes, n_levels = subsample.block.codes, subsample.block.n_levels
        codes = np.empty((n, 0), np.int32) if codes is None else codes

        # Yes/no answers are searched as latent classes. As numbers they would show little.
        if (is_answer := subsample.remembered(ties_in).is_answer).any():
            answers = subsample.block.rows[:, is_answer]
            codes = np.hstack(
                [codes, np.where(np.isnan(answers), -1, answers > np.nanmin(answers, 0))]
            )
            n_levels += (2,) * answers.shape[1]
            cells = cells.projected(np.eye(d)[:, ~is_answer])
        self.geometry = FULL if model.geometry.is_dense else DIAG
        self.is_projected = (
            model.geometry.is_dense
            and d > budget.n_directions
            and not (model.noise or is_answer.any())
        )
        if self.is_projected:
            cells = cells.projected(self._axes(cells.jittered()))
        elif cells.rows.size == 0:  # The kernel needs a column.
            cells = Cells(np.zeros((n, 1)), np.ones(1), *cells[2:])
        self.rows, self.even, self.n_levels = cells.rows, cells.even, n_levels
        #: Whether the points are the rows but for their units, so that a fit to them carries over.
        self.is_faithful = bool(
            d
            and cells is self._cells
            and np.isfinite(self.scales).all()
            and np.abs(self.rows).max() < _FARTHEST
        )

        # Levels are numbered through all the columns. A missing cell has one more, of no effect.
        starts = np.cumsum([0, *n_levels])
        codes = np.where(codes < 0, starts[-1], codes + starts[:-1]).astype(np.int32, order="C")
        labels = _NO_POSITIONS if subsample.block.labels is None else subsample.block.labels
        self.arrays = (
            np.ascontiguousarray(self.rows),
            _padded(self.weights),
            labels,
            cells.even,
            cells.uneven,
            _padded(cells.by_cell),
            codes,
            starts,
        )

    def _standardised(self, n_components: int) -> tuple[Cells, Array]:
        """The cells, and what takes each column back to its own units."""
        subsample = self.subsample
        rows, spread = _completed(subsample), subsample.units[1]
        cells = Cells(rows, np.zeros(len(spread)), _NO_POSITIONS, np.empty((0, len(rows))))
        if ties_matter(subsample, n_components):
            ties = subsample.remembered(ties_in)
            by_cell = ties.by_cell / spread[ties.uneven, None] ** 2
            cells = Cells(rows, ties.even / spread**2, ties.uneven, by_cell)
            # A column that is nearly all one value, as a dark pixel is, has more blur than spread.
            if (excess := np.sqrt(np.maximum(ties.mean_blur / spread**2, 1))).max() > 1:
                cells, spread = cells.scaled(1 / excess), spread * excess
        if not self.is_spherical:
            return cells, spread
        # Spheres do depend on units. Rounding keeps the ratios the same at any common scale.
        spread = np.nan_to_num(spread, posinf=0)
        widest = spread.max(initial=0) or np.inf
        ratios = (spread / widest).astype(np.float32).astype(np.float64)
        return cells.scaled(ratios), np.full(len(spread), widest)

    def with_light_tails(self) -> Points:
        light = copy(self)
        light.freedom = GAUSSIAN
        return light

    @property
    def power(self) -> int:
        # The roots of many levels' probabilities are multiplied, and must not underflow.
        return math.ceil((self.freedom + self.rows.shape[1]) / 2) + len(self.n_levels) // 20

    @property
    def settings(self) -> tuple[int, float, bool, float, float]:
        """What the kernel needs to know of the model."""
        model, d, power = self.model, self.rows.shape[1], self.power
        is_pooled = "V" not in model.covariance_model.letters
        borrowed = 1e12 if is_pooled else min(d, self.budget.n_directions) + 2.0
        background = 0.0
        if model.noise:
            half = power - d / 2  # The kernel leaves out what a t's peak has beyond a Gaussian's.
            peak = math.lgamma(power) - math.lgamma(half) - d / 2 * math.log(half)
            widths = (model.noise.log_widths - np.log(self.scales)).clip(min=_LEAST_LOG_WIDTH)
            background = -widths[~self.subsample.remembered(ties_in).is_answer].sum() - peak
        return power, borrowed, self.is_spherical, AUTO_SMOOTHING, background

    @cached_property
    def view(self) -> Array:
        """The rows for proposing divisions: tame, narrow, with ties and levels jittered."""
        view = self.rows if self.is_projected else self._cells.jittered()
        if self.subsample.block.codes is not None:
            indicators = self.subsample.indicators
            jitter = np.random.default_rng(1).standard_normal(indicators.shape)
            view = np.hstack(
                [view, indicators + jitter * np.ptp(indicators, axis=0) * _LEVEL_JITTER]
            )
        return view @ self._axes(view) if view.shape[1] > self.budget.n_directions else view

    def _axes(self, view: Array) -> Array:
        stress = stresses(view)
        return stress[:, None] * main_directions(
            view * stress, self.weights, self.budget.n_directions
        )


def _completed(subsample: Subsample) -> Array:
    """Each missing cell is copied from the nearest row that has it, which keeps groups apart."""
    rows = subsample.standardised
    if not subsample.has_gaps:
        return rows
    is_seen = ~np.isnan(subsample.block.rows)
    seen, tame = is_seen * 1.0, rows.clip(-_TAME, _TAME) * is_seen
    donors = np.linspace(0, len(rows) - 1, min(_DONORS, len(rows))).astype(np.intp)
    for j in np.flatnonzero(is_seen.mean(axis=0) < SCARCE):
        donors = np.union1d(donors, np.flatnonzero(is_seen[:, j])[: _DONORS // 2])
    squares = tame**2 @ seen[donors].T + seen @ (tame[donors] ** 2).T - 2 * tame @ tame[donors].T
    # One imaginary cell, at a typical distance, counts against a donor that shares few.
    distances = ((squares + 2) / (seen @ seen[donors].T + 1)).round(6)
    rows = rows.copy()
    for j in np.flatnonzero(~is_seen.all(axis=0) & is_seen[donors].any(axis=0)):
        able = np.flatnonzero(is_seen[donors, j])
        nearest = distances[~is_seen[:, j]][:, able].argmin(axis=1)
        rows[~is_seen[:, j], j] = rows[donors[able[nearest]], j]
    return rows


def _tamed(rows: Array) -> Array:
    """With wild values drawn in, but still in their order."""
    if rows.size == 0 or np.abs(rows).max() <= _TAME:
        return rows
    excess = rows - (tame := rows.clip(-_TAME, _TAME))
    return tame + np.arcsinh(excess)


def _padded(lines: Array) -> Array:
    return np.concatenate([lines, np.zeros((*lines.shape[:-1], PADDING))], axis=-1)
