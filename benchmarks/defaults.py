"""How well the default fit finds the truth, beside GaussianMixture's.

python benchmarks/defaults.py [groups] [columns] [held_out] [optima] [bic] [--seeds 3]
"""

import argparse
import warnings
from itertools import product

import numpy as np
from common import TYPES, print_header, print_machine, print_row
from datasets import BUNDLED, R_TABLES, real, simulated
from labelled import CLASSIC, FURTHER, UNSEEN, labelled_table
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale
from sklearn.utils.parallel import Parallel, delayed

from gmm_em import EMGaussianMixture

COUNTS = (2, 3, 5, 10, 30)
# A thread for each fit, which is the peer's best on small tables.
in_parallel = Parallel(n_jobs=-1)


def recovered(make, X, truth, seeds):
    fits = (make(len(set(truth)), random_state=seed).fit_predict(X) for seed in range(seeds))
    return np.mean([adjusted_rand_score(truth, labels) for labels in fits])


def groups(seeds):
    """The adjusted Rand index at the true K."""

    def compare(entry):
        name, X, truth = labelled_table(entry)
        contestants = (EMGaussianMixture, X), (GaussianMixture, X), (GaussianMixture, scale(X))
        return name, [recovered(make, rows, truth, seeds) for make, rows in contestants]

    for title, entries in ("classic", CLASSIC), ("further", FURTHER), ("unseen", UNSEEN):
        print_header(title, "ours", "GaussianMixture", "on standardised columns")
        found = in_parallel(map(delayed(compare), entries))
        for name, indices in [*found, (f"mean of {len(found)}", np.mean([f[1] for f in found], 0))]:
            print_row(name, *(f"{index:.3f}" for index in indices))


IRRELEVANT = {
    "none": lambda rng, n: np.zeros(n),
    "untied normal": lambda rng, n: rng.normal(size=n),
    "coin": lambda rng, n: rng.integers(2, size=n),
    "rare flag": lambda rng, n: rng.random(n) < 0.04,
    "year": lambda rng, n: rng.integers(2019, 2023, size=n),
    "rating": lambda rng, n: rng.choice(5, n, p=[0.1, 0.05, 0.1, 0.25, 0.5]),
    "count": lambda rng, n: rng.poisson(0.7, n),
    "logged count": lambda rng, n: np.log1p(rng.poisson(1.5, n)),
    "amount, 30 % zero": lambda rng, n: rng.gamma(2, size=n) * (rng.random(n) > 0.3),
    "amount, 80 % zero": lambda rng, n: rng.gamma(2, size=n) * (rng.random(n) > 0.8),
}


def columns(seeds):
    """The adjusted Rand index when a random column is added to tables with clear groups."""
    tables = [
        labelled_table(entry)[1:] for entry in (*CLASSIC[:2], *CLASSIC[5:7], "openintro/bdims: sex")
    ]
    tables += [
        make_blobs(n, 3, centers=[[0, 0, 0], [4, 0, 0], [0, 4, 2]], random_state=0)
        for n in (500, 20_000)
    ]

    def compare(name, X, truth, seed):
        X = np.column_stack([X, IRRELEVANT[name](np.random.default_rng(seed), len(X))])
        contestants = (EMGaussianMixture, X), (GaussianMixture, scale(X))
        return [recovered(make, rows, truth, 1) for make, rows in contestants]

    print_header("added column", "ours", "worst", "GaussianMixture on standardised columns")
    for name in IRRELEVANT:
        jobs = (delayed(compare)(name, *table, seed) for table in tables for seed in range(seeds))
        ours, theirs = np.transpose(in_parallel(jobs))
        print_row(name, ours.mean(), ours.min(), theirs.mean())


def real_tables():
    return {name: real(name) for name in (*BUNDLED, *R_TABLES) if name != "diamonds"}


def untied_tables():
    rng = np.random.default_rng(0)
    lattice = np.indices((5, 6)).reshape(2, -1).T * 6.0
    sizes = np.repeat([0, 1, 2, 3, 4], [1000, 300, 100, 60, 40])
    return {
        "lattice of 30": lattice[rng.integers(30, size=1500)] + rng.normal(size=(1500, 2)),
        "uneven sizes": rng.normal(size=(5, 4))[sizes] * 4 + rng.normal(size=(1500, 4)),
        "cigars": rng.normal(size=(1000, 2)) * [10, 0.1] + np.outer(np.arange(1000) % 5, [0, 1]),
        "overlapping": simulated(3000, 6, 10),
        "skewed": np.exp(simulated(2000, 3, 4, 4) / 2),
        "xclara": real("xclara"),
        "quakes": real("quakes")[:, :3],
        "breast_cancer": real("breast_cancer")[:, :6],
    }


def settings(X, seeds, rows_per_component):
    for n_components, kind, seed in product(COUNTS, TYPES, range(seeds)):
        # The peer takes minutes on digits at large K.
        if len(X) >= rows_per_component * n_components and (X.shape[1] < 64 or n_components <= 5):
            yield {"n_components": n_components, "covariance_type": kind, "random_state": seed}


def split(X, seed):
    """Training rows, and held-out rows jittered within the step of each tied column."""
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(X), [len(X) * 3 // 4])
    for column, held_out in zip(X.T, test.T, strict=True):
        levels = np.unique(column)
        if 2 <= len(levels) < 0.9 * len(column):
            held_out += np.diff(levels).min() * rng.uniform(-0.5, 0.5, len(test))
    varies = np.ptp(train, axis=0) > 0
    return train[:, varies], test[:, varies]


def held_out(seeds):
    """The likelihood of a quarter of the rows, beside the peer's default."""

    def gain(X, options):
        train, test = split(X, options["random_state"])
        ours, theirs = (make(**options).fit(train) for make in (EMGaussianMixture, GaussianMixture))
        return ours.score(test) - theirs.score(test)

    print_header("held-out rows", "fits", "0.01 a row worse", "0.01 better", "median gain")
    found = {
        name: in_parallel(delayed(gain)(X, options) for options in settings(X, seeds, 10))
        for name, X in (real_tables() | dict(list(untied_tables().items())[:4])).items()
    }
    for name, gains in (found | {"all": np.concatenate(list(found.values()))}).items():
        worse, better = np.mean(np.less(gains, -0.01)), np.mean(np.greater(gains, 0.01))
        print_row(name, len(gains), f"{worse:.0%}", f"{better:.0%}", f"{np.median(gains):+.3f}")


def optima(seeds):
    """The training likelihood of untied tables with 50 rows a component, beside ten starts."""

    def gain(X, options):
        ours, theirs = EMGaussianMixture(**options), GaussianMixture(n_init=10, **options)
        return ours.fit(X).score(X) - theirs.fit(X).score(X)

    print_header("untied rows", "fits", "as good as n_init=10")
    found = {
        name: in_parallel(delayed(gain)(X, options) for options in settings(X, seeds, 50))
        for name, X in untied_tables().items()
    }
    for name, gains in (found | {"all": np.concatenate(list(found.values()))}).items():
        print_row(name, len(gains), f"{np.mean(np.greater(gains, -1e-3)):.0%}")


def choose_by_bic(n, seed):
    """Whether each library finds the true K, and our gain on held-out rows."""
    d, true_count = np.random.default_rng([n, seed]).integers(1, 6, size=2)
    X, held_out = np.split(simulated(n + 2000, d, true_count, 7, [n, seed]), [n])
    ours, theirs = (
        min((make(k, random_state=seed).fit(X) for k in range(1, 9)), key=lambda m: m.bic(X))
        for make in (EMGaussianMixture, GaussianMixture)
    )
    hits = ours.n_components == true_count, theirs.n_components == true_count
    return *hits, ours.score(held_out) - theirs.score(held_out)


def bic(seeds):
    print_header("rows", "mixtures", "true K: ours", "peer's", "held-out gain: median", "mean")
    for n in 100, 300, 1000:
        found = in_parallel(delayed(choose_by_bic)(n, seed) for seed in range(20 * seeds))
        ours, theirs, gains = np.transpose(found)
        averages = f"{np.median(gains):+.0e}", f"{gains.mean():+.4f}"
        print_row(n, len(gains), int(ours.sum()), int(theirs.sum()), *averages)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (groups, columns, held_out, optima, bic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for part in arguments.parts:
        parts[part](arguments.seeds)
