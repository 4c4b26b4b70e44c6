"""The imputer, classifier, regressor and outlier detector at their defaults, beside their peers.

    python benchmarks/pipelines.py [imputer] [classifier] [regressor] [outliers] [seconds]

The classifier needs Rscript with mclust. The outliers need --adbench, the folder
adbench/datasets/Classical of a clone of ADBench (Han et al. 2022).
"""

import argparse
import subprocess
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import best_time, print_header, print_machine, print_row, timed
from datasets import real, simulated
from labelled import CLASSIC, UNSEEN, labelled_table
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import StandardScaler
lazy import gmr

from gmm_em import (
    EMGaussianMixture,
    MixtureClassifier,
    MixtureImputer,
    MixtureOutlierDetector,
    MixtureRegressor,
)

MCLUST_DA = """suppressMessages(library(mclust)); a <- commandArgs(TRUE)
train <- as.matrix(read.table(a[1])); test <- as.matrix(read.table(a[2]))
cat(as.character(predict(MclustDA(train[, -1], train[, 1], verbose = FALSE), test)$classification))
"""


def shuffled(most, *arrays):
    order = np.random.default_rng(0).permutation(len(arrays[0]))[:most]
    return [array[order] for array in arrays]


def hidden(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


def imputer():
    """A tenth of the cells are hidden."""
    imputers = MixtureImputer(random_state=0), IterativeImputer(random_state=0), KNNImputer()
    print_header("RMS error in deviations", "ours", "Iterative", "KNN", "x sooner than Iterative")
    names = "iris wine breast_cancer penguins olive Boston crabs ais quakes xclara diamonds digits"
    tables = [(name, real(name)) for name in names.split()]
    tables += [
        labelled_table(entry)[:2] for entry in CLASSIC if "churn" in entry or "Weather" in entry
    ]
    errors = []
    for name, X in tables:
        X = StandardScaler().fit_transform(*shuffled(10_000, X))
        holed = hidden(X)
        errors.append(
            [np.sqrt(np.mean((m.fit_transform(holed) - X)[holed != holed] ** 2)) for m in imputers]
        )
        ours, theirs = (
            best_time(m.fit_transform, holed, budget=0.2, least=1) for m in imputers[:2]
        )
        print_row(f"{name}, {len(X):,} x {X.shape[1]}", *errors[-1], theirs / ours)
    print_row("mean", *np.mean(errors, axis=0), "")


def by_mclust(X, y, test):
    with TemporaryDirectory() as folder:
        np.savetxt(first := f"{folder}/train", np.c_[y, X])
        np.savetxt(second := f"{folder}/test", test)
        command = ["Rscript", "-e", MCLUST_DA.replace("\n", ";"), first, second]
        return np.array(
            subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=60).split(), int
        )


def classifier():
    """A peer's mean is over the tables that it can fit, beside ours over the same."""
    models = (
        MixtureClassifier(random_state=0),
        LinearDiscriminantAnalysis(),
        QuadraticDiscriminantAnalysis(),
    )
    contestants = [lambda X, y, test, m=m: m.fit(X, y).predict(test) for m in models] + [by_mclust]
    print_header("accuracy on a held-out third", "ours", *(peers := ("LDA", "QDA", "MclustDA")))
    found = []
    for name, X, y in map(labelled_table, [e for e in CLASSIC + UNSEEN if "digits" not in e]):
        X, y = shuffled(1500, X, y)
        n = 2 * len(X) // 3
        found.append([])
        for predict in contestants:
            try:
                found[-1].append(np.mean(predict(X[:n], y[:n], X[n:]) == y[n:]))
            except ValueError, subprocess.SubprocessError:
                found[-1].append(np.nan)
        print_row(name, *found[-1])
    ours, *others = np.transpose(found)
    for peer, theirs in zip(peers, others, strict=True):
        both = ~np.isnan(theirs)
        print(
            f"{both.sum()} tables: ours {ours[both].mean():.3f}, {peer} {theirs[both].mean():.3f}"
        )


def regressor():
    print_header("90 % intervals", "rows", "held-out rows covered")
    for n in 300, 2000, 20_000:
        rng = np.random.default_rng(n)
        X, noise = rng.uniform(0, 4, (n + 10_000, 2)), rng.normal(size=n + 10_000)
        for name, y in {
            "noise that grows": np.sin(X[:, 0]) + X[:, 1] + (0.1 + X[:, 0] / 4) * noise,
            "two branches": rng.choice([-1, 1], len(X)) * X[:, 0] + 0.3 * noise,
        }.items():
            model = MixtureRegressor(random_state=0).fit(X[:n], y[:n])
            low, high = model.predict_quantiles(X[n:], [0.05, 0.95]).T
            print_row(name, n, np.mean((low < y[n:]) & (y[n:] < high)))
    print_header("100,000 rows", "predict, ms", "x sooner than gmr", "two quantiles / predict")
    for d, k in (1, 4), (5, 8), (20, 3):
        X, y = np.hsplit(simulated(100_000, d + 1, k), [d])
        X = X.copy()
        model = MixtureRegressor(EMGaussianMixture(k), random_state=0).fit(X[:5000], y[:5000, 0])
        joint = model.estimator_
        peer = gmr.GMM(k, joint.weights_, joint.means_, joint.covariances_)
        np.testing.assert_allclose(
            peer.predict(np.arange(d), X[:99])[:, 0], model.predict(X[:99]), 1e-6
        )
        ours, theirs = best_time(model.predict, X), best_time(peer.predict, np.arange(d), X)
        print_row(
            f"{d} inputs, K={k}",
            1e3 * ours,
            theirs / ours,
            best_time(model.predict_quantiles, X, [0.05, 0.95]) / ours,
        )


def outliers():
    """AUC on held-out rows, with the outliers left among the training rows and then taken out."""
    models = (
        MixtureOutlierDetector(random_state=0),
        IsolationForest(random_state=0),
        LocalOutlierFactor(novelty=True),
    )
    names = "ours", "IsolationForest", "LOF"
    print_header("AUC", *names, *(f"{name}, clean" for name in names), "fresh rows flagged")
    found = []
    for path in sorted(arguments.adbench.glob("*.npz")):
        X, y = shuffled(10_000, *map(np.load(path).get, "Xy"))
        is_test = np.argsort(y, kind="stable").argsort() % 3 == 0
        if X.shape[1] <= 40 and y[is_test].any():
            X = StandardScaler().fit_transform(X)
            found.append(
                [
                    roc_auc_score(y[is_test], -model.fit(X[is_train]).score_samples(X[is_test]))
                    for is_train in (~is_test, ~is_test & (y == 0))
                    for model in models
                ]
            )
            found[-1].append(np.mean(models[0].predict(X[is_test & (y == 0)]) < 0))
            print_row(path.stem, *found[-1])
    print_row(f"mean of {len(found)}", *np.mean(found, axis=0))


def seconds():
    X = simulated(10_000, 21, 6, 6)
    X, y = X[:, :20], X[:, 20]
    print_header("10,000 x 20", "seconds to fit")
    for task, data in (
        (MixtureImputer, [hidden(X)]),
        (MixtureClassifier, [X, np.digitize(y, [-1, 0, 1])]),
        (MixtureRegressor, [X, y]),
        (MixtureOutlierDetector, [X]),
    ):
        print_row(task.__name__, min(timed(task(random_state=0).fit, *data)[0] for _ in range(2)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (imputer, classifier, regressor, outliers, seconds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--adbench", type=Path, default=Path("Classical"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for name in arguments.parts:
        parts[name]()
