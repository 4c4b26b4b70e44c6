"""Stability, and the three-step methods beside StepMix's.

python benchmarks/analysis.py [stable] [peer] [coverage] [--simulations 300]
"""

import argparse
import warnings
from itertools import product

import numpy as np
from common import best_time, print_header, print_machine, print_row
from datasets import simulated
from sklearn.utils.parallel import Parallel, delayed
from stepmix.stepmix import StepMix

from gmm_em import EMGaussianMixture, distal_outcome, membership_regression, stability

CENTRES = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, -1, -1, -1], [-1, -1, -1, -1, -1, -1]])
MEANS, SLOPES = np.array([0, 0.5, 1.5]), np.array([[0, 0], [0.8, -0.5], [-0.4, 1.0]])


def classes(n, gap, rng, has_items=False):
    """Six indicators, an outcome, two covariates and each row's class."""
    covariates = np.c_[rng.normal(size=n), rng.random(n) < 0.4]
    truth = (covariates @ SLOPES.T + rng.gumbel(size=(n, 3))).argmax(axis=1)
    X = rng.normal(gap * CENTRES[truth])
    return X > 0 if has_items else X, rng.normal(MEANS[truth]), covariates


def stable(n_simulations):
    print_header("rows x columns, K", "real groups: least", "one cloud: mean", "greatest")
    for n, d, k in product((300, 3000), (2, 6), (2, 3, 6)):
        groups, cloud = (
            stability(EMGaussianMixture(k, random_state=0).fit(X), X, random_state=0).jaccard
            for X in (simulated(n, d, k, 25, seed=n), simulated(n, d, 1, seed=n))
        )
        print_row(f"{n} x {d}, {k}", groups.min(), cloud.mean(), cloud.max())


def peer(n_simulations):
    """Each library takes all three steps. Both fit diagonal Gaussians."""
    print_header("", "rows", "greatest difference, in standard errors", "s", "times sooner")
    for n, has_outcome in product((1000, 10_000, 100_000), (True, False)):
        X, y, covariates = classes(n, 0.75, np.random.default_rng(n))
        model = EMGaussianMixture(3, covariance_type="diag", random_state=0)
        function, Y = (
            (distal_outcome, y[:, None]) if has_outcome else (membership_regression, covariates)
        )
        options = {"structural": "gaussian_unit", "correction": "BCH"}
        if not has_outcome:
            newton = {"method": "newton-raphson", "lr": 1.0}
            options = {"structural": "covariate", "correction": "ML", "structural_params": newton}
        theirs = StepMix(
            3, n_steps=3, measurement="gaussian_diag", random_state=0, progress_bar=0, **options
        )

        def ours(function=function, model=model, X=X, Y=Y):
            return function(model.fit(X), X, Y)

        found, seconds = ours(), best_time(ours, budget=0.3)
        ratio = best_time(theirs.fit, X, Y, budget=0, least=1) / seconds
        parts = theirs.get_parameters()
        order = np.square(model.means_[:, None] - parts["measurement"]["means"]).sum(2).argmin(1)
        if has_outcome:
            gaps = (parts["structural"]["means"][order, 0] - found.means) / found.standard_errors
        else:
            slopes = parts["structural"]["beta"][order, 1:]
            gaps = (slopes - slopes[0] - found.coefficients)[1:] / found.standard_errors[1:]
        print_row(function.__name__, n, np.abs(gaps).max(), seconds, ratio)


def covered(n, gap, has_items, seed):
    warnings.simplefilter("ignore")
    X, y, covariates = classes(n, gap, np.random.default_rng([n, seed]), has_items)
    named = range(6) if has_items else None
    model = EMGaussianMixture(
        3, covariance_type="diag", categorical_features=named, random_state=0
    ).fit(X)
    heights = (
        sum(p[:, 1] for p in model.category_probabilities_) if has_items else model.means_.sum(1)
    )
    order = np.argsort(-heights)
    try:
        outcome = distal_outcome(model, X, y)
        logit = membership_regression(model, X, covariates, reference=order[0])
    except ValueError:  # Too blurred.
        return [np.nan] * 8
    misses = [
        *(outcome.means[order] - MEANS) / outcome.standard_errors[order],
        *((logit.coefficients[order] - SLOPES)[1:] / logit.standard_errors[order[1:]]).ravel(),
    ]
    return [model.summary(X).entropy, *(np.abs(misses) < 1.96)]


def coverage(n_simulations):
    print_header("indicators", "rows", "entropy", "means covered", "slopes covered", "refused")
    settings = (False, 0.62), (False, 0.82), (True, 0.8), (True, 1.05)
    for (has_items, gap), n in product(settings, (500, 2000, 10_000)):
        jobs = (delayed(covered)(n, gap, has_items, seed) for seed in range(n_simulations))
        found = np.array(Parallel(n_jobs=-1)(jobs), float)
        entropy, *shares = np.nanmean(found, axis=0)
        ranges = (f"{min(part):.2f} to {max(part):.2f}" for part in (shares[:3], shares[3:]))
        print_row(
            "yes/no" if has_items else "numbers", n, entropy, *ranges, np.isnan(found[:, 0]).sum()
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stable, peer, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--simulations", type=int, default=300)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in arguments.parts:
        parts[part](arguments.simulations)
