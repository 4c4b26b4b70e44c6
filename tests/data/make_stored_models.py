"""Stores a model in today's format, for every later version to open. Never rewrite an old one."""

import pickle
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

from gmm_em import EMGaussianMixture, EMGaussianMixtureIC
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
