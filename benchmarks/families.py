"""Endless problems with planted groups, in families that each try one difficulty.

A family makes a table, each row's group, and the table without its nuisances. A problem is kept if
plain EM, started from the true groups on that clean table, scores 0.85. A fit solves it by coming
within 0.1 of that score, which is the groups' mean F1 under their best matching.
"""

import zlib
from itertools import count

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist
from sklearn.metrics.cluster import contingency_matrix

from gmm_em import EMGaussianMixture

FAMILIES = {}


def family(make):
    FAMILIES[make.__name__] = make
    return make


def loosely(rng, low, high):
    """A log-uniform number, which is whole if the limits are."""
    value = low * (high / low) ** rng.random()
    return round(value) if isinstance(high, int) else value


def rotation(rng, d):
    return np.linalg.qr(rng.normal(size=(d, d))).Q


def groups(rng, k=None, d=None, sizes=None, gap=None, noise=None, widths=1.0):
    """Tilted groups whose closest two means lie `gap` apart."""
    k, d = k or loosely(rng, 2, 7), d or loosely(rng, 2, 10)
    sizes = rng.uniform(0.5, 1.5, k) * loosely(rng, 12 * d + 20, 900) if sizes is None else sizes
    truth = np.arange(k).repeat(np.asarray(sizes, int))
    means = max((rng.normal(size=(k, d)) for _ in range(20)), key=lambda m: pdist(m).min())
    means *= (gap or rng.uniform(5, 8)) / pdist(means).min()
    roots = np.array([np.exp(rng.uniform(-0.5, 0.5, (d, 1))) * rotation(rng, d) for _ in range(k)])
    roots *= np.reshape(widths, (-1, 1, 1))
    return means[truth] + np.vecmat(
        (noise or rng.normal)(size=(len(truth), d)), roots[truth]
    ), truth


def clean(X, truth):
    return X, truth, X


@family
def tilted(rng):
    return clean(*groups(rng))


@family
def overlapping(rng):
    return clean(*groups(rng, gap=rng.uniform(2.8, 4.0)))


@family
def in_a_row(rng):
    """Many groups along one column, beside columns of noise."""
    k = loosely(rng, 5, 60)
    truth = np.arange(k).repeat(rng.integers(40, 120, k))
    line = rng.normal(rng.uniform(8, 20, k).cumsum()[truth])[:, None]
    return np.c_[line, rng.normal(size=(len(line), loosely(rng, 1, 10)))], truth, line


@family
def tiny(rng):
    k = loosely(rng, 2, 4)
    return clean(*groups(rng, k, loosely(rng, 1, 5), rng.integers(10, 30, k)))


@family
def long(rng):
    """Too many rows to search, some of them in groups that a subsample misses."""
    sizes = [
        *rng.integers(8000, 25_000, loosely(rng, 2, 4)),
        *rng.integers(12, 60, loosely(rng, 1, 3)),
    ]
    return clean(*groups(rng, len(sizes), loosely(rng, 1, 6), sizes, rng.uniform(10, 25)))


@family
def lopsided(rng):
    k = loosely(rng, 3, 8)
    return clean(*groups(rng, k, loosely(rng, 2, 6), np.geomspace(15, 3000, k), rng.uniform(7, 11)))


@family
def unlike_widths(rng):
    k = loosely(rng, 3, 7)
    return clean(*groups(rng, k, widths=np.geomspace(0.05, 1.5, k), gap=rng.uniform(2, 5)))


@family
def concentric(rng):
    """A narrow group somewhere within a wide one."""
    d, truth = (
        loosely(rng, 2, 8),
        np.repeat([0, 1], [loosely(rng, 500, 3000), loosely(rng, 80, 800)]),
    )
    X = rng.normal(size=(len(truth), d))
    X[truth == 1] = X[truth == 1] * loosely(rng, 0.03, 0.3) + rng.normal(0, 0.4, d)
    return clean(X @ (rotation(rng, d) * np.geomspace(1, 3, d)), truth)


@family
def cigars(rng):
    k, d = loosely(rng, 2, 5), loosely(rng, 2, 5)
    truth = rng.integers(k, size=loosely(rng, 150 * k, 3000))
    X = rng.normal(size=(len(truth), d)) * loosely(rng, 10.0, 100.0)
    X[:, 0] = rng.normal(rng.uniform(6, 12) * truth)
    return clean(X @ rotation(rng, d), truth)


@family
def spokes(rng):
    """Thin groups that cross at their middles."""
    k, d = loosely(rng, 2, 4), loosely(rng, 2, 6)
    truth = rng.integers(k, size=loosely(rng, 100 * k, 3000))
    along = rng.normal(size=(len(truth), 1)) * rng.normal(size=(k, d))[truth]
    return clean(along + rng.normal(0, loosely(rng, 0.02, 0.2), along.shape), truth)


@family
def chain(rng):
    """Groups along one column, beside columns of noise."""
    k = loosely(rng, 3, 14)
    truth = rng.integers(k, size=loosely(rng, 80 * k, 4000))
    line = rng.normal(rng.uniform(7, 15) * truth)[:, None]
    return np.c_[line, rng.normal(size=(len(truth), loosely(rng, 1, 40)))], truth, line


@family
def lattice(rng):
    side, d = loosely(rng, 3, 8), 2
    truth = rng.integers(side**d, size=side**d * loosely(rng, 40, 120))
    X = rng.normal(rng.uniform(6, 10) * np.c_[np.divmod(truth, side)])
    return np.c_[X, rng.normal(size=(len(X), rng.integers(3)))], truth, X


@family
def boxes(rng):
    return clean(*groups(rng, noise=lambda size: rng.uniform(-1.7, 1.7, size)))


@family
def lognormal(rng):
    X, truth = groups(rng, d=loosely(rng, 2, 6), gap=rng.uniform(6, 9))
    return clean(np.exp(X / X.std(axis=0) * rng.uniform(0.3, 0.9)), truth)


@family
def mistyped(rng):
    X, truth = groups(rng, noise=lambda size: rng.standard_t(5, size), gap=rng.uniform(7, 10))
    typed = X.copy()
    typed.flat[rng.integers(X.size, size=2)] += X.std() * rng.uniform(8, 25, 2)
    return typed, truth, X


@family
def flagged(rng):
    """Beside dummy columns of a random factor, a rating and an amount that is often zero."""
    X, truth = groups(rng, loosely(rng, 2, 4), loosely(rng, 2, 6))
    n = len(X)
    amount = rng.lognormal(3, 0.7, n) * (rng.random(n) < rng.uniform(0.3, 0.8))
    extras = [np.eye(3)[rng.integers(3, size=n), 1:], rng.integers(1, 6, n), amount]
    return np.column_stack([X, *extras[rng.integers(3) :]]), truth, X


@family
def coarse(rng):
    X, truth = groups(rng, d=loosely(rng, 1, 5), gap=rng.uniform(6, 10))
    return (X / rng.uniform(0.5, 2)).round(), truth, X


@family
def censored(rng):
    X, truth = groups(rng, d=loosely(rng, 2, 6), gap=rng.uniform(6, 9))
    return np.maximum(X, np.quantile(X, rng.uniform(0.05, 0.15), axis=0)), truth, X


@family
def redundant(rng):
    X, truth = groups(rng)
    return np.c_[X, X @ rng.normal(size=(X.shape[1], 3)), np.ones(len(X))], truth, X


@family
def embedded(rng):
    """A few directions hold the groups, in more columns than a group has rows."""
    k = loosely(rng, 2, 10)
    X, truth = groups(rng, k, 6, rng.integers(25, 90, k), rng.uniform(6, 9))
    cells = X @ rng.normal(size=(6, loosely(rng, 30, 300)))
    return rng.normal(cells, rng.uniform(0.5, 3)), truth, X


@family
def gaps(rng):
    X, truth = groups(rng, d=loosely(rng, 3, 10))
    return clean(np.where(rng.random(X.shape) < rng.uniform(0.05, 0.3), np.nan, X), truth)


@family
def answers(rng):
    """Yes/no items, as numbers."""
    k, d = loosely(rng, 2, 5), loosely(rng, 8, 20)
    truth = rng.integers(k, size=loosely(rng, 100 * k, 2000))
    X = (rng.random((len(truth), d)) < rng.choice([0.12, 0.88], (k, d))[truth]) * 1.0
    return X, truth, pd.DataFrame(X).astype("category")


@family
def worded(rng):
    """Overlapping groups, with text columns that tell them apart and one that does not."""
    X, truth = groups(rng, k := loosely(rng, 2, 5), loosely(rng, 2, 4), gap=rng.uniform(2, 4))
    table = pd.DataFrame(X).add_prefix("x").assign(idle=rng.choice(list("abc"), len(X)))
    for name in "uvw":
        bounds = rng.dirichlet(np.full(4, 0.4), k).cumsum(axis=1)[truth]
        table[name] = (rng.random((len(X), 1)) > bounds).sum(axis=1).astype(str)
    return clean(table, truth)


def score(truth, labels):
    shared = contingency_matrix(truth, labels)
    f1 = 2 * shared / np.add.outer(shared.sum(axis=1), shared.sum(axis=0))
    return f1[linear_sum_assignment(f1, maximize=True)].sum() / len(f1)


def problems(name, seed):
    """A table in random order, its groups, and the score that solves it."""
    for index in count():
        rng = np.random.default_rng([seed, index, zlib.crc32(name.encode())])
        X, truth, plain = FAMILIES[name](rng)
        oracle = EMGaussianMixture(truth.max() + 1, reg_covar=1e-6, tol=1e-4, init_params="spread")
        oracle.fit(plain, labels=truth).set_params(warm_start=True)
        if (reachable := score(truth, oracle.fit_predict(plain))) >= 0.85:
            order = rng.permutation(len(X))
            yield X.take(order, axis=0), truth[order], reachable - 0.1
