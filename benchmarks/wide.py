"""Embeddings, pixels and genes, beside the peers. `wide_sets.py` gathers the tables.

python benchmarks/wide.py FOLDER [groups] [classes] [novelty] [patches] [--seeds 3]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import geometric_mean, peak_memory, print_header, print_machine, print_row, timed
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from whole_fits import jittered
lazy from vamm import Gaussian

from gmm_em import EMGaussianMixture, MixtureClassifier, MixtureOutlierDetector, compile_kernels

CLUSTERERS = {
    "factor": partial(EMGaussianMixture, covariance_type="factor"),
    "full": EMGaussianMixture,
    "GaussianMixture": GaussianMixture,
    "k-means": KMeans,
}


def clustered(make, X, y, seed):
    """The adjusted Rand index, seconds and MB."""
    with peak_memory() as peak:
        try:
            seconds, labels = timed(make(y.max() + 1, random_state=seed).fit_predict, X)
        except ValueError:  # The peer cannot factor some float32 covariances.
            if make is not GaussianMixture or X.dtype == float:
                raise
            return clustered(make, X.astype(float), y, seed)
    return adjusted_rand_score(y, labels), seconds, peak[0]


def groups(tables, seeds):
    print_header("ARI, seconds, MB", *CLUSTERERS)
    found = []
    for name, (X, y) in tables.items():
        runs = [
            [clustered(make, X, y, seed) for make in CLUSTERERS.values()] for seed in range(seeds)
        ]
        found.append(np.mean(runs, axis=0))
        cells = ("{:.3f}, {:.2f}, {:.0f}".format(*own) for own in found[-1])
        print_row(f"{name} {X.shape}", *cells)
    indices, seconds, memory = np.transpose(found)
    print_row("mean ARI", *indices.mean(axis=1))
    print_row("times sooner than GaussianMixture", *map(geometric_mean, seconds[2] / seconds))
    print_row("at worst", *(seconds[2] / seconds).min(axis=1))
    print_row("its memory, times, at worst", *(memory / memory[2]).max(axis=1))


def classes(tables, seeds):
    print_header("accuracy on a held-out quarter", "ours", "shrunk LDA", "logistic", "our seconds")
    found = []
    for name, (X, y) in tables.items():
        runs = []
        for seed in range(seeds):
            train, test, known, truth = train_test_split(X, y, stratify=y, random_state=seed)
            seconds, ours = timed(MixtureClassifier(random_state=seed).fit, train, known)
            lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
            logistic = LogisticRegressionCV(
                Cs=np.logspace(-1, 2, 4) / X.var(axis=0).sum() * 10, cv=3
            )
            models = ours, lda.fit(train, known), logistic.fit(train, known)
            runs.append([*(np.mean(model.predict(test) == truth) for model in models), seconds])
        found.append(np.mean(runs, axis=0))
        print_row(f"{name} {train.shape}", *found[-1])
    print_row("mean", *np.mean(found, axis=0))


def novelty(tables, seeds):
    print_header("AUC for a third of the classes, unseen", "ours", "5th neighbour", "our seconds")
    found = []
    for name, (X, y) in tables.items():
        runs = []
        for seed in range(seeds):
            is_new = np.random.default_rng(seed).permutation(y.max() + 1)[y] % 3 == 0
            train, test, is_left_out, truth = train_test_split(X, is_new, random_state=seed)
            train = train[~is_left_out]
            seconds, ours = timed(MixtureOutlierDetector(random_state=seed).fit, train)
            distances = NearestNeighbors().fit(train).kneighbors(test, 5)[0][:, -1]
            oddness = -ours.score_samples(test), distances
            runs.append([*(roc_auc_score(truth, own) for own in oddness), seconds])
        found.append(np.mean(runs, axis=0))
        print_row(name, *found[-1])
    print_row("mean", *np.mean(found, axis=0))


def patches(tables, seeds):
    """Five factors on 50,000 image patches, beside the same model in vamm (Salwig et al. 2025)."""
    print_header("50,000 x 108", "s", "held-out", "vamm: s", "held-out")
    rng = np.random.default_rng(0)
    held_out, X = np.split(rng.permutation(jittered("colour patches", rng)), [12_500])
    for k in 30, 100:
        ours = EMGaussianMixture(k, covariance_type="factor", n_factors=5, random_state=0)
        figures = [timed(ours.fit, X)[0], ours.score(held_out)]
        peer = Gaussian(k, X.shape[1], "mfa", H=5, shared=True)
        figures.append(timed(peer.fit, X, rng=0)[0])
        terms = [
            np.log(weight) + multivariate_normal(mean, own @ own.T + np.diag(rest)).logpdf(held_out)
            for weight, mean, own, rest in zip(
                peer.prior,
                peer.means,
                peer.A,
                np.broadcast_to(peer.variance, peer.means.shape),
                strict=True,
            )
            if weight > 0
        ]
        print_row(f"K={k}", *(f"{x:.2f}" for x in (*figures, logsumexp(terms, axis=0).mean())))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (groups, classes, novelty, patches)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["groups", "classes", "novelty"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    compile_kernels()
    files = sorted(arguments.folder.glob("*.npz"))
    tables = {path.stem: tuple(np.load(path).values()) for path in files}
    for part in arguments.parts:
        parts[part](tables, arguments.seeds)
