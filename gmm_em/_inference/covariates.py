"""A multinomial logit of the class on covariates, by Vermunt's (2010) three-step method.

A row's assigned class is taken as a measurement of its true one, with known chances of error.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.exceptions import ConvergenceWarning

from gmm_em._data.blocks import Block
from gmm_em._data.columns import Columns
from gmm_em._inference.report import Parts, Report, as_written, with_deviation
from gmm_em._inference.three_step import Classes, rows_used
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.warning import warn

_MOST_STEPS, _LEAST_GAIN = 100, 1e-9  # For Newton's method, in log-likelihood.
_FLAT = 1e-10  # Of the largest curvature or variance. Less is none.
_UNBOUNDED = 20  # A standard error, in log-odds for one deviation of a term.
_REACH = float(ndtri(0.975))


@dataclass(frozen=True, repr=False)
class MembershipRegression(Report):
    """What `membership_regression` found.

    Attributes
    ----------
    terms : list of str
        Each numeric covariate, and each level of a categorical one but its first.
    coefficients : array of shape (K, terms)
        What one unit of a term adds to the log-odds of each class against the reference.
    intercepts : array of shape (K,)
    standard_errors, pvalues : array of shape (K, terms)
        Those of the coefficients. The reference has zeros and NaN.
    reference : int
    n_rows : float
    n_left_out : int
        The rows in which a covariate is missing.
    """

    terms: list[str]
    coefficients: Array
    intercepts: Array
    standard_errors: Array
    pvalues: Array
    reference: int
    n_rows: float
    n_left_out: int
    _classes: list[str]

    @np.errstate(over="ignore")
    def _parts(self) -> Parts:
        table = [["component, term", "log-odds (se)", "odds ratio", "95 % interval", "p"]]
        for k, j in np.argwhere(np.isfinite(self.pvalues)):
            value, error = self.coefficients[k, j], self.standard_errors[k, j]
            digits = int(np.clip(3 - np.log10(error), 3, 12))  # Enough to show a small effect.
            low, ratio, high = (
                f"{np.exp(value + s * _REACH * error):.{digits}g}" for s in (-1, 0, 1)
            )
            name, pvalue = f"{self._classes[k]}, {self.terms[j]}", f"{self.pvalues[k, j]:.2g}"
            table.append([name, with_deviation(value, error), ratio, f"{low} to {high}", pvalue])
        above = f"Membership against component {self.reference}, with the ML correction"
        return [f"{above}; {rows_used(self.n_rows, self.n_left_out)}"], table, []


def regress_classes(classes: Classes, covariates: Any, reference: int) -> MembershipRegression:
    classes, block, columns = classes.with_variables(covariates, "covariates")
    terms, design = _design(block, columns)
    centre, spread = design.mean(axis=1), design.std(axis=1)
    design = (design - centre[:, None]) / np.where(spread > 0, spread, np.inf)[:, None]
    variances, axes = np.linalg.eigh(design @ design.T)
    if variances[0] <= _FLAT * variances[-1]:
        names = [term for term, own in zip(terms, axes[:, 0], strict=True) if abs(own) > 0.01]
        raise ValueError(f"The covariates {names} are constant or redundant. Drop one.")

    is_free = np.flatnonzero(classes.is_used) != reference
    logit = _Logit(np.vstack([np.ones(design.shape[1]), design]), classes, is_free)
    values, errors = np.zeros((2, len(is_free), 1 + len(terms)))
    values[is_free], errors[is_free] = logit.fit()
    if is_unbounded := [
        term for term, own in zip(terms, errors.T[1:], strict=True) if own.max() > _UNBOUNDED
    ]:
        message = f"Some class has next to no rows at one end of {is_unbounded}, so its odds ratio "
        warn(message + "has no bound. Merge rare levels, or drop the term.", ConvergenceWarning)
    coefficients, errors = values[:, 1:] / spread, errors[:, 1:] / spread
    pvalues = 2 * ndtr(-np.abs(coefficients) / np.where(errors > 0, errors, np.nan))
    coefficients, intercepts, errors, pvalues = map(
        classes.for_all, (coefficients, values[:, 0] - coefficients @ centre, errors, pvalues)
    )
    counts = float(classes.weights.sum()), classes.n_left_out
    return MembershipRegression(
        terms, coefficients, intercepts, errors, pvalues, reference, *counts, classes.names
    )


def _design(block: Block, columns: Columns) -> tuple[list[str], Array]:
    """The terms in the table's order, and a line of values for each."""
    categories, numbers, terms = columns.categories, iter(block.rows.T), []
    for position in range(block.width):
        name = columns.whole.label(position) if columns.whole.names else f"x{position}"
        if categories and block.codes is not None and position in categories.positions:
            codes = block.codes[:, j := categories.positions.index(position)]
            base, *others = ((c, as_written(categories.levels[j][c])) for c in np.unique(codes))
            terms += [
                (f"{name} = {v} (vs {base[1]})", codes == code) for code, v in others or [base]
            ]
        else:
            terms.append((str(name), next(numbers)))
    return [name for name, _ in terms], np.array([line for _, line in terms], np.float64)


class _Logit(NamedTuple):
    design: Array  # (terms, n), with a line of ones first.
    classes: Classes
    is_free: Array  # All the classes but the reference.

    def fit(self) -> tuple[Array, Array]:
        """The free classes' coefficients and standard errors, by Newton's method."""
        values = np.zeros((self.is_free.sum(), len(self.design)))
        log_likelihood, before, after = self._chances(values)
        for _ in range(_MOST_STEPS):
            slope = ((after - before)[self.is_free] * self.classes.weights @ self.design.T).ravel()
            curvatures, axes = np.linalg.eigh(
                self._information(before[self.is_free], after[self.is_free])
            )
            # The likelihood need not be concave, so each curvature counts by its size.
            covariance = axes / np.maximum(np.abs(curvatures), _FLAT * curvatures[-1]) @ axes.T
            step = (covariance @ slope).reshape(values.shape)
            while slope @ step.ravel() > _LEAST_GAIN:
                if (found := self._chances(values + step))[0] > log_likelihood:
                    break
                step /= 2
            else:
                break
            values, (log_likelihood, before, after) = values + step, found
        errors = np.sqrt(self._variances(covariance, before, after))
        return values, errors.reshape(values.shape)

    def _variances(self, covariance: Array, before: Array, after: Array) -> Array:
        """From the inverse information, with the first step's error and any survey's weights."""
        classes, is_free = self.classes, self.is_free
        scores = ((after - before)[is_free, None] * self.design).reshape(len(covariance), -1).T
        slopes = np.empty((*classes.errors.shape, len(covariance)))
        for s, errors in enumerate(classes.errors.T):
            own = np.flatnonzero(classes.assigned == s)
            ratios = before[:, own] / (errors @ before[:, own] + 1e-300) * classes.weights[own]
            for a, ratio in enumerate(ratios):
                moves = ((np.arange(len(errors)) == a)[:, None] - after[:, own])[is_free]
                slopes[a, s] = (moves * ratio @ self.design[:, own].T).ravel()
        added = classes.added_variance(scores, slopes)
        plain = covariance.diagonal()
        own = (
            plain
            if classes.are_counts
            else (covariance @ classes.variance_of_sum(scores) @ covariance).diagonal()
        )
        whole = own + np.maximum(np.diagonal(np.dot(covariance, added) @ covariance), 0)
        return np.where(plain > _UNBOUNDED**2, plain, whole)

    def _chances(self, values: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, and the classes' chances before and after the assignment."""
        logits = np.zeros((len(self.is_free), self.design.shape[1]))
        logits[self.is_free] = values @ self.design
        before = np.exp(logits - logits.max(axis=0))
        before /= before.sum(axis=0)
        after = before * self.classes.errors[:, self.classes.assigned]
        totals = after.sum(axis=0) + 1e-300
        return (float(self.classes.weights @ np.log(totals)), before, after / totals)

    def _information(self, before: Array, after: Array) -> Array:
        """That of the true classes, less what is lost by not seeing them."""
        count, n_terms = len(before), len(self.design)
        blocks = np.empty((count, n_terms, count, n_terms))
        for a, b in zip(*np.triu_indices(count), strict=True):
            shares = before[a] * ((a == b) - before[b]) - after[a] * ((a == b) - after[b])
            blocks[a, :, b] = blocks[b, :, a] = (
                self.design * (shares * self.classes.weights) @ self.design.T
            )
        return blocks.reshape(count * n_terms, -1)
