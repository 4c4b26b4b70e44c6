"""Imputation error and time beside scikit-learn's imputers, with 10 % of cells hidden.

python benchmarks/imputation.py
"""

import warnings

import numpy as np
from common import print_header, print_machine, print_row, timed
from datasets import real
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from gmm_em import EMGaussianMixtureIC


def by_mixture(X):
    sweep = EMGaussianMixtureIC(range(1, 7), covariance_types=["full", "tied"], random_state=0)
    return sweep.fit(X).impute(X)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine()
    imputers = {
        "mixture chosen by BIC": by_mixture,
        "IterativeImputer": IterativeImputer(random_state=0).fit_transform,
        "KNNImputer": KNNImputer().fit_transform,
    }
    by_mixture(np.where(np.eye(150, 4), np.nan, real("iris")))  # Compile first.
    print_header("RMS error in standard deviations (seconds)", *imputers)
    for name in "iris", "wine", "breast_cancer", "penguins", "olive", "quakes", "diamonds":
        X = real(name)[::3] if name == "diamonds" else real(name)
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        is_hidden = np.random.default_rng(0).random(X.shape) < 0.1
        cells = []
        for impute in imputers.values():
            seconds, filled = timed(impute, np.where(is_hidden, np.nan, X))
            cells.append(f"{np.sqrt(np.mean((filled - X)[is_hidden] ** 2)):.3f} ({seconds:.2f})")
        print_row(f"{name}, {len(X):,} x {X.shape[1]}", *cells)
