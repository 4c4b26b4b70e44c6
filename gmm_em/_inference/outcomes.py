"""Each class's mean of a further variable, by the method of Bolck, Croon and Hagenaars (2004).

A row counts for every class, with the weights that undo the errors of assignment.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from gmm_em._inference.report import Parts, Report, as_written, with_deviation
from gmm_em._inference.three_step import Classes, rows_used
from gmm_em._runtime.arrays import Array

_ROUNDING = 1e-10  # Of the largest variance of a difference. A smaller one is none.


@dataclass(frozen=True, repr=False)
class DistalOutcome(Report):
    """What `distal_outcome` found.

    Attributes
    ----------
    means, standard_errors : array of shape (K,) or (K, levels)
        Each class's mean of a numeric outcome, or its shares of a categorical one.
    levels : list or None
    statistic, degrees_of_freedom, pvalue : float, int, float
        Wald's test that the classes are all alike.
    n_rows : float
    n_left_out : int
        The rows whose outcome is missing.
    """

    means: Array
    standard_errors: Array
    levels: list[Any] | None
    statistic: float
    degrees_of_freedom: int
    pvalue: float
    n_rows: float
    n_left_out: int
    _outcome: str
    _classes: list[str]

    def _parts(self) -> Parts:
        names = ["mean (se)"] if self.levels is None else [f"{v}, share (se)" for v in self.levels]
        means, errors = (a.reshape(len(a), -1).T for a in (self.means, self.standard_errors))
        table = [["component", *self._classes]] + [
            [name, *map(with_deviation, *line, strict=True)]
            for name, *line in zip(names, means, errors, strict=True)
        ]
        test = f"{self.statistic:.1f} on {self.degrees_of_freedom} df, p = {self.pvalue:.2g}"
        above = f"{self._outcome} by class, with the BCH correction"
        below = f"Wald's test that the classes are alike: {test}"
        return [f"{above}; {rows_used(self.n_rows, self.n_left_out)}"], table, [below]


def compare_classes(classes: Classes, y: Any) -> DistalOutcome:
    classes, block, columns = classes.with_variables(y, "y")
    if block.width != 1:
        raise ValueError(f"y must be one column, but has {block.width}.")
    values, levels = block.rows, None
    if columns.categories and block.codes is not None:
        levels = list(map(as_written, columns.categories.levels[0]))
        values = (block.codes == np.arange(len(levels))) * 1.0

    inverse = np.linalg.inv(classes.errors)
    memberships = inverse[classes.assigned]
    if (sizes := classes.weights @ memberships).min() <= 0:
        raise ValueError("The classes are too blurred to correct for, in the rows that have y.")
    memberships /= sizes
    means = values[0] + (memberships.T * classes.weights) @ (values - values[0])
    influences = memberships[:, :, None] * (values[:, None] - means)
    influences = influences.reshape(len(values), -1)
    slopes = np.einsum("a,st,atv->astv", sizes, inverse / sizes, means - means[:, None])
    covariance = classes.variance_of_sum(influences)
    covariance += classes.added_variance(influences, slopes.reshape(*inverse.shape, -1))
    errors = np.sqrt(covariance.diagonal().clip(0)).reshape(means.shape)
    statistic, freedom = _wald(means, covariance)
    if levels:  # The correction can carry a rare level's share below zero.
        means = means.clip(0) / means.clip(0).sum(axis=1, keepdims=True)
    shape = means.shape if levels else -1
    return DistalOutcome(
        classes.for_all(means.reshape(shape)),
        classes.for_all(errors.reshape(shape)),
        levels,
        statistic,
        freedom,
        float(chdtrc(freedom, statistic)) if freedom else 1.0,
        float(classes.weights.sum()),
        classes.n_left_out,
        str(columns.whole.label(0) or "y"),
        classes.names,
    )


def _wald(means: Array, covariance: Array) -> tuple[float, int]:
    """For the differences from the first class. Shares sum to one, so some are redundant."""
    n_classes, n_values = means.shape
    contrasts = np.kron(np.eye(n_classes)[1:] - np.eye(n_classes)[0], np.eye(n_values))
    variances, axes = np.linalg.eigh(contrasts @ covariance @ contrasts.T)
    is_free = variances > _ROUNDING * variances[-1]
    along = contrasts @ means.ravel() @ axes[:, is_free]
    return float(np.sum(along**2 / variances[is_free])), int(is_free.sum())
