"""The covariance models: each maps the components' scatter to their covariances."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gmm_em._backends import compiled
from gmm_em._distribution.geometry import DIAG, EMPTY, FULL, SPHERICAL, TIED, Geometry
from gmm_em._distribution.loadings import FACTORS
from gmm_em._distribution.parameters import Parameters, standing_alone
from gmm_em._models.regularisers import Regulariser
from gmm_em._runtime.arrays import Array
from gmm_em._runtime.threads import serial_blas

_NO_MATRICES = np.empty((0, 0, 0))
_TURNS_PER_STEP = 5  # Enough within EM, whose next M-step carries on from there.
_TURNS_FROM_COLD = 2000  # For an M-step that stands alone.


class CovarianceModel(ABC):
    geometry: Geometry
    letters: str  # Whether volume, shape and orientation are Equal, Variable or the Identity.

    @abstractmethod
    def estimate(
        self, counts: Array, scatter: Array, regulariser: Regulariser, previous: Parameters | None
    ) -> Array:
        """The stack of covariances that maximises the expected log-likelihood."""

    @abstractmethod
    def n_parameters(self, n_components: int, d: int) -> int:
        """How many free numbers the covariances hold."""

    @abstractmethod
    def fewest_rows(self, n_components: int, d: int) -> int:
        """With fewer rows than this, some covariance must be singular."""

    def thorough(self) -> CovarianceModel:
        """The same model, with a costlier M-step if its usual one can stay in a local optimum."""
        return self


class Full(CovarianceModel):
    geometry, letters = FULL, "VVV"

    def estimate(
        self, counts: Array, scatter: Array, regulariser: Regulariser, previous: Parameters | None
    ) -> Array:
        return regulariser(scatter / counts[:, None, None], FULL)

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components * d * (d + 1) // 2

    def fewest_rows(self, n_components: int, d: int) -> int:
        return n_components * (d + 1)


class Tied(CovarianceModel):
    geometry, letters = TIED, "EEE"

    def estimate(
        self, counts: Array, scatter: Array, regulariser: Regulariser, previous: Parameters | None
    ) -> Array:
        return regulariser(scatter / counts.sum(), TIED)  # The pass has pooled the scatter.

    def n_parameters(self, n_components: int, d: int) -> int:
        return d * (d + 1) // 2

    def fewest_rows(self, n_components: int, d: int) -> int:
        return n_components + d


class AxisAligned(CovarianceModel):
    geometry, letters = DIAG, "VVI"

    def estimate(
        self, counts: Array, scatter: Array, regulariser: Regulariser, previous: Parameters | None
    ) -> Array:
        return regulariser(scatter / counts[:, None], DIAG)

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components * d

    def fewest_rows(self, n_components: int, d: int) -> int:
        return 2 * n_components


class Round(AxisAligned):
    geometry, letters = SPHERICAL, "VII"

    def estimate(
        self, counts: Array, scatter: Array, regulariser: Regulariser, previous: Parameters | None
    ) -> Array:
        return regulariser((scatter.sum(axis=1) / (counts * scatter.shape[1]))[:, None], SPHERICAL)

    def n_parameters(self, n_components: int, d: int) -> int:
        return n_components


class NoCovariances(Round):
    """For no numeric column: latent class analysis."""

    geometry, letters = EMPTY, "III"

    def estimate(
        self, counts: Array, scatter: Array, regulariser: Regulariser, previous: Parameters | None
    ) -> Array:
        return np.ones((len(counts), 1))

    def n_parameters(self, n_components: int, d: int) -> int:
        return 0

    def fewest_rows(self, n_components: int, d: int) -> int:
        return n_components


@dataclass
class Constrained(CovarianceModel):
    """Volume, form and orientation are each "E"qual, "V"ariable or the "I"dentity.

    Form is what the literature calls shape. The orientation gives the axes; volume and form
    are then fitted to the sample variances along them.
    """

    volume: str
    form: str
    orientation: str
    tries_all_axes: bool = False

    def __post_init__(self) -> None:
        self.geometry = DIAG if self.orientation == "I" else FULL
        self.letters = self.volume + self.form + self.orientation

    def estimate(
        self, counts: Array, scatter: Array, regulariser: Regulariser, previous: Parameters | None
    ) -> Array:
        if self.form == "I":
            variance = np.full((1, 1), scatter.mean(axis=1).sum() / counts.sum())
            return np.full(scatter.shape, regulariser(variance, SPHERICAL))
        geometry, weights = self.geometry, counts / counts.sum()
        unconstrained = scatter / geometry.per_matrix(counts)
        with serial_blas(scatter.shape[1]):
            regularised = regulariser(unconstrained.copy(), geometry)
            is_floored = regulariser.keeps_climb and not np.array_equal(regularised, unconstrained)
            covariances = self._constrained(weights, regularised, previous)
            # A floor and then a constraint, one after the other, need not give the maximum.
            if is_floored and previous and previous.is_feasible:
                loss = partial(_expected_loss, counts, scatter, geometry)
                return min(covariances, previous.covariances, key=loss)
        return covariances

    def _constrained(
        self, weights: Array, unconstrained: Array, previous: Parameters | None
    ) -> Array:
        if self.orientation == "I":
            return self._fit(weights, unconstrained)[1]
        if self.orientation == "V":
            spreads, axes = _principal_axes(unconstrained)
            variances = self._fit(weights, spreads)[1]
        else:
            _, variances, axes = self._fit_common_axes(weights, unconstrained, previous)
        covariances = (axes.mT * variances[:, None]) @ axes
        return (covariances + covariances.mT) / 2

    def thorough(self) -> CovarianceModel:
        return replace(self, tries_all_axes=True) if self.orientation == "E" else self

    def _fit(
        self,
        weights: Array,
        spreads: Array,
        n_turns: int = 0,
        rotated: Array = _NO_MATRICES,
        axes: Array = _NO_MATRICES,
    ) -> tuple[float, Array, Array]:
        variances = np.empty(spreads.shape)
        equal = self.volume == "E", self.form == "E"
        loss = compiled.constraints.constrain(
            weights, *equal, n_turns, rotated, axes, spreads, variances
        )
        return loss, variances, axes

    def _fit_common_axes(
        self, weights: Array, unconstrained: Array, previous: Parameters | None
    ) -> tuple[float, Array, Array]:
        is_cold = previous is None and self.tries_all_axes
        guesses, n_turns = [], _TURNS_FROM_COLD if is_cold else _TURNS_PER_STEP
        if previous:  # An uneven blend has the axes that those covariances share.
            stack = previous.covariances
            blend = np.sqrt(np.arange(2, len(stack) + 2)) / stack.trace(0, 1, 2)
            guesses.append(np.einsum("k,kij->ij", blend, stack))
        if previous is None or self.tries_all_axes:
            guesses.append(pooled := np.einsum("k,kij->ij", weights, unconstrained))
        if self.tries_all_axes:
            guesses += [np.diag(pooled.diagonal()), *unconstrained]
        fits = []
        for guess in guesses:
            axes = _principal_axes(guess[None])[1]
            rotated = axes @ unconstrained @ axes.mT
            fits.append(
                self._fit(weights, rotated.diagonal(0, 1, 2).copy(), n_turns, rotated, axes)
            )
        return min(fits, key=lambda fit: fit[0])

    def n_parameters(self, n_components: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": n_components}
        angles = d * (d - 1) // 2
        return copies[self.volume] + copies[self.form] * (d - 1) + copies[self.orientation] * angles

    def fewest_rows(self, n_components: int, d: int) -> int:
        if self.orientation == "I":
            return 2 * n_components if "V" in (self.volume, self.form) else n_components + 1
        return n_components * (d + 1) if self.form == "V" else 2 * n_components + d


@dataclass
class LowRank(CovarianceModel):
    """Loadings and residual variances. Their M-step needs no scatter, and is `FactorModel`'s."""

    n_factors: int = 1
    geometry, letters = FACTORS, "VVV"

    def estimate(
        self, counts: Array, scatter: Array, regulariser: Regulariser, previous: Parameters | None
    ) -> Array:
        raise NotImplementedError

    def n_parameters(self, n_components: int, d: int) -> int:
        q = self.n_factors
        return n_components * (d * q - q * (q - 1) // 2) + d  # Rotations change nothing.

    def fewest_rows(self, n_components: int, d: int) -> int:
        return n_components * (self.n_factors + 1) + 1


def _expected_loss(counts: Array, scatter: Array, geometry: Geometry, covariances: Array) -> float:
    """Minus the expected log-likelihood, less the terms that hold no covariance."""
    alone = standing_alone(covariances, geometry, scatter.shape[-1])
    return float(np.sum(alone.precisions * scatter) / 2 - counts @ alone.densities.offsets)


def _principal_axes(matrices: Array) -> tuple[Array, Array]:
    """Eigenvalues in rising order, and eigenvectors, one to a line.

    LAPACK finds small eigenvalues to full precision only if the large columns come first.
    """
    order = np.argsort(-matrices[0].diagonal())
    values, vectors = np.linalg.eigh(matrices.take(order, axis=1).take(order, axis=2))
    return np.maximum(values, 0), vectors.mT.take(order.argsort(), axis=2)


MCLUST_MODELS: dict[str, CovarianceModel] = {
    "EII": Constrained(*"EII"),
    "VII": Round(),
    "EEI": Constrained(*"EEI"),
    "VEI": Constrained(*"VEI"),
    "EVI": Constrained(*"EVI"),
    "VVI": AxisAligned(),
    "EEE": Tied(),
    "VEE": Constrained(*"VEE"),
    "EVE": Constrained(*"EVE"),
    "VVE": Constrained(*"VVE"),
    "EEV": Constrained(*"EEV"),
    "VEV": Constrained(*"VEV"),
    "EVV": Constrained(*"EVV"),
    "VVV": Full(),
}
_CLASSIC = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
MODELS = {name: MCLUST_MODELS[code] for name, code in _CLASSIC.items()} | MCLUST_MODELS
UNIVARIATE_MODELS = {"E": MCLUST_MODELS["EII"], "V": MCLUST_MODELS["VII"]}
MODELS |= UNIVARIATE_MODELS | {"factor": LowRank()}
_NO_COVARIANCES = NoCovariances()


def covariance_model(name: str, d: int = 1) -> CovarianceModel:
    if not isinstance(name, str) or name not in MODELS:
        raise ValueError(f"covariance_type must be one of {list(MODELS)}, got {name!r}.")
    if d > 1 and name in UNIVARIATE_MODELS:
        raise ValueError(f"covariance_type={name!r} is for one column, but there are {d}.")
    return MODELS[name] if d else _NO_COVARIANCES
