"""Gaussian mixtures fitted by EM: a fast, careful drop-in for scikit-learn's GaussianMixture."""

import sys

from gmm_em._backends.compiled import compile_kernels
from gmm_em._distribution.mixture import Mixture
from gmm_em._estimators.analysis import distal_outcome, membership_regression, stability
from gmm_em._estimators.em import EMGaussianMixture
from gmm_em._estimators.selection import EMGaussianMixtureIC
from gmm_em._estimators.steps import e_step, lower_bound, m_step
from gmm_em._estimators.uncertainty import bootstrap, likelihood_ratio_test
from gmm_em._estimators.variational import VariationalGaussianMixture
from gmm_em._models.prior import Prior
from gmm_em._tasks.classifier import MixtureClassifier
from gmm_em._tasks.imputer import MixtureImputer
from gmm_em._tasks.outliers import MixtureOutlierDetector
from gmm_em._tasks.regressor import MixtureRegressor

__version__ = "0.4.1"
__all__ = [
    "EMGaussianMixture",
    "EMGaussianMixtureIC",
    "Mixture",
    "MixtureClassifier",
    "MixtureImputer",
    "MixtureOutlierDetector",
    "MixtureRegressor",
    "Prior",
    "VariationalGaussianMixture",
    "bootstrap",
    "compile_kernels",
    "distal_outcome",
    "e_step",
    "likelihood_ratio_test",
    "lower_bound",
    "m_step",
    "membership_regression",
    "stability",
]

# Pickles then name the public module, and outlast any move of a private one.
for _name in __all__:
    getattr(sys.modules[__name__], _name).__module__ = __name__
