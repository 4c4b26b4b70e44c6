"""The conjugate prior: the public description of one, and the pseudo-rows that it adds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gmm_em._backends.statistics import Statistics
from gmm_em._distribution.geometry import DIAG, FULL, TIED, Geometry
from gmm_em._distribution.mixture import Mixture, parameters_of
from gmm_em._distribution.parameters import Parameters, standing_alone
from gmm_em._distribution.validation import checked_array, checked_stack
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Prior:
    """A conjugate prior, under which EM finds the posterior mode.

    Each mean is normal, with its component's covariance over ``mean_strength``. Covariances are
    inverse Wishart, or inverse gamma in a diagonal or spherical model. Values that are None get
    the defaults of Fraley and Raftery (2007), which follow the data.

    Parameters
    ----------
    mean : array-like of shape (d,), default: the data's mean
    mean_strength : float, default=0.01
        How many rows the prior mean counts for.
    scale : float, or array-like of shape (d,) or (d, d), optional
        By default the data's covariance over K^(2/d); in a diagonal or spherical model, the
        mean of that matrix's diagonal.
    degrees_of_freedom : float, default: d + 2
    weight_concentration : float, default=1.0
        Of the Dirichlet prior on the weights. 1 is flat, and more pulls them together.
    """

    mean: ArrayLike | None = None
    mean_strength: float = 0.01
    scale: ArrayLike | None = None
    degrees_of_freedom: float | None = None
    weight_concentration: float = 1.0
    mixture: Mixture | None = field(default=None, init=False, repr=False)

    @classmethod
    def around(cls, mixture: Mixture, strength: float = 16) -> Prior:
        """Centre each component on one of the mixture's, as if so many of its rows had been seen.

        The mixture is also the start. This is how a speech background model is adapted to one
        speaker (Reynolds et al. 2000).
        """
        if not isinstance(mixture, Mixture):
            raise TypeError(
                f"Expected a Mixture, such as model.mixture_, got {type(mixture).__name__}."
            )
        prior = cls(mean_strength=_checked_number(strength, "strength", 0, may_equal=False))
        object.__setattr__(prior, "mixture", mixture)
        return prior

    def __repr__(self) -> str:
        if self.mixture:
            return f"Prior.around({self.mixture!r}, strength={self.mean_strength})"
        changed = (f for f in fields(self) if f.init and getattr(self, f.name) is not f.default)
        return f"Prior({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in changed)})"


@dataclass
class PseudoRows:
    """Rows that are added to each component's before an M-step.

    Arrays have one line for each component, or one for all.
    """

    geometry: Geometry
    weight_counts: Array
    mean_counts: Array
    means: Array
    covariance_counts: Array
    scatter: Array
    spare_mode: Array | None = None  # A covariance for components that get no pseudo-rows.
    mode_scales: Array | None = None  # If every mode is a multiple of that, to factor only one.

    @classmethod
    def of_covariances(
        cls, geometry: Geometry, counts: Array, scatter: Array, mode: Array, scales: Array | None
    ) -> Self:
        """Those that say nothing of the weights and means."""
        none, means = np.zeros(1), np.zeros((1, scatter.shape[-1]))
        return cls(geometry, none, none, means, counts, scatter, mode, scales)

    def added_to_means(self, statistics: Statistics) -> Statistics:
        """The statistics that give the means, and the scatter about them."""
        if not self.mean_counts.any():
            return statistics
        means = np.array(np.broadcast_to(self.means, statistics.centres.shape), order="C")
        pseudo = Statistics.at_means(self.mean_counts, means, np.zeros_like(statistics.squares))
        return (statistics + pseudo).centred(means)

    def log_density(self, parameters: Parameters) -> float:
        """The log prior, less its value at its own mode."""
        weights, precisions = parameters.weights, parameters.precisions
        peaks, d = parameters.peaks, parameters.means.shape[1]
        total = (self.covariance_counts * (peaks - self._peaks + d / 2)).sum()
        lines = (part.reshape(len(part), -1) for part in (precisions, self.scatter))
        total -= np.einsum("ki,ki->", *lines) / 2  # With no copy of the matrices.
        if self.mean_counts.any():
            shifts = parameters.means - self.means
            distances = (shifts * self.geometry.times(precisions, shifts)).sum(axis=1)
            total -= np.sum(self.mean_counts * distances) / 2
        if self.weight_counts.any():
            counts = np.broadcast_to(self.weight_counts, weights.shape)
            total += np.sum(counts * np.log(weights / (counts / counts.sum())))
        return float(total)

    def least_variances(self, weight: float) -> Array:
        """Well below any variance that rows of this total weight can lead to."""
        counts = weight + self.covariance_counts.sum()
        return self.geometry.diagonals(self.scatter).min(axis=0) / (2 * counts)

    @cached_property
    def _peaks(self) -> Array:
        """The log-density at its own mean of each component at the prior's mode."""
        geometry, d = self.geometry if self.geometry.is_dense else DIAG, self.means.shape[1]
        if self.mode_scales is not None and self.spare_mode is not None:
            peak = standing_alone(self.spare_mode, geometry, d).peaks
            return peak - d / 2 * np.log(self.mode_scales)
        scatter, counts = self.scatter, geometry.per_matrix(self.covariance_counts)
        if self.spare_mode is not None:
            scatter = np.where(counts > 0, scatter, self.spare_mode)
            counts = np.where(counts > 0, counts, 1)
        modes = scatter / counts
        return standing_alone(modes, geometry, d).densities.offsets


def pseudo_rows(
    prior: Prior,
    covariance_model: CovarianceModel,
    n_components: int,
    d: int,
    moments: Callable[[], tuple[Array, Array]],
) -> PseudoRows:
    """``moments`` gives the data's mean and their covariance or variances, for the defaults."""
    geometry = covariance_model.geometry
    strength = _checked_number(prior.mean_strength, "mean_strength", 0)
    if prior.mixture:
        weights, means, covariances = parameters_of(prior.mixture).converted(geometry)[:3]
        counts = np.full(n_components, strength)
        scatter = geometry.scatter(covariances, counts, d)
        return PseudoRows(geometry, counts.sum() * weights, counts, means, counts, scatter)

    mean = (
        moments()[0]
        if prior.mean is None
        else checked_array(np.ravel(prior.mean), "prior mean", (d,))
    )
    if prior.scale is None:
        scale = moments()[1] / n_components ** (2 / d)
        scale = scale[None] if geometry.is_dense else np.full((1, d), scale.mean())
    else:
        scale = _checked_scale(prior.scale, geometry, d)
    freedom = d + 2 if prior.degrees_of_freedom is None else prior.degrees_of_freedom
    freedom = _checked_number(freedom, "degrees_of_freedom", 0, may_equal=False)
    # The powers of the determinant in the prior's density act as rows. One variance for all
    # the columns has one prior among them, and so has one covariance for all the components.
    count = freedom + (d + 1 if geometry.is_dense else 2)
    columns = d if covariance_model.letters[1] == "I" else 1
    components = 1 if "V" in covariance_model.letters else n_components
    counts = np.full(
        n_components if geometry.is_shared else 1, count / columns / components + (strength > 0)
    )
    scatter = scale / columns / (1 if geometry.is_shared else components)
    concentration = _checked_number(prior.weight_concentration, "weight_concentration", 1)
    return PseudoRows(
        geometry, np.full(1, concentration - 1), np.full(1, strength), mean[None], counts, scatter
    )


def _checked_scale(values: Any, geometry: Geometry, d: int) -> Array:
    scale = checked_array(values, "prior scale")
    origin: Geometry = TIED if scale.ndim == 2 else DIAG
    if origin is DIAG:
        scale = np.full((1, d), scale) if scale.ndim == 0 else scale[None]
    stack = checked_stack(scale, origin, 1, d, "prior scale")
    return (FULL if geometry.is_dense else DIAG).convert(stack, origin, np.ones(1), d)


def _checked_number(value: Any, name: str, least: float, may_equal: bool = True) -> float:
    if not (
        isinstance(value, Real)
        and least <= float(value) < math.inf
        and (may_equal or value != least)
    ):
        raise ValueError(
            f"The prior's {name} must be {'>=' if may_equal else '>'} {least}, got {value!r}."
        )
    return float(value)
