"""The winner's last steps before it meets all the rows, on rows that cost much less.

The final run takes over what these steps have learnt of the objective's curvature.
"""

import numpy as np

from gmm_em._data.training import TrainingData
from gmm_em._engine.stopping import (
    AUTO_TOL,
    ROUGH_MARGIN,
    NearOptimum,
    crowded_margin,
    gain_by_chance,
)
from gmm_em._models.gaussian import GaussianModel
from gmm_em._starts.search.trials import Trial

_MOST_STEPS = 1000  # As the final run's default.
MOST_OF_ROWS = 1 / 6  # A larger subsample than this would cost as the final run does.
_MOST_ROWS, _MOST_CELLS = 2**17, 2**19  # These bound its memory.
# A subsample's optimum is off by chance, so it is not worth finding closer than this part of that.
_OF_CHANCE = 0.02
_CRAWLING_MARGIN = 5e-6  # Steps cost little here, so they go on for longer than the final run's.


def finished(winner: Trial, model: GaussianModel, data: TrainingData | None) -> Trial:
    """``data`` is None if the winner's rows were spread, as no other subsample's are."""
    step, subsample, n_rows = winner.run.step, winner.subsample, len(winner.subsample.weights)
    assert step
    start = winner.model.thorough().maximize(
        step.statistics, step.after._replace(is_feasible=False)
    )
    rule = winner.rule
    if data and not subsample.is_everything:
        larger = int(
            min(MOST_OF_ROWS * data.totals.n_rows, _MOST_ROWS, _MOST_CELLS / subsample.block.width)
        )
        if data.grouped:
            subsample, n_rows = data.grouped, data.totals.n_rows
        elif larger > 2 * n_rows:
            subsample, n_rows = data.subsample(larger), larger
        chance = gain_by_chance(model, start, n_rows)
        margin = np.clip(_OF_CHANCE * chance, AUTO_TOL["likelihood"], ROUGH_MARGIN)
        rule = NearOptimum(
            max(margin, crowded_margin(model, start, n_rows)), crawling_margin=_CRAWLING_MARGIN
        )
    trial = Trial(subsample, model, start, is_long=True).advance(_MOST_STEPS, rule)
    return winner if trial.error else trial
