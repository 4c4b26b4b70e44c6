"""Quasi-Newton acceleration of EM (Jamshidian and Jennrich 1997), with limited memory.

An EM step is the likelihood's gradient times the inverse of the complete-data information.
L-BFGS starts from that inverse, and learns from the last few steps what the missing labels
take away from it. A leap is turned into statistics and then maximised, so constraints,
fixed values and the floor hold wherever it lands.
"""

from collections import deque

import numpy as np

from gmm_em._fitting.maximizer import Maximizer
from gmm_em._parameters import Parameters, is_positive_definite
from gmm_em._records import Array, FitError
from gmm_em._threads import serial_blas

_MEMORY = 8  # Steps, each of which holds three copies of the parameters.
_LARGE_MODEL = 2**17  # With more numbers than this, only half as many are kept.
_PLAIN_STEPS = 2  # EM's first steps are long enough as they are.
_LEAST_KEPT = 0.2  # No weight or variance may fall below this share of EM's own value.


class Accelerator:
    def __init__(self, maximize: Maximizer) -> None:
        self.maximize = maximize
        self.n_seen = 0
        self.last: tuple[Array, Array] | None = None
        self.memory: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
        self.stretch = 1.0

    def leap(self, before: Parameters, after: Parameters) -> Parameters | None:
        """Learn from an EM step, and propose where to go instead of ``after``."""
        self.n_seen += 1
        if self.n_seen < _PLAIN_STEPS:
            return None
        position, target = _flat(before), _flat(after)
        with serial_blas(max(before.means.shape[1], len(position) / 300)):
            step = target - position
            coverage = self.maximize.coverage
            stride = step if coverage is None else _scoring_step(before, step, coverage)
            slopes = np.array([_gradient(before, step), stride])
            self._remember(position, slopes)
            if self.n_seen == _PLAIN_STEPS:
                return None
            beyond = self._newton_step(slopes) * max(self.stretch, 1) - step
            if not beyond @ slopes[0] > 0:
                return None
        for shrink in 1, 1 / 3, 1 / 9:
            if landing := self._valid(target + beyond * (shrink * min(self.stretch, 1)), after):
                return landing
        self.retreat()
        return None

    def retreat(self) -> None:
        """The last leap went too far."""
        self.stretch = min(self.stretch, 1) / 6

    def _remember(self, position: Array, slopes: Array) -> None:
        if self.last:
            move, change = position - self.last[0], self.last[1] - slopes
            curvature = move @ change[0]
            if curvature > 0:
                if len(move) > _LARGE_MODEL and len(self.memory) == _MEMORY // 2:
                    self.memory.popleft()
                self.memory.append((move, change, curvature))
                self.stretch = min(2 * self.stretch, 1)
            else:  # On the way out of a saddle, each stride can be longer.
                self.stretch = min(2.5 * self.stretch, 1e4)
        self.last = position, slopes

    def _newton_step(self, slopes: Array) -> Array:
        """The two-loop recursion, run on the gradient and the EM step side by side."""
        shares = []
        for move, change, curvature in reversed(self.memory):
            shares.append(move @ slopes[0] / curvature)
            slopes = slopes - shares[-1] * change
        step = slopes[1]
        if self.memory:  # Directions not yet seen are likely to be as flat as the last one.
            _, change, curvature = self.memory[-1]
            step = step * (curvature / min(max(change[0] @ change[1], 1e-4 * curvature), curvature))
        for move, change, curvature in self.memory:
            step = step + (shares.pop() - change[0] @ step / curvature) * move
        return step

    def _valid(self, position: Array, near: Parameters) -> Parameters | None:
        weights, means, covariances = _parts(position, near)
        if (weights < _LEAST_KEPT * near.weights).any():
            return None
        if not is_positive_definite(covariances - _LEAST_KEPT * near.covariances):
            return None
        try:
            statistics = self.maximize.implied_statistics(weights, means, covariances)
            return self.maximize(statistics, near.covariances)
        except FitError:
            return None


def least_gain(before: Parameters, after: Parameters) -> float:
    """About the least log-likelihood per row that an EM step gains, found without a pass."""
    step = _flat(after) - _flat(before)
    with serial_blas():
        return float(step @ _gradient(before, step)) / 2


def _flat(parameters: Parameters) -> Array:
    return np.concatenate(parameters[:3], axis=None)


def _parts(flat: Array, like: Parameters) -> tuple[Array, Array, Array]:
    n_components, d = like.means.shape
    means = flat[n_components : n_components * (d + 1)].reshape(n_components, d)
    return (
        flat[:n_components],
        means,
        flat[means.size + n_components :].reshape(like.covariances.shape),
    )


def _scoring_step(at: Parameters, step: Array, coverage: Array) -> Array:
    """An EM step, lengthened where it concerns a scarce column given the others.

    There EM covers only the share of the way that is the share of rows which observe it.
    """
    weights, means, covariances = _parts(step, at)
    if covariances.ndim == 3:
        order = np.argsort(-coverage, kind="stable")
        roots = np.linalg.cholesky(at.covariances[:, order][:, :, order])
        roots = roots[:, order.argsort()][:, :, order.argsort()]
        whiteners = np.linalg.inv(roots)
        means = (roots @ (whiteners @ means[:, :, None] / coverage[:, None]))[:, :, 0]
        white = whiteners @ covariances @ whiteners.mT / np.minimum.outer(coverage, coverage)
        covariances = roots @ white @ roots.mT
    else:
        means = means / coverage
        covariances = covariances / (coverage if covariances.shape[1] > 1 else coverage.mean())
    return np.concatenate([weights, means, covariances], axis=None)


def _gradient(at: Parameters, step: Array) -> Array:
    """An EM step times the complete-data information of one row."""
    weights, means, covariances = _parts(step, at)
    shares, whiteners = at.weights[:, None], at.factors.whiteners
    if whiteners.ndim == 3:
        precisions = whiteners.mT @ whiteners
        means = (precisions @ means[:, :, None])[:, :, 0]
        halves = 0.5 if at.factors.is_shared else 0.5 * shares[:, None]
        covariances = precisions @ covariances @ precisions * halves
    else:
        precisions = whiteners**2
        means = means * precisions
        halves = shares * (0.5 * means.size / whiteners.size)
        covariances = precisions * covariances * precisions * halves
    return np.concatenate(
        [weights / np.maximum(at.weights, 1e-12), means * shares, covariances], axis=None
    )
