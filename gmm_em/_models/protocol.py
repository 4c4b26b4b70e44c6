"""What the engine needs of a model."""

from abc import ABC, abstractmethod
from typing import Self

from gmm_em._backends.records import Densities
from gmm_em._backends.statistics import Statistics
from gmm_em._data.blocks import by_column
from gmm_em._data.training import TrainingData
from gmm_em._distribution.geometry import Geometry
from gmm_em._distribution.noise import Noise
from gmm_em._distribution.parameters import Parameters
from gmm_em._models.covariance_models import CovarianceModel
from gmm_em._models.levels import LevelModel
from gmm_em._models.regularisers import Regulariser
from gmm_em._models.step import Step
from gmm_em._runtime.arrays import Array


class Model(ABC):
    """One iteration is ``maximize(expect(source, prepare(parameters)), parameters)``."""

    covariance_model: CovarianceModel
    regulariser: Regulariser
    noise: Noise | None = None
    levels: LevelModel | None = None
    #: The fraction of the rows that observe each scarce column, if there is any.
    coverage: Array | None = None
    #: Whether a component with only faint responsibilities is fitted to them alone.
    can_starve = True
    #: Whether a step shows the objective's gradient, which acceleration and early stops need.
    has_gradient = True

    @property
    def geometry(self) -> Geometry:
        return self.covariance_model.geometry

    @property
    def least_blur(self) -> Array:
        """(d,) or (1,): the variances that a run adds to every component's, or keeps them above."""
        return self.regulariser.variances

    def admit(self, start: Parameters) -> Parameters:
        """A start, with whatever this model insists on."""
        return start

    def safeguarded(
        self, start: Parameters, data: TrainingData, statistics: Statistics | None = None
    ) -> Self:
        """With any safeguards that depend on the start, and on its statistics."""
        return self

    def blurred(self, estimates: Parameters) -> Parameters:
        """Estimates as a run must have them, if this model blurs tied cells."""
        return estimates

    def sharp(self) -> Self:
        """The model whose M-step gives the estimates: this one, unless it blurs tied cells."""
        return self

    @abstractmethod
    def prepare(self, parameters: Parameters) -> Densities:
        """What the pass must see."""

    @abstractmethod
    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The M-step, from centred statistics. It never sees a row."""

    @abstractmethod
    def objective(self, before: Parameters, statistics: Statistics, after: Parameters) -> float:
        """What EM climbs, summed over the rows."""

    def nearest(
        self, weights: Array, means: Array, covariances: Array, near: Parameters
    ) -> Parameters:
        """Parameters that the model allows, close to these and with the levels of ``near``."""
        raise NotImplementedError  # Only an accelerated run asks.

    def expected_weights(self, parameters: Parameters) -> Array:
        """The weights that a user is shown."""
        return parameters.weights

    def level_probabilities(self, parameters: Parameters) -> list[Array]:
        """Each categorical column's, (K, levels)."""
        if not self.levels or parameters.levels is None:
            return []
        return [own.copy() for own in by_column(parameters.levels, self.levels.n_levels)]

    @abstractmethod
    def count_parameters(self, n_components: int, d: int) -> int:
        """How many free numbers a fit has."""

    def implied_statistics(self, weights: Array, means: Array, covariances: Array) -> Statistics:
        """Statistics of weight one whose M-step, with no prior, gives these if it can."""
        unregularised = self.regulariser.undo(covariances, self.geometry)
        scatter = self.geometry.scatter(unregularised, weights, means.shape[1])
        noise_count = max(1 - weights.sum(), 0) if self.noise else 0
        return Statistics.at_means(weights, means, scatter, noise_count)

    def statistics_of(self, parameters: Parameters) -> Statistics:
        """The same for a whole fit, with its levels."""
        found = self.implied_statistics(*parameters[:3])
        if parameters.levels is not None:
            found.level_counts = parameters.weights[:, None] * parameters.levels
        return found

    def revised(self, step: Step, data: TrainingData) -> Self | None:
        """A model to carry on with, if a converged run shows this one's safeguards to be amiss."""
        return None

    def describe_faults(self, step: Step, data: TrainingData) -> str:
        """What a user should know of the components that a converged run ends with."""
        return ""

    def thorough(self) -> Self:
        """The same model, with a costlier M-step if its usual one can stay in a local optimum."""
        return self
