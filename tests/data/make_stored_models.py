"""Stores a model in today's format, for every later version to open. Never rewrite an old one.

PYTHONPATH=tests python tests/data/make_stored_models.py
"""

import pickle
from pathlib import Path

import numpy as np
import stored_table
from sklearn.datasets import load_iris
from support import TASKS

from gmm_em import (
    EMGaussianMixture,
    EMGaussianMixtureIC,
    Prior,
    VariationalGaussianMixture,
)
from gmm_em._estimators.storage import FORMAT_VERSION

folder = Path(__file__).parent / f"format_{FORMAT_VERSION}"
folder.mkdir()
table = load_iris(as_frame=True).data
model = EMGaussianMixture(3, covariance_type="VEV", random_state=0).fit(table)
model.partial_fit(table[::2]).save(folder / "model.npz")
sweep = EMGaussianMixtureIC([1, 2], covariance_types=["tied", "diag"], random_state=0).fit(table)
(folder / "models.pickle").write_bytes(pickle.dumps((model, sweep, model.mixture_)))
np.savez(
    folder / "expected.npz",
    scores=model.score_samples(table),
    bic=model.bic(table),
    sweep_scores=sweep.score_samples(table),
    next_means=model.partial_fit(table[1::2]).means_,
)


# One model for each further kind of state, with what it should say of one table.
rows = stored_table.table()
numbers, with_time = rows.drop(columns=["kind", "day"]), rows.drop(columns="kind")
adapted = Prior.around(EMGaussianMixture(2, random_state=0).fit(numbers).mixture_)
mixtures = {
    "levels_times_ties": EMGaussianMixture(3, random_state=0).fit(rows),
    "prior_noise": EMGaussianMixture(2, prior=Prior(), noise=True, random_state=0).fit(with_time),
    "adapted": EMGaussianMixture(2, prior=adapted, fixed={"means": [0]}).fit(numbers[::3]),
    "factor": EMGaussianMixture(2, covariance_type="factor", random_state=0).fit(numbers),
    "variational": VariationalGaussianMixture(4, random_state=0).fit(numbers),
}

others = {task.__name__: task(random_state=0).fit(rows, np.arange(150) // 50) for task in TASKS}
(folder / "further.pickle").write_bytes(pickle.dumps(mixtures | others))
for name, mixture in mixtures.items():
    mixture.save(folder / f"{name}.npz")
np.savez(
    folder / "further.npz",
    **{name: stored_table.outputs(m) for name, m in (mixtures | others).items()},
)
