"""The rest of the meaning of ``reg_covar="auto"``: safeguards that suit the fit at hand.

They are set from a start, and stay as they are during a run, so that EM climbs one objective. If
the run ends where they no longer suit, it is followed by another with new ones.
"""

import math

import numpy as np

from gmm_em._backends.records import BEST, Densities
from gmm_em._data.subsample import Subsample
from gmm_em._data.training import SMALL_SUBSAMPLE, TrainingData
from gmm_em._distribution import scoring
from gmm_em._models.ties import blur_by_component, ties_in, ties_matter
from gmm_em._runtime.arrays import Array

_ROWS_PER_COMPONENT = 16  # In the subsample that shows which values each one holds.


def subsample_for(data: TrainingData, n_components: int) -> Subsample:
    return data.subsample(max(SMALL_SUBSAMPLE, _ROWS_PER_COMPONENT * n_components))


def holds_answers(data: TrainingData) -> bool:
    """Whether the table is mostly yes/no answers. Its groups are then latent classes, which EM
    for Gaussians would leave for a likelier division along single answers."""
    return bool(data.subsample(SMALL_SUBSAMPLE).remembered(ties_in).is_answer.any())


def find_blur(data: TrainingData, densities: Densities) -> Array | None:
    """(K, d): that of each component's cells, or None if ties do not matter."""
    n_components = len(densities.means)
    subsample = subsample_for(data, n_components)
    if not ties_matter(subsample, n_components):
        return None
    ties = subsample.remembered(ties_in)
    if len(ties.uneven):
        owners = scoring.evaluate(subsample.source, densities, BEST)
        blur = blur_by_component(subsample, owners, n_components)
    else:
        blur = np.tile(ties.even, (n_components, 1))
    if subsample.has_gaps:
        # A missing cell has no blur. In a column that is mostly missing, the estimates would be
        # slow to forget any.
        observed = 1 - np.isnan(subsample.block.rows).mean(axis=0)
        blur *= observed * (observed > 0.5)
    return blur


def noise_box(data: TrainingData, minds_ties: bool) -> tuple[Array, Array]:
    """The rows' bounding box. In a tied column it is at least as wide as a blurred Gaussian.

    Otherwise the noise would be denser on a flag than any component could be.
    """
    low, high = data.summary.low, data.summary.high
    subsample = data.subsample(SMALL_SUBSAMPLE)
    blur = subsample.remembered(ties_in).mean_blur
    if not (minds_ties and blur.any()):
        return low, high
    # The width of the even density that has the Gaussian's entropy.
    widths = np.sqrt(2 * np.pi * math.e * (subsample.filled.var(axis=0) + blur)) * (blur > 0)
    margins = np.maximum(widths - (high - low), 0) / 2
    return low - margins, high + margins
